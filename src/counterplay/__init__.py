"""Train a language model against a counter-player, so that it is paid for being right.

The names in `__all__` are the public interface. Everything else is internal and may change.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from counterplay.errors import CounterplayError, InputError

if TYPE_CHECKING:
    from counterplay.api.evaluate import evaluate
    from counterplay.api.train import train

__all__ = ["CounterplayError", "InputError", "evaluate", "train"]


def __getattr__(name: str) -> Any:
    # Late, so that `--help` and the sandbox's processes import next to nothing.
    if name in __all__:
        return getattr(import_module(f"counterplay.api.{name}"), name)
    raise AttributeError(f"module 'counterplay' has no attribute '{name}'")
