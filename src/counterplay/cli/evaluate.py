"""`counterplay eval`."""

import json
from typing import Annotated, Any, Literal

import typer

from counterplay.cli.recipe_options import Assignments, Checkpoint, changes
from counterplay.cli.source_options import AsJson
from counterplay.errors import InputError


def evaluate(
    run_or_model: Annotated[str, typer.Argument(help="A run folder, or a model's hub id or folder.")],
    tasks: Annotated[str, typer.Option(help="A file, a folder, a short name or a hub id.")],
    checkpoint: Checkpoint = "final",
    against: Annotated[
        str | None, typer.Option(help="A second run or model, which plays the same tasks and random numbers.")
    ] = None,
    against_checkpoint: Annotated[
        Literal["initial", "peak", "final"], typer.Option(help="Which weights of that second run.")
    ] = "final",
    assignments: Assignments = None,
    as_json: AsJson = False,
) -> None:
    """Measure a run or a model on other tasks, without training."""
    from counterplay.api import evaluate as api
    from counterplay.cli.display import metrics_table, watching
    from counterplay.runs.progress import Progress

    given: dict[str, Any] = {"tasks": tasks, "checkpoint": checkpoint, "settings": changes(assignments, {})}
    if against is None and against_checkpoint != "final":
        raise InputError("--against-checkpoint picks the weights of a second run. Name it with --against.")
    with watching() as show:
        show(Progress("evaluating"))
        if against is None:
            found: Any = api.evaluate(run_or_model, **given)
            columns = {" value [95% interval]": found}
        else:
            found = api.evaluate(
                run_or_model, against=against, against_checkpoint=against_checkpoint, **given
            )
            headings = ("before (--against)", "after", "after - before, paired")
            columns = dict(zip(headings, found.values(), strict=True))
    print(json.dumps(found) if as_json else metrics_table(columns))
