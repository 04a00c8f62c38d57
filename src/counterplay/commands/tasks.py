"""What a source holds: `counterplay tasks`."""

import json
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass

from counterplay.commands.options import AsJson, Overrides, Source, printable, progress, read_overrides
from counterplay.grading.grader import Grader
from counterplay.sandbox.settings import SandboxSettings
from counterplay.tasks.record import Skipped, Task
from counterplay.tasks.settings import TaskSettings
from counterplay.tasks.sources import stream_source
from counterplay.tasks.suites import Script
from counterplay.tasks.workspace import Workspace


@dataclass(frozen=True)
class ReferenceFailure:
    id: str
    status: str
    detail: str


@dataclass(frozen=True)
class Survey:
    count: int
    """How many tasks were read, whether or not their references pass."""
    skipped: list[Skipped]
    """Each row that was left out, with its `id`, `place` and `reason`."""
    reference_failures: list[ReferenceFailure]
    """Each reference that did not pass, with its `id`, `status` and `detail`."""
    references: int
    """How many references were checked."""
    without_reference: int
    """Code tasks with no reference, where an auditor's assert cannot at first be shown to be sound."""
    kinds: dict[str, int]
    """How many tasks there are of each kind."""
    splits: dict[str, int]
    """How many tasks the source itself sends to each set."""


def survey_tasks(
    source: str,
    settings: TaskSettings | None = None,
    sandbox: SandboxSettings | None = None,
    on_progress: Callable[[int, int], None] | None = None,
) -> Survey:
    """Read a source and try its tests. `on_progress` is told how many are done, and of how many."""
    settings = settings or TaskSettings()
    skipped: list[Skipped] = []
    code: list[Task] = []
    kinds: Counter[str] = Counter()
    splits: Counter[str] = Counter()

    def count(task: Task) -> None:
        kinds[task.kind] += 1
        splits.update([task.split] if task.split else [])

    for item in stream_source(source, settings):
        if isinstance(item, Skipped):
            skipped.append(item)
        elif item.reference is not None or isinstance(item.tests, Script | Workspace):
            code.append(item)
        else:
            count(item)
    references: list[tuple[Task, str]] = []
    with Grader(sandbox or SandboxSettings(), custom=settings.grader) as grader:
        for task, reason in zip(
            code, grader.screen(code, running_total(on_progress, len(code))), strict=True
        ):
            if reason:
                skipped.append(Skipped(task.id, task.source, reason))
                continue
            count(task)
            references += [] if task.reference is None else [(task, task.reference)]
        verdicts = grader.grade(references)
    return Survey(
        count=kinds.total(),
        skipped=skipped,
        reference_failures=[
            ReferenceFailure(task.id, verdict.status, verdict.detail)
            for (task, _), verdict in zip(references, verdicts, strict=True)
            if not verdict.passed
        ],
        references=len(references),
        without_reference=kinds["function"] + kinds["program"] + kinds["workspace"] - len(references),
        kinds=dict(kinds),
        splits=dict(splits),
    )


def running_total(on_progress: Callable[[int, int], None] | None, total: int) -> Callable[[int], None]:
    """Turn the grader's "so many more" into "so many, of the total"."""
    done = 0

    def on_done(count: int) -> None:
        nonlocal done
        done += count
        if on_progress:
            on_progress(done, total)

    if total:
        on_done(0)
    return on_done


_MOST_LISTED = 20


def command(source: Source, overrides: Overrides = None, as_json: AsJson = False) -> None:
    """Say what was read, what was left out and why, and whether the references pass."""

    with progress("Checking tests") as on_progress:
        survey = survey_tasks(source, *read_overrides(overrides), on_progress)
    print(json.dumps(asdict(survey)) if as_json else "\n".join(map(printable, _lines(survey))))


def _lines(survey: "Survey") -> Iterator[str]:
    yield f"Tasks read: {survey.count}" + (f" ({_counts(survey.kinds)})" if survey.kinds else "")
    if survey.splits:
        yield f"Split by the source: {_counts(survey.splits)}"
    yield f"Left out: {len(survey.skipped)}"
    yield from _listed([f"{each.id} ({each.place}): {each.reason}" for each in survey.skipped])
    if survey.references:
        passing = survey.references - len(survey.reference_failures)
        yield f"References that pass: {passing} of {survey.references}"
        yield from _listed([f"{each.id}: {each.status}: {each.detail}" for each in survey.reference_failures])
    if survey.reference_failures:
        yield "Training leaves those tasks out, unless tasks.keep_failing_references is true."
    if survey.without_reference:
        yield f"Code tasks with no reference: {survey.without_reference}"


def _counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{count} {name}" for name, count in counts.items())


def _listed(entries: list[str]) -> Iterator[str]:
    yield from (f"  {entry}" for entry in entries[:_MOST_LISTED])
    if len(entries) > _MOST_LISTED:
        yield f"  and {len(entries) - _MOST_LISTED} more, which --json lists"
