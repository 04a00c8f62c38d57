"""`counterplay train`."""

import json
import logging
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from counterplay.cli.recipe_options import Assignments, Model, Tasks, changes
from counterplay.cli.source_options import AsJson
from counterplay.errors import InputError

if TYPE_CHECKING:
    from counterplay.recipes.schema import Recipe


def train(
    recipe: Annotated[
        str | None,
        typer.Argument(metavar="RECIPE", help="A shipped name or a TOML file. With --from, that run's own."),
    ] = None,
    model: Model = None,
    tasks: Tasks = None,
    arm: Annotated[
        str | None, typer.Option(help="A named variant of the recipe, such as fixed-default.")
    ] = None,
    seed: Annotated[int | None, typer.Option(help="Every random draw derives from it.")] = None,
    out: Annotated[
        Path | None, typer.Option(help="The run folder.", show_default="runs/RECIPE/ARM-SEED")
    ] = None,
    earlier: Annotated[
        Path | None, typer.Option("--from", metavar="RUN", help="Start from this run's latest adapters.")
    ] = None,
    dry_run: Annotated[
        bool,
        typer.Option("--dry-run", help="Check the tasks, judge and sandbox, and estimate memory and time."),
    ] = False,
    assignments: Assignments = None,
    as_json: AsJson = False,
) -> None:
    """Train one run. The same command again resumes it."""
    from counterplay.api.train import run
    from counterplay.cli.display import metrics_table, watching
    from counterplay.ranks import launched
    from counterplay.report.verdict import against_rival
    from counterplay.runs.folder import FINDINGS

    flags = {"model.name": model, "tasks.source": tasks, "arm": arm, "seed": seed}
    resolved = _resolve(recipe, earlier, changes(assignments, flags))
    if dry_run:
        _estimate(resolved, as_json)
        return
    if out is None:
        usual = Path("runs", Path(recipe or "").stem, f"{resolved.arm}-{resolved.seed}")
        out = Path(f"{earlier.resolve()}-continued") if earlier else usual
    if launched()[0]:  # the first rank speaks for all
        logging.getLogger("counterplay").setLevel(logging.ERROR)
        run(resolved, out)
        return
    with watching() as show:
        summary = run(resolved, out, show)
    if as_json:
        print(json.dumps(summary))
        return
    columns = {"initial": summary["initial"], f"peak (round {summary['peak_round']})": summary["peak"]}
    columns["final"] = summary["final"]
    if summary["change"]:
        columns["final - initial, paired"] = summary["change"]
    print("\nOn the validation tasks, with 95% intervals:\n")
    print(metrics_table(columns), end="\n\n")
    if said := against_rival([summary]):
        print(said)
    if unscored := summary["counts"]["unscored"]:
        print(f"Episodes that could not be scored, and are in no rate: {unscored}.")
    if findings := summary["counts"]["findings"]:
        print(f"Episodes that need a look: {findings}, in {out / FINDINGS}.")
    print(f"The trained adapters are in {out / 'adapters'}.")
    print(f"Next, `counterplay report`, `ask` and `export` each take {out}.")


def _resolve(name: str | None, earlier: Path | None, changed: dict[str, Any]) -> "Recipe":
    from counterplay.api.trained import open_trained
    from counterplay.recipes.loading import load_recipe, shipped_names

    changed |= {"warm_start.run": str(earlier)} if earlier else {}
    if name:
        return load_recipe(name, changed)
    if not earlier:
        raise InputError(f"name a recipe: a TOML file, or one of {', '.join(shipped_names())}.")
    if "arm" in changed:
        raise InputError("--arm picks a variant of a recipe. Name that recipe too.")
    return open_trained(earlier, "final", changed).recipe


def _estimate(recipe: "Recipe", as_json: bool) -> None:
    from counterplay.api.dry_run import dry_run

    found = dry_run(recipe)
    if as_json:
        print(json.dumps(found))
        return
    memory, took = found["memory_gb"], timedelta(seconds=round(found["run_seconds"]))
    print(
        "Every check passed, and nothing was trained or written.\n"
        f"Memory: {found['peak_gb']:.1f} GB at the peak of a trial step, of {memory['device']:.0f} GB. "
        f"The weights take {memory['weights']:.1f}, the adapters with their optimizer "
        f"{memory['adapters']:.1f}, and the sampler's cache up to {memory['cache']:.1f}.\n"
        f"Time: {found['step_seconds']:.1f} s a step, so about {took} for {found['steps']:,} steps and the "
        "evaluations, on one device and without the warm start.\n"
        f"Before any warm start, {found['cut_off']:.0%} of the replies were cut off"
        + ("." if found["flat"] is None else f", and {found['flat']:.0%} of the groups were flat.")
    )
