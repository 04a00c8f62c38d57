"""What the fork server of `compare` imports once, for all of its runs. No other process imports this."""

import gc
from contextlib import suppress
from importlib import import_module

gc.disable()  # collections would take a third of the time, and find nothing
for name in ("counterplay.commands.workers", "counterplay.training.loop"):
    import_module(name)
with suppress(ImportError):
    import_module("bitsandbytes")  # where it is installed, PEFT would import it in every run
gc.freeze()  # or a collection in a fork would copy every page that it shares
gc.enable()
