"""What a source holds: `counterplay tasks`."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from counterplay.grading.grader import Grader
from counterplay.sandbox.settings import SandboxSettings
from counterplay.tasks.record import Skipped, Task
from counterplay.tasks.settings import TaskSettings
from counterplay.tasks.sources import stream_source


@dataclass(frozen=True)
class ReferenceFailure:
    id: str
    status: str
    detail: str


@dataclass(frozen=True)
class Survey:
    count: int
    """The tasks that were read, whether or not their references pass."""
    skipped: list[Skipped]
    reference_failures: list[ReferenceFailure]
    references: int
    """How many were checked."""
    without_reference: int
    """Code tasks with no reference, where an auditor's assert cannot at first be shown to be sound."""
    kinds: dict[str, int]
    splits: dict[str, int]
    """The tasks that the source itself sends to each set."""


def survey_tasks(
    source: str,
    settings: TaskSettings | None = None,
    sandbox: SandboxSettings | None = None,
    on_progress: Callable[[int, int], None] | None = None,
) -> Survey:
    """Read a source and run its references. `on_progress` is told how many are done, and of how many."""
    settings = settings or TaskSettings()
    skipped: list[Skipped] = []
    references: list[tuple[Task, str]] = []
    kinds: Counter[str] = Counter()
    splits: Counter[str] = Counter()
    for item in stream_source(source, settings):
        if isinstance(item, Skipped):
            skipped.append(item)
            continue
        kinds[item.kind] += 1
        splits.update([item.split] if item.split else [])
        if item.reference is not None:
            references.append((item, item.reference))
    with Grader(sandbox or SandboxSettings(), custom=settings.grader) as grader:
        verdicts = grader.grade(references, running_total(on_progress, len(references)))
    return Survey(
        count=kinds.total(),
        skipped=skipped,
        reference_failures=[
            ReferenceFailure(task.id, verdict.status, verdict.detail)
            for (task, _), verdict in zip(references, verdicts, strict=True)
            if not verdict.passed
        ],
        references=len(references),
        without_reference=kinds["function"] + kinds["program"] - len(references),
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
