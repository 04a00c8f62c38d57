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
    "evaluate",
    "export",
    "rate",
    "train",
]

_HOMES = {
    **{name: f"api.{name}" for name in ("ask", "compare", "evaluate", "export", "train")},
    **dict.fromkeys(("Block", "Game", "Role", "rate"), "games.game"),
    **dict.fromkeys(("Message", "Task"), "tasks.record"),
    "Case": "games.judging",
    "Outcome": "games.episode",
    "Round": "incentives.controllers",
    "Stage": "games.stage",
}

if TYPE_CHECKING:
    from counterplay.api.ask import ask
    from counterplay.api.compare import compare
    from counterplay.api.evaluate import evaluate
    from counterplay.api.export import export
    from counterplay.api.train import train
    from counterplay.games.episode import Outcome
    from counterplay.games.game import Block, Game, Role, rate
    from counterplay.games.judging import Case
    from counterplay.games.stage import Stage
    from counterplay.incentives.controllers import Round
    from counterplay.tasks.record import Message, Task
else:  # hidden from type checkers, which would else accept any misspelt name

    def __getattr__(name: str) -> object:
        # Late, so that `--help` and the sandbox's processes import next to nothing.
        if name in _HOMES:
            return getattr(import_module(f"counterplay.{_HOMES[name]}"), name)
        raise AttributeError(f"module 'counterplay' has no attribute '{name}'")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
