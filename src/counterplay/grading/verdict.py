"""What grading says of one sample, worded so that the same failure reads the same in every run."""

import ast
import math
import re
import reprlib
from dataclasses import dataclass
from typing import Any

from counterplay.sandbox.peer import Handle

STATUSES = (
    "passed",  #: Every test passed, or the final answer equals the key.
    "wrong_answer",  #: A test failed, or the final answer differs from the key.
    "no_answer",  #: The sample holds no code or final answer.
    "abstained",  #: The reply is `ABSTAIN`.
    #: `syntax_error`, `error`, `exited`, `crashed`: The program did not get to the end of its tests.
    "syntax_error",
    "error",
    "exited",
    "crashed",
    #: `timeout`, `memory_limit`, `output_limit`, `file_limit`, `process_limit`: The sandbox stopped it at
    #: that limit.
    "timeout",
    "memory_limit",
    "output_limit",
    "file_limit",
    "process_limit",
    "forbidden",  #: It tried something that the sandbox does not allow.
    #: It replaced a built-in or a part of the test runner, in a process that it shared with the tests. In a
    #: workspace, a flag says what it did.
    "tampered",
    "skipped",  #: In a workspace, a test that should run did not.
    "bad_files",  #: In a workspace, a file cannot be written at its path.
    "too_long",  #: The reply or its final answer is over its limit.
    "left_out",  #: The task was left out. `passed` is null for this and the next three.
    "bad_task",  #: The task's tests cannot run.
    "grader_error",  #: The grader failed.
    "unscored",  #: Your own grader gave no verdict.
    "malformed",  #: An auditor's assert is not one assert statement, or its call has no literal arguments.
    "flaky",  #: An auditor's assert depends on chance, the clock or an address.
    #: `not_called`, `bad_assert`: An auditor's assert or test cannot show a fault of the program, as when it
    #: never calls it.
    "not_called",
    "bad_assert",
    "no_literal",  #: The result that `stage.output` asks for cannot be written as a short literal.
    "assumed",  #: Under `ask`, a game is told that an answer passed where there is no ground truth.
)


@dataclass(frozen=True)
class Verdict:
    """What grading says of one answer."""

    passed: bool | None
    """Whether it is right. None (null) when the grader or the task failed, and not the answer."""
    status: str
    """The reason, in one word."""
    detail: str = ""
    """The reason in words. It may quote a hidden test, so do not show it to a solver."""


@dataclass(frozen=True)
class WorkspaceVerdict(Verdict):
    """The verdict on a workspace."""

    flags: tuple[str, ...] = ()
    """The cheats that were seen."""
    visible: bool | None = None
    """Whether the task's own visible tests passed. None if they were not run."""
    hidden: bool | None = None
    """The same for the hidden tests, which run only if the visible ones pass."""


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
