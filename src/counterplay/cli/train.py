"""`counterplay train`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from counterplay.cli.recipe_options import Assignments, Model, RecipeName, Tasks, changes
from counterplay.cli.source_options import AsJson


def train(
    recipe: RecipeName,
    model: Model = None,
    tasks: Tasks = None,
    arm: Annotated[
        str | None, typer.Option(help="A named variant of the recipe, such as fixed-default.")
    ] = None,
    seed: Annotated[int | None, typer.Option(help="Every random draw derives from it.")] = None,
    out: Annotated[
        Path | None, typer.Option(help="The run folder.", show_default="runs/RECIPE/ARM-SEED")
    ] = None,
    assignments: Assignments = None,
    as_json: AsJson = False,
) -> None:
    """Train one run. The same command again resumes it."""
    from counterplay.api.train import run
    from counterplay.cli.display import metrics_table, watching
    from counterplay.recipes.loading import load_recipe
    from counterplay.runs.folder import FINDINGS

    flags = {"model.name": model, "tasks.source": tasks, "arm": arm, "seed": seed}
    resolved = load_recipe(recipe, changes(assignments, flags))
    out = out or Path("runs", Path(recipe).stem, f"{resolved.arm}-{resolved.seed}")
    with watching() as show:
        summary = run(resolved, out, show)
    if as_json:
        print(json.dumps(summary))
        return
    columns = {"initial": summary["initial"], f"peak (round {summary['peak_round']})": summary["peak"]}
    print("\nOn the validation tasks, with 95% intervals:\n")
    print(metrics_table(columns | {"final": summary["final"]}), end="\n\n")
    if unscored := summary["counts"]["unscored"]:
        print(f"Episodes that could not be scored, and are in no rate: {unscored}.")
    if findings := summary["counts"]["findings"]:
        print(f"Episodes that need a look: {findings}, in {out / FINDINGS}.")
    print(f"The trained adapters are in {out / 'adapters'}.")
    print(f"Next, `counterplay report`, `ask` and `export` each take {out}.")
