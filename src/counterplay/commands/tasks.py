"""What a source holds: `counterplay tasks`."""

import json
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field

from counterplay.commands.options import AsJson, Overrides, Source, printable, progress, read_overrides
from counterplay.grading.grader import Grader
from counterplay.sandbox.settings import SandboxSettings
from counterplay.tasks.files import list_columns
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
    other_columns: list[str] = field(default_factory=list)
    """The columns that are no field of a task, and that only your own game or grader reads."""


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
    others: dict[str, None] = {}

    def count(task: Task) -> None:
        kinds[task.kind] += 1
        splits.update([task.split] if task.split else [])
        others.update(dict.fromkeys(task.fields))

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
        other_columns=list(others),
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


_MOST_LISTED, _MOST_ALIKE = 20, 5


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
    yield from _left_out(survey.skipped)
    if survey.references:
        passing = survey.references - len(survey.reference_failures)
        yield f"References that pass: {passing} of {survey.references}"
        yield from _listed([f"{each.id}: {each.status}: {each.detail}" for each in survey.reference_failures])
    if survey.reference_failures:
        yield "Training leaves those tasks out, unless tasks.keep_failing_references is true."
    if survey.without_reference:
        yield f"Code tasks with no reference: {survey.without_reference}"
    if survey.other_columns:
        yield f"Columns that are not used: {list_columns(survey.other_columns)}"
    if survey.other_columns or not survey.count:
        yield "To use a column as a field, pass --set tasks.columns.FIELD=COLUMN."


def _left_out(skipped: list[Skipped]) -> Iterator[str]:
    """A reason that many rows share must not hide the others."""
    seen, named = Counter[str](), []
    for each in skipped:
        seen[each.reason] += 1
        if seen[each.reason] <= _MOST_ALIKE:
            named.append(f"{each.id} ({each.place}): {each.reason}")
    yield from _listed(named, len(skipped))


def _counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{count} {name}" for name, count in counts.items())


def _listed(entries: list[str], total: int = 0) -> Iterator[str]:
    shown = entries[:_MOST_LISTED]
    yield from (f"  {entry}" for entry in shown)
    if more := (total or len(entries)) - len(shown):
        yield f"  and {more} more, which --json lists"
