"""`counterplay compare`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from counterplay.cli.recipe_options import Assignments, Model, RecipeName, Tasks, changes, whole_numbers
from counterplay.cli.source_options import AsJson
from counterplay.errors import CounterplayError


def compare(
    recipe: RecipeName,
    seeds: Annotated[str, typer.Option(help="Each arm runs once at each.")] = "0,1,2",
    arms: Annotated[str | None, typer.Option(help="Such as a,b. Differences are from the first.")] = None,
    model: Model = None,
    tasks: Tasks = None,
    out: Annotated[
        Path | None, typer.Option(help="Holds a folder for each run.", show_default="runs/RECIPE")
    ] = None,
    assignments: Assignments = None,
    as_json: AsJson = False,
) -> None:
    """Train a recipe's arms at each seed, and set them side by side. The same command again resumes."""
    from counterplay.api.compare import run_arms
    from counterplay.cli.display import aligned, watching_many
    from counterplay.runs.tables import comparison_tables

    out = out or Path("runs", Path(recipe).stem)
    names = [name.strip() for name in (arms or "").split(",") if name.strip()]
    changed = changes(assignments, {"model.name": model, "tasks.source": tasks})
    found = run_arms(recipe, whole_numbers("--seeds", seeds), names, out, changed, watching_many())
    if as_json:
        print(json.dumps(found))
    else:
        for caption, rows in comparison_tables(found, found["headline"]).items():
            print(f"\n{caption}:\n\n{aligned(rows)}")
        print(f"\nThe runs are in {out}. For their curves: counterplay report {out} --out report.html")
    if failures := found["failures"]:
        causes = "\n".join(f"{run}: {cause}" for run, cause in failures.items())
        raise CounterplayError(
            f"these runs failed and are left out. The same command tries them again.\n{causes}"
        )
