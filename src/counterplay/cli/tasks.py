"""`counterplay tasks`."""

import json
from collections.abc import Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING

from counterplay.cli.source_options import AsJson, Overrides, Source, printable, progress, read_overrides

if TYPE_CHECKING:
    from counterplay.api.tasks import Survey

_MOST_LISTED = 20


def tasks(source: Source, overrides: Overrides = None, as_json: AsJson = False) -> None:
    """Say what was read, what was left out and why, and whether the references pass."""
    from counterplay.api.tasks import survey_tasks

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
