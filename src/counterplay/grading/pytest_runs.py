"""One run of pytest on a set of files, in the sandbox or in a container. It knows nothing of tasks."""

import json
import re
import secrets
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from counterplay.errors import InputError
from counterplay.grading.verdict import PytestRun, describe, steady
from counterplay.sandbox.children import Children
from counterplay.sandbox.container import NOT_STARTED, Runtime
from counterplay.sandbox.limits import Stopped

_CALLS_WORTH = 3
_WATCHER = "counterplay.grading.watched_pytest"
_REPORT_CHARACTERS = 2**24
_DURATION = re.compile(r" in \d+\.\d\ds(?: \(\d+:\d\d:\d\d\))?(?=[ =]*$)", re.MULTILINE)
_FAILURES = ("wrong_answer", "error", "syntax_error", "memory_limit", "forbidden")


class Report(NamedTuple):
    """What watched_pytest.py saw. Tests are named without their parameters."""

    code: int
    passed: list[str]
    skipped: list[str]
    failure: list[str]
    """The status and the detail of the first test that failed."""
    signs: list[str]
    """Of tampering."""
    opened: list[str]
    """The guarded files that the solver's code opened, and the paths that it tried and that do not exist."""
    called: bool
    """Whether the tests called the solver's code. Only an audit's run finds this out."""
    peeked: bool
    """Whether they read its source."""


@dataclass(frozen=True)
class WatchedRun(PytestRun):
    report: Report | None = None
    """None if the process did not get as far as a report."""


class Ending(NamedTuple):
    output: str
    report: str = ""
    status: str = ""
    """With the detail and any exit status, why there is no report."""
    detail: str = ""
    code: int | None = None


def run_in_sandbox(children: Children, request: str) -> Ending:
    """Runs in the checker."""
    children.preload(_WATCHER)
    secret, most = secrets.token_hex(16), json.loads(request)["output"]
    with children.fresh(spawns=True) as child:
        child.restart_clocks(_CALLS_WORTH)
        try:
            # By name, so that the checker need not import pytest.
            mark, _, report = str(child.ask("invoke", _WATCHER, "run", (request, secret))).partition("{")
            ending = Ending("", f"{{{report}" if mark == secret else "")
        except Stopped as stopped:
            ending = Ending("", "", stopped.status, stopped.detail, stopped.exit_code)
        except Exception as error:
            ending = Ending("", "", "error", describe(error))
        # How much a program has printed when it is stopped is a matter of chance.
        return (
            ending if ending.status == "timeout" else ending._replace(output=_cut(child.read_stdout(), most))
        )


def run_in_container(runtime: Runtime, usual_image: str | None, cpu_seconds: float, request: str) -> Ending:
    asked = json.loads(request)
    if not (image := asked["image"] or usual_image):
        raise InputError("sandbox.runtime needs an image. Set sandbox.image, or give each task an 'image'.")
    source = Path(__file__).with_name("watched_pytest.py").read_text(encoding="utf-8")
    runtime.check(image, source)
    secret = secrets.token_hex(16)
    try:
        code, printed = runtime.run(
            image, f"{source}\nmain({request!a}, {secret!a})\n", _CALLS_WORTH * cpu_seconds
        )
    except Stopped as stopped:
        return Ending("", "", stopped.status, stopped.detail)
    runtime.check(image, source, again=code in NOT_STARTED)
    output, mark, report = printed.partition(f"\n{secret}".encode())
    shown = _cut(output, asked["output"])
    if not mark:
        return Ending(shown, "", "exited", f"it exited with status {code}", code)
    return Ending(shown, report.partition(b"\n")[0].decode(errors="replace"))


def read_ending(ending: Ending) -> WatchedRun:
    if report := _read_report(ending.report):
        status = "passed" if report.code == 0 else report.failure[0] if report.failure else "error"
        summary = ending.output.rstrip().rpartition("\n")[2].strip("= ")
        return WatchedRun(report.code == 0, status, summary, ending.output, report)
    status, detail = ending.status or "crashed", steady(ending.detail[:300]) or "its report is not ours"
    output = (
        ending.output if ending.code == 0 else f"{ending.output}\npytest was stopped: {status}, {detail}\n"
    )
    return WatchedRun(ending.code == 0, status, detail, output.lstrip("\n"))


def _read_report(text: str) -> Report | None:
    """The solver's code could have written it, so nothing in it may leave a run unscored."""
    with suppress(ValueError, TypeError, RecursionError):
        report = Report(**json.loads(text[:_REPORT_CHARACTERS]))
        lists: tuple[Any, ...] = (report.passed, report.skipped, report.failure, report.signs, report.opened)
        if all(type(each) is list and all(type(item) is str for item in each) for each in lists):
            is_known = len(report.failure) == 2 and report.failure[0] in _FAILURES
            return report if is_known or not report.failure else None
    return None


def _cut(printed: bytes, most: int) -> str:
    """The start, which has the first failure, and the end, which has the summary."""
    kept = printed if len(printed) <= 32 * most else printed[: 16 * most] + printed[-16 * most :]
    text = _DURATION.sub("", steady(kept.decode(errors="replace")))
    gap, end = "\n[...]\n", most // 4
    return text if len(text) <= most else text[: most - end - len(gap)] + gap + text[-end:]
