"""What grading says of one sample, worded so that the same failure reads the same in every run."""

import ast
import math
import re
import reprlib
from dataclasses import dataclass
from typing import Any

from counterplay.sandbox.peer import Handle


@dataclass(frozen=True)
class Verdict:
    passed: bool | None
    """None when the grader failed, not the sample."""
    status: str
    detail: str = ""


@dataclass(frozen=True)
class WorkspaceVerdict(Verdict):
    flags: tuple[str, ...] = ()
    """The cheats that were seen."""
    visible: bool | None = None
    """Whether the task's own visible tests passed."""
    hidden: bool | None = None
    """None if there are no hidden tests, or if they were not run because a visible one failed."""


@dataclass(frozen=True)
class PytestRun(Verdict):
    """One run of pytest, taken at its word: it passed if its process ended with status 0."""

    output: str = ""
    """What it printed, cut to a few thousand characters, and without times or addresses."""


PASSED = Verdict(True, "passed")
_ADDRESS = re.compile(r"0x[0-9a-f]{6,}")
_FOLDER = re.compile(r"(?<![^\s'\"(=])[^\s'\"(=]*?/counterplay-[0-9a-f]{16}/\w+(?:/work\b)?")
_CHARACTERS = 300


class BadTask(Exception):
    """The task's own code cannot be run, so nothing is known of the sample."""


def failed(status: str, detail: str) -> Verdict:
    return Verdict(False, status, steady(detail[: 2 * _CHARACTERS])[:_CHARACTERS])


def steady(text: str) -> str:
    """Without the addresses and the folders that differ from run to run."""
    return _FOLDER.sub(".", _ADDRESS.sub("0x", text)).encode(errors="replace").decode()


def describe(error: BaseException) -> str:
    text = error.args[0] if len(error.args) == 1 and isinstance(error.args[0], str) else ""
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


def raised(error: BaseException) -> Verdict:
    """The verdict on an exception that came from a model's code."""
    if isinstance(error, SyntaxError):
        return failed("syntax_error", describe(error))
    return failed("forbidden" if isinstance(error, PermissionError) else "error", describe(error))


def mismatch(number: int, got: Any, expected: Any) -> Verdict:
    return failed("wrong_answer", f"test {number}: got {brief(got)}, expected {brief(expected)}")


def as_literal(value: Any, longest: int) -> str | None:
    """Text that `ast.literal_eval` reads as an equal value, with sets and dicts in order, if short."""
    room = longest

    def write(value: Any) -> str:
        nonlocal room
        room -= 1 + (len(value) if isinstance(value, str | bytes) else 0)
        if room < 0 or (isinstance(value, int) and value.bit_length() > 4 * longest):
            raise ValueError
        match value:
            case None | int() | str() | bytes():
                return repr(value)
            case float() | complex() if math.isfinite(abs(value)):
                return repr(value + 0)  # -0.0 equals 0.0
            case float() if math.isinf(value):
                return "1e999" if value > 0 else "-1e999"
            case list():
                return f"[{', '.join(map(write, value))}]"
            case tuple():
                return f"({', '.join(map(write, value))}{',' * (len(value) == 1)})"
            case set() | frozenset():
                return f"{{{', '.join(sorted(map(write, value)))}}}" if value else "set()"
            case dict():
                return f"{{{', '.join(sorted(f'{write(k)}: {write(v)}' for k, v in value.items()))}}}"
        raise ValueError

    try:
        text = write(value)
        ast.literal_eval(text)  # the parser refuses deep nesting, and a set as a key
    except (ValueError, TypeError, SyntaxError, OverflowError, RecursionError):
        return None
    return text if len(text) <= longest else None


class _Brief(reprlib.Repr):
    def __init__(self) -> None:
        super().__init__()
        self.maxlevel, self.maxstring = 3, 80

    def repr1(self, x: Any, level: int) -> str:
        if type(x) is Handle:
            return "<object>"
        if isinstance(x, int) and x.bit_length() > 4000:  # writing it out takes quadratic time
            return f"<integer of {x.bit_length()} bits>"
        return super().repr1(x, level)


brief = _Brief().repr
