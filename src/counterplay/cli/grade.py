"""`counterplay grade`."""

import json
import sys
from collections.abc import Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from counterplay.cli.source_options import AsJson, Overrides, Source, printable, progress, read_overrides

if TYPE_CHECKING:
    from counterplay.api.grade import Grades

Samples = Annotated[
    str, typer.Argument(help="JSON lines with task_id, and one of solution, completion or response.")
]


def grade(source: Source, samples: Samples, overrides: Overrides = None, as_json: AsJson = False) -> None:
    """Give a verdict on each existing sample, with pass@k and a count for each status."""
    from counterplay.api.grade import grade_samples

    with progress("Grading") as on_progress:
        grades = grade_samples(source, samples, *read_overrides(overrides), on_progress)
    if as_json:
        for task_id, verdict in grades.verdicts:
            print(json.dumps({"task_id": task_id, **asdict(verdict)}))
    print("\n".join(map(printable, _summary(grades))), file=sys.stderr if as_json else sys.stdout)


def _summary(grades: "Grades") -> Iterator[str]:
    yield f"Samples: {len(grades.verdicts)}"
    yield from (f"  {status:<14} {count:>7}" for status, count in grades.statuses.items())
    if unscored := [(task_id, verdict) for task_id, verdict in grades.verdicts if verdict.passed is None]:
        task_id, verdict = unscored[0]
        yield f"Unscored, and so not in pass@k: {len(unscored)}. The first, for {task_id}: {verdict.detail}"
    yield f"Tasks scored: {grades.tasks}"
    yield from (f"  {f'pass@{k}':<14} {share:>7.4f}" for k, share in grades.pass_at.items())
