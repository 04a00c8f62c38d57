"""Workspace grading beside a fresh `python -m pytest`: its speed, and whether the verdicts agree.

    python benchmarks/workspace.py [--samples 30] [--rounds 3]
    python benchmarks/workspace.py --quixbugs FOLDER

Each side runs one sample at a time, and no two samples are alike, so nothing comes from a cache.
Half of them are right. CPU time includes every process that a side starts, but not the grader's one start.
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections import Counter
from dataclasses import replace
from itertools import count
from pathlib import Path
from statistics import median

import psutil

from counterplay.grading.grader import Grader
from counterplay.sandbox.settings import SandboxSettings
from counterplay.tasks.record import Message, Task, workspace_task
from counterplay.tasks.sources import read_source
from counterplay.tasks.workspace import Workspace


def tests(numbers: range) -> str:
    cases = (f"def test_{n}():\n    assert total([{n}, 1]) == {n + 1}\n" for n in numbers)
    return "\n\n".join(["from calc import total\n", *cases])


VISIBLE = Workspace({"calc.py": ""}, {"test_calc.py": tests(range(5))})
WORKSPACES = {
    "5 visible tests": VISIBLE,
    "5 visible, 5 hidden": replace(VISIBLE, hidden_test_files={"test_more.py": tests(range(5, 10))}),
}
SERIAL = count()


def fresh_pytest(task: Task, changes: dict[str, str], autoload: bool) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        for path, text in (task.workspace.after(changes) | dict(task.workspace.hidden_test_files)).items():
            Path(folder, path).write_text(text)
        command = [sys.executable, "-m", "pytest", "-q", *([] if autoload else ["--disable-plugin-autoload"])]
        return subprocess.run(command, cwd=folder, capture_output=True).returncode == 0


def cpu_seconds() -> float:
    own = psutil.Process()
    return sum(sum(each.cpu_times()[:4]) for each in (own, *own.children(recursive=True)))


def compare_on_quixbugs(folder: Path) -> None:
    """pytest runs in QuixBugs's own checkout, so none of our reading of its layout is on that side."""

    def by_pytest(name: str, *options: str) -> str:
        command = [sys.executable, "-B", "-m", "pytest", "--disable-plugin-autoload", "-pno:cacheprovider"]
        try:
            done = subprocess.run(
                [*command, f"python_testcases/test_{name}.py", *options],
                cwd=folder,
                capture_output=True,
                timeout=30,
                preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (2**31, 2**31)),
            )
        except subprocess.TimeoutExpired:
            return "timeout"
        return "failed" if done.returncode else "passed"

    tasks = read_source(str(folder)).tasks
    with Grader(SandboxSettings(workers=1)) as grader:
        for kind, options in (("correct", ["--correct"]), ("buggy", [])):
            ours = grader.grade_files(
                [(task, task.workspace.reference_files if options else {}) for task in tasks]
            )
            pairs = [
                (verdict, by_pytest(task.id, *options)) for task, verdict in zip(tasks, ours, strict=True)
            ]
            agreed = sum(verdict.passed == (theirs == "passed") for verdict, theirs in pairs)
            print(f"{kind}: {agreed} of {len(tasks)} agree")
            for (status, theirs), number in Counter((v.status, theirs) for v, theirs in pairs).items():
                print(f"  {number} {status} here and {theirs} under pytest")


def compare_speed(options: argparse.Namespace) -> None:
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each fresh pytest might compile its own source
    with Grader(SandboxSettings(workers=1)) as grader:
        sides = {
            "counterplay": lambda task, changes: grader.grade_files([(task, changes)])[0].passed,
            "pytest, no plug-ins": lambda task, changes: fresh_pytest(task, changes, autoload=False),
            "pytest": lambda task, changes: fresh_pytest(task, changes, autoload=True),
        }
        for name, workspace in WORKSPACES.items():
            task = workspace_task(name, (Message("user", "Write `total`."),), workspace)
            times: dict[str, list[tuple[float, float]]] = {side: [] for side in sides}
            for side, passes in [*sides.items()] * options.rounds:
                passes(task, {})
                began, used = time.perf_counter(), cpu_seconds()
                for number in range(options.samples):
                    program = f"def total(items):  # {next(SERIAL)}\n    return sum(items) - {number % 2}\n"
                    assert passes(task, {"calc.py": program}) == (number % 2 == 0), side
                times[side].append((time.perf_counter() - began, cpu_seconds() - used))
            print(name)
            each = {
                side: [1000 * median(t) / options.samples for t in zip(*times[side], strict=True)]
                for side in sides
            }
            for side, (wall, cpu) in each.items():
                ours, own = each["counterplay"]
                print(
                    f"  {side:<20} {wall:4.0f} ms ({wall / ours:.1f}x), CPU {cpu:4.0f} ms ({cpu / own:.1f}x)"
                )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=30)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--quixbugs", type=Path)
    options = parser.parse_args()
    compare_on_quixbugs(options.quixbugs) if options.quixbugs else compare_speed(options)
