"""Train a language model against a counter-player, so that it is paid for being right.

The names in `__all__` are the public interface. Everything else is internal and may change.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from counterplay.errors import CounterplayError, InputError

__all__ = [
    "Block",
    "Case",
    "CounterplayError",
    "Game",
    "InputError",
    "Message",
    "Outcome",
    "Role",
    "Round",
    "Stage",
    "Task",
    "ask",
    "compare",
    "compute_score",
    "evaluate",
    "export",
    "grade",
    "kit",
    "rate",
    "train",
    "trl_alarm",
    "trl_reward",
]

_HOMES = {
    **{name: f"commands.{name}" for name in ("ask", "compare", "evaluate", "export", "train")},
    **dict.fromkeys(("Block", "Game", "Role"), "core.game"),
    "rate": "core.metrics",
    **dict.fromkeys(("Message", "Task"), "tasks.record"),
    **dict.fromkeys(("compute_score", "grade", "trl_alarm", "trl_reward"), "interop.rewards"),
    "Case": "core.judging",
    "Outcome": "core.episode",
    "Round": "core.controllers",
    "Stage": "core.stage",
}

if TYPE_CHECKING:
    from counterplay import kit
    from counterplay.commands.ask import ask
    from counterplay.commands.compare import compare
    from counterplay.commands.evaluate import evaluate
    from counterplay.commands.export import export
    from counterplay.commands.train import train
    from counterplay.core.controllers import Round
    from counterplay.core.episode import Outcome
    from counterplay.core.game import Block, Game, Role
    from counterplay.core.judging import Case
    from counterplay.core.metrics import rate
    from counterplay.core.stage import Stage
    from counterplay.interop.rewards import compute_score, grade, trl_alarm, trl_reward
    from counterplay.tasks.record import Message, Task
else:  # hidden from type checkers, which would else accept any misspelt name

    def __getattr__(name: str) -> object:
        # Late, so that `--help` and the sandbox's processes import next to nothing.
        if name == "kit":
            return import_module("counterplay.kit")
        if name in _HOMES:
            return getattr(import_module(f"counterplay.{_HOMES[name]}"), name)
        raise AttributeError(f"module 'counterplay' has no attribute '{name}'")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
