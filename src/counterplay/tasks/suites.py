"""The forms that a task's hidden tests take."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Script:
    """Trusted Python that uses the solution's names, and raises if the solution is wrong."""

    source: str
    setup: str = ""
    """Runs after the solution and before `source`. It holds no expected value."""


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


Suite = Script | JsonCalls | Stdio
