"""Verdicts on existing samples: `counterplay grade`."""

import json
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from math import comb
from pathlib import Path
from statistics import fmean
from typing import Annotated, Any

import typer

from counterplay.commands.options import AsJson, Overrides, Source, printable, progress, read_overrides
from counterplay.commands.tasks import running_total
from counterplay.errors import InputError
from counterplay.grading.grader import Grader
from counterplay.grading.samples import read_attempt
from counterplay.grading.verdict import Verdict
from counterplay.sandbox.settings import SandboxSettings
from counterplay.tasks.record import Skipped, Task
from counterplay.tasks.samples import Sample, read_samples
from counterplay.tasks.settings import TaskSettings
from counterplay.tasks.sources import stream_source

_K = (1, 5, 10, 100)


@dataclass(frozen=True)
class Grades:
    verdicts: list[tuple[str | int, Verdict]]
    """For each sample, in the file's order: its `task_id` as written, and the verdict."""
    statuses: dict[str, int]
    tasks: int
    """The tasks with a scored sample, over which `pass_at` is a mean."""
    pass_at: dict[int, float]
    """For each k that every one of those tasks has the samples for."""
    others: list[dict[str, Any]]
    """Each sample's other columns."""


def grade_samples(
    source: str,
    samples_file: str | Path,
    settings: TaskSettings | None = None,
    sandbox: SandboxSettings | None = None,
    on_progress: Callable[[int, int], None] | None = None,
) -> Grades:
    """Grade each sample against its task. `on_progress` is told how many are done, and of how many."""
    settings = settings or TaskSettings()
    samples = read_samples(Path(samples_file).expanduser())
    tasks = _find_tasks(source, settings, samples)
    attempts = [_attempt(sample, task) for sample, task in zip(samples, tasks, strict=True)]
    to_grade = [attempt for attempt in attempts if not isinstance(attempt, Verdict)]
    with Grader(sandbox or SandboxSettings(), custom=settings.grader) as grader:
        graded = iter(grader.grade(to_grade, running_total(on_progress, len(to_grade))))
    verdicts = [attempt if isinstance(attempt, Verdict) else next(graded) for attempt in attempts]
    results: defaultdict[str, list[bool]] = defaultdict(list)
    for task, verdict in zip(tasks, verdicts, strict=True):
        if verdict.passed is not None:
            results[task.id].append(verdict.passed)
    fewest = min(map(len, results.values()), default=0)
    return Grades(
        verdicts=[(sample.written_id, verdict) for sample, verdict in zip(samples, verdicts, strict=True)],
        statuses=dict(Counter(verdict.status for verdict in verdicts).most_common()),
        tasks=len(results),
        pass_at={k: fmean(pass_at_k(each, k) for each in results.values()) for k in _K if k <= fewest},
        others=[sample.others for sample in samples],
    )


def pass_at_k(results: Sequence[bool], k: int) -> float:
    """The chance that k of one task's samples, drawn without replacement, include a pass."""
    return 1 - comb(len(results) - sum(results), k) / comb(len(results), k)


def _find_tasks(source: str, settings: TaskSettings, samples: list[Sample]) -> list[Task | Skipped]:
    """Each sample's task. The source is streamed, and no other task is kept."""
    wanted = {sample.task_id for sample in samples}
    found: dict[str, Task | Skipped] = {}
    first_id = None
    for item in stream_source(source, settings):
        first_id = first_id or item.id
        if item.id in wanted:
            found[item.id] = item
        for alias in wanted.intersection(item.aliases if isinstance(item, Task) else ()):
            found.setdefault(alias, item)
    for sample in samples:
        if sample.task_id not in found:
            raise InputError(
                f"{sample.place}: {source} has no task {sample.task_id[:80]!r}; its first is {first_id!r}. "
                "Correct the id, or name the source that the samples were written for."
            )
    return [found[sample.task_id] for sample in samples]


def _attempt(sample: Sample, task: Task | Skipped) -> tuple[Task, str] | Verdict:
    """What the grader is to check; or the verdict, where there is nothing to check."""
    if isinstance(task, Skipped):
        return Verdict(None, "left_out", f"the task was left out: {task.reason}")
    attempt = read_attempt(task, sample.text, sample.form)
    return attempt if isinstance(attempt, Verdict) else (task, attempt)


Samples = Annotated[
    str, typer.Argument(help="JSON lines with task_id, and one of solution, completion, response or files.")
]


def command(source: Source, samples: Samples, overrides: Overrides = None, as_json: AsJson = False) -> None:
    """Give a verdict on each existing sample, with pass@k and a count for each status.

    pass@k is the unbiased estimate, averaged over tasks, without null verdicts. It is given for each k of 1,
    5, 10 and 100 that every task has the samples for. With --json, stdout has a line for each sample, in
    input order, and the summary goes to stderr.
    """

    with progress("Grading") as on_progress:
        grades = grade_samples(source, samples, *read_overrides(overrides), on_progress)
    if as_json:
        for (task_id, verdict), others in zip(grades.verdicts, grades.others, strict=True):
            #: The sample's own, as it was written. Its other columns follow the verdict's keys.
            line = {"task_id": task_id, **asdict(verdict)}
            # Parquet has dates and NaN, and JSON has neither.
            kept = json.loads(json.dumps(others, default=str), parse_constant=lambda _: None)
            print(json.dumps(line | {name: value for name, value in kept.items() if name not in line}))
    print("\n".join(map(printable, _summary(grades))), file=sys.stderr if as_json else sys.stdout)


def _summary(grades: Grades) -> Iterator[str]:
    yield f"Samples: {len(grades.verdicts)}"
    yield from (f"  {status:<14} {count:>7}" for status, count in grades.statuses.items())
    flags = Counter(flag for _, verdict in grades.verdicts for flag in getattr(verdict, "flags", ()))
    if flags:
        yield "Flags:"
        yield from (f"  {flag:<19} {count:>2}" for flag, count in flags.most_common())
    if unscored := [(task_id, verdict) for task_id, verdict in grades.verdicts if verdict.passed is None]:
        task_id, verdict = unscored[0]
        yield f"Unscored, and so not in pass@k: {len(unscored)}. The first, for {task_id}: {verdict.detail}"
    yield f"Tasks scored: {grades.tasks}"
    yield from (f"  {f'pass@{k}':<14} {share:>7.4f}" for k, share in grades.pass_at.items())
