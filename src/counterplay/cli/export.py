"""`counterplay export`."""

from pathlib import Path
from typing import Annotated

import typer

from counterplay.cli.recipe_options import Checkpoint, Run, changes
from counterplay.cli.source_options import printable


def export(
    run: Run,
    out: Annotated[Path, typer.Option(help="A new or empty folder.")],
    checkpoint: Checkpoint = "final",
    adapter: Annotated[
        bool, typer.Option("--adapter/--merged", help="The LoRA adapter alone, or merged into its base.")
    ] = False,
    assignments: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="model.dtype, or model.name if the base has moved."),
    ] = None,
) -> None:
    """Write a run's solver for transformers or vLLM, with its prompt and a model card."""
    from counterplay.api import export as api

    api.export(run, out=out, checkpoint=checkpoint, adapter=adapter, settings=changes(assignments, {}))
    print(printable(f"The {checkpoint} solver is in {out}. Its README.md has its rates, and how to load it."))
