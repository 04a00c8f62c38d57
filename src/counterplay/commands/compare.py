"""A recipe's arms at each seed, at matched optimizer steps."""

import json
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from counterplay.commands.display import aligned, watching_many
from counterplay.commands.options import AsJson, Assignments, Model, RecipeName, Tasks, changes, whole_numbers
from counterplay.commands.workers import Job, run_all
from counterplay.errors import CounterplayError, InputError
from counterplay.recipes.games import build_game, same_start
from counterplay.recipes.loading import load_recipe, own_arms, read_table
from counterplay.recipes.schema import Recipe
from counterplay.runs.comparison import compare_arms, comparison_tables
from counterplay.runs.state import Progress
from counterplay.sandbox.pool import usable_cores
from counterplay.training.stopping import deferred_signals


def compare(
    recipe: str | os.PathLike[str],
    *,
    out: str | os.PathLike[str],
    seeds: Sequence[int] = (0, 1, 2),
    arms: Sequence[str] | None = None,
    settings: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Train or resume each arm at each seed, and return what `compare --json` prints.

    Each run has a process of its own, so a script must call this under `if __name__ == "__main__":`.
    """
    if isinstance(arms, str) or isinstance(seeds, str | int) or not len(seeds):
        raise InputError(
            'give seeds and arms as lists, such as seeds=[0, 1] and arms=["thompson", "direct"].'
        )
    return run_arms(os.fspath(recipe), seeds, arms, Path(out), settings or {})


def run_arms(
    name: str,
    seeds: Sequence[int],
    arms: Sequence[str] | None,
    out: Path,
    changes: Mapping[str, Any],
    show: Callable[[str, Progress], None] = lambda run, progress: None,
) -> dict[str, Any]:
    """Train or resume each run in `out/ARM-SEED`. Those that fail are under `failures`, unless all do."""
    if fixed := {"arm", "seed"} & changes.keys():
        raise InputError(f"compare sets the {min(fixed)} of each run itself. Use --{min(fixed)}s.")
    arms = list(dict.fromkeys(arms or _usual_arms(name, changes)))
    recipes = [
        load_recipe(name, {**changes, "arm": arm, "seed": seed})
        for arm in arms
        for seed in dict.fromkeys(seeds)
    ]
    games = [build_game(recipe) for recipe in recipes]
    _refuse_unmatched(recipes)
    if not set(games[0].metrics).intersection(*(game.metrics for game in games)):
        raise InputError("the arms' games share no metric, so they do not compare. Pick some with --arms.")

    jobs: list[Job] = []
    for recipe in recipes:
        warms = recipe.warm_start.tasks or recipe.warm_start.file
        start = next((job.out for job in jobs if warms and same_start(job.recipe, recipe)), None)
        jobs.append(Job(recipe, out / f"{recipe.arm}-{recipe.seed}", start))
    with deferred_signals() as heartbeat:
        results = run_all(jobs, _slots(recipes), show, heartbeat)

    summaries: dict[str, list[dict[str, Any]]] = {arm: [] for arm in arms}
    failures: dict[str, CounterplayError] = {}
    for job in jobs:
        if isinstance(result := results[job.out], CounterplayError):
            failures[job.out.name] = result
        else:
            summaries[result["arm"]].append(result)
    if len(failures) == len(jobs):
        raise next(iter(failures.values()))
    shown = recipes[0].definition.presentation
    comparison = compare_arms(summaries, games[0].objective, shown.gap, shown.rates)
    return comparison | {
        "headline": [  #: The metrics that the tables show.
            name
            for name in dict.fromkeys((*games[0].headline, comparison["objective"]))
            if all(name in game.metrics for game in games)
        ],
        #: The cause of each failed run, by its folder's name.
        "failures": {run: str(why) for run, why in failures.items()},
    }


def _usual_arms(name: str, changes: Mapping[str, Any]) -> list[str]:
    recipe = load_recipe(name, changes)
    standard = recipe.definition.compared or recipe.definition.arms_of(read_table(name))
    return list(recipe.compared or (*standard, *own_arms(name)))


def _refuse_unmatched(recipes: Sequence[Recipe]) -> None:
    steps = {recipe.arm: recipe.schedule.rounds * recipe.schedule.steps for recipe in recipes}
    if len(set(steps.values())) > 1:
        counts = ", ".join(f"{arm} {count}" for arm, count in steps.items())
        raise InputError(
            f"the arms differ in optimizer steps ({counts}). Match schedule.rounds x schedule.steps."
        )


def _slots(recipes: Sequence[Recipe]) -> list[str | None]:
    """A GPU for each run, or else as many runs as the cores hold."""
    devices = {recipe.model.device for recipe in recipes}
    if any(device.startswith("cuda:") for device in devices):
        return [None]
    if devices != {"cpu"}:
        import torch

        if count := torch.cuda.device_count():
            visible = os.environ.get("CUDA_VISIBLE_DEVICES")
            return [*visible.split(",")[:count]] if visible else [str(index) for index in range(count)]
    cores = usable_cores()
    return [None] * max(1, cores // max(recipe.compute.threads or cores for recipe in recipes))


def command(
    recipe: RecipeName,
    seeds: Annotated[str, typer.Option(help="The seeds, with commas. Each arm runs once at each.")] = "0,1,2",
    arms: Annotated[
        str | None,
        typer.Option(
            help="The arms, with commas. Differences are from the first.", show_default="the usual ones"
        ),
    ] = None,
    model: Model = None,
    tasks: Tasks = None,
    out: Annotated[
        Path | None, typer.Option(help="Holds a folder for each run.", show_default="runs/RECIPE")
    ] = None,
    assignments: Assignments = None,
    as_json: AsJson = False,
) -> None:
    """Train a recipe's arms at each seed, and set them side by side. The same command again resumes.

    Each run has the folder ARM-SEED under --out. A run that fails is named and left out of the tables, and
    the exit status is then 1.
    """

    out = out or Path("runs", Path(recipe).stem)
    names = [name.strip() for name in (arms or "").split(",") if name.strip()]
    changed = changes(assignments, {"model.name": model, "tasks.source": tasks})
    found = run_arms(recipe, whole_numbers("--seeds", seeds), names, out, changed, watching_many())
    if as_json:
        print(json.dumps(found))
    else:
        for table in comparison_tables(found, found["headline"]).values():
            print(f"\n{table.caption}:\n\n{aligned(table.text)}")
        print(f"\nThe runs are in {out}. For their curves: counterplay report {out} --out report.html")
    if failures := found["failures"]:
        causes = "\n".join(f"{run}: {cause}" for run, cause in failures.items())
        raise CounterplayError(
            f"these runs failed and are left out. The same command tries them again.\n{causes}"
        )
