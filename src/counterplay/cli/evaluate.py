"""`counterplay eval`."""

import json
from typing import Annotated

import typer

from counterplay.cli.recipe_options import Assignments, Checkpoint, changes
from counterplay.cli.source_options import AsJson


def evaluate(
    run_or_model: Annotated[str, typer.Argument(help="A run folder, or a model's hub id or folder.")],
    tasks: Annotated[str, typer.Option(help="A file, a folder, a short name or a hub id.")],
    checkpoint: Checkpoint = "final",
    assignments: Assignments = None,
    as_json: AsJson = False,
) -> None:
    """Measure a run or a model on other tasks, without training."""
    from counterplay.api import evaluate as api
    from counterplay.cli.display import metrics_table, watching
    from counterplay.runs.progress import Progress

    with watching() as show:
        show(Progress("evaluating"))
        metrics = api.evaluate(
            run_or_model, tasks=tasks, checkpoint=checkpoint, settings=changes(assignments, {})
        )
    print(json.dumps(metrics) if as_json else metrics_table({" value [95% interval]": metrics}))
