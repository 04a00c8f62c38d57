"""The forms that a task's hidden tests take."""

from dataclasses import dataclass
from typing import Literal

from counterplay.tasks.workspace import Workspace


@dataclass(frozen=True)
class Script:
    """Trusted Python that uses the solution's names, and raises if the solution is wrong."""

    source: str
    """The tests."""
    setup: str = ""
    """Runs after the solution and before `source`. It holds no expected value."""
    time_factor: int = 1
    """Multiplies the sandbox's time limits, for tests that even the reference is slow on."""


@dataclass(frozen=True)
class JsonCalls:
    """Calls of the entry point (a function, or a method of `class Solution`) that came as JSON."""

    cases: tuple[tuple[str, str], ...]
    """Pairs of JSON texts: the list of arguments, and the expected value."""


@dataclass(frozen=True)
class Stdio:
    """Runs of a whole program."""

    cases: tuple[tuple[str, str], ...]
    """Pairs of standard input and expected standard output."""


ANY_DEPTH = -1
Comparison = Literal["equal", "as_sets", "not_none", "root"]


@dataclass(frozen=True)
class Differential:
    """Inputs with no outputs: the task's reference supplies those."""

    inputs: str
    """A JSON list, with a list of arguments for each call."""
    casts: tuple[tuple[int, int, str], ...] = ()
    """The types that JSON lost: an argument's index, a depth inside it, and tuple, set or number."""
    tolerance: float = 0.0
    """The absolute error allowed in numbers. With 0, floats still get 1e-6."""
    comparison: Comparison = "equal"
    """`root` accepts any zero of the polynomial whose coefficients are the first argument."""
    alternative: str | None = None
    """A second program whose results count as right too, where the prompt can be read in two ways."""
    time_factor: int = 1


Suite = Script | JsonCalls | Stdio | Differential | Workspace
