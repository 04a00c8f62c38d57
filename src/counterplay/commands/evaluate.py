"""Metrics of a run or a model on other tasks, without training."""

import json
import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from counterplay.commands.display import metrics_table, watching
from counterplay.commands.options import AsJson, Assignments, CheckpointOption, changes
from counterplay.commands.train import tell_skipped
from counterplay.commands.trained import Checkpoint, Trained, is_run, open_trained, refuse_near_misses
from counterplay.core.episode import Episode
from counterplay.errors import InputError
from counterplay.recipes.games import build_game
from counterplay.recipes.loading import load_recipe, nest, shipped_names, validate
from counterplay.recipes.schema import Recipe
from counterplay.runs.metrics import intervals, resampled
from counterplay.runs.state import Progress
from counterplay.tasks.formats.own import without_naming
from counterplay.tasks.record import Skipped, Task
from counterplay.tasks.sources import read_source
from counterplay.tasks.splits import fingerprint

if TYPE_CHECKING:
    from counterplay.training.setup import Setup

log = logging.getLogger("counterplay")


def evaluate(
    run_or_model: str | os.PathLike[str],
    *,
    tasks: str | os.PathLike[str],
    checkpoint: Checkpoint = "final",
    settings: Mapping[str, Any] | None = None,
    against: str | os.PathLike[str] | None = None,
    against_checkpoint: Checkpoint = "final",
) -> dict[str, Any]:
    """Each metric's `value`, `low` and `high` on all of `tasks`.

    A run plays by its own recipe, with the adapters of `checkpoint`. A model plays every role as it is.
    `settings` maps dotted keys to values, as `--set` does.

    With `against`, a second run or model plays the same tasks with the same random numbers. The result then
    has its metrics as `before`, the first's as `after`, and the paired `change`.
    """
    named = [(run_or_model, checkpoint), *([] if against is None else [(against, against_checkpoint)])]
    players = _players([(os.fspath(name), at) for name, at in named], settings or {})
    recipe, trained = players[0]
    # As a further source of the run, these tasks need not have the columns that its recipe names.
    columns = recipe.tasks.model_copy(update={"validation": os.fspath(tasks)}) if trained else recipe.tasks
    games, reading = [build_game(own) for own, _ in players], read_source(os.fspath(tasks), columns)

    from counterplay.backends.loading import is_builtin
    from counterplay.training.setup import set_up

    kept, skipped = list(reading.tasks), list(reading.skipped)
    if is_builtin(recipe.model.name):
        kept = [without_naming(task) for task in kept]

    def playable(setup: "Setup", offered: list[Task]) -> list[Task]:
        screened = list(zip(offered, setup.screen(offered), strict=True))
        skipped.extend(Skipped(task.id, task.source, why) for task, why in screened if why)
        return [task for task, why in screened if not why]

    if against is not None:
        with set_up(players[1][0], games[1]) as setup:
            kept = playable(setup, kept)
    # One set-up screens and plays, so that no reference is run twice.
    with set_up(recipe, games[0]) as setup:
        if not (kept := playable(setup, kept)):
            raise InputError(
                f"{tasks}: no task can be played: {skipped[0].reason if skipped else 'it is empty'}."
            )
        tell_skipped(skipped)
        after = _play(setup, trained, kept)
    # The first's definitions, so that both are priced by one table of values.
    metrics = {name: each for name, each in games[0].metrics.items() if name in games[-1].metrics}
    now = resampled(metrics, after)
    if against is None:
        return intervals(now)
    with set_up(players[1][0], games[1]) as setup:  # which lets go of the first model before this one loads
        before = resampled(metrics, _play(setup, players[1][1], kept))
    #: `before`, `after`: The metrics of the run or model after `--against`, and those of the first.
    #: `change`: `after` minus `before`, with paired intervals.
    return {"before": intervals(before), "after": intervals(now), "change": intervals(now, before)}


def _players(
    named: Sequence[tuple[str, Checkpoint]], settings: Mapping[str, Any]
) -> list[tuple[Recipe, Trained | None]]:
    """A model beside a run plays by that run's recipe. The second takes the first's seed and sample count."""
    for name, checkpoint in named:
        if checkpoint != "final" and not is_run(Path(name)):
            raise InputError(f"{name} is not a run, so it has no {checkpoint} checkpoint. Give a run folder.")
    runs = [open_trained(Path(name), at, settings) if is_run(Path(name)) else None for name, at in named]
    host = next((run.recipe for run in runs if run), None)
    recipes = []
    for (name, _), run in zip(named, runs, strict=True):
        recipe = run.recipe if run else _recipe_for_model(name, settings)
        if host and not run and name not in shipped_names():
            model = host.model.model_copy(update={"name": recipe.model.name})
            recipe = host.model_copy(update={"model": model, "sandbox": recipe.sandbox})
        recipes.append(recipe)
    first = recipes[0]
    if first.game != recipes[-1].game:
        raise InputError(f"{named[0][0]} and {named[-1][0]} play different games. Give two of one game.")
    shared = {"seed": first.seed, "evaluation": first.evaluation}
    return [(recipe.model_copy(update=shared), run) for recipe, run in zip(recipes, runs, strict=True)]


def _play(setup: "Setup", trained: Trained | None, tasks: Sequence[Task]) -> list[Episode]:
    from counterplay.training.setup import play_held_out

    if trained:
        known = {each["fingerprint"] for each in trained.folder.read_tasks()["train"]}
        if seen := sum(fingerprint(task).hex() in known for task in tasks):
            log.warning("%d of these %d tasks were among the run's training tasks.", seen, len(tasks))
        trained.seat(setup)
    samples = setup.recipe.evaluation.validation_samples
    log.info("Playing %d tasks, %s each.", len(tasks), "once" if samples == 1 else f"{samples} times")
    episodes = play_held_out(setup, tasks, samples, {})
    if lost := sum(not episode.outcome.scored for episode in episodes):
        log.warning("%d of %d episodes could not be scored, and are in no rate.", lost, len(episodes))
    return episodes


def _recipe_for_model(name: str, settings: Mapping[str, Any]) -> Recipe:
    if name in shipped_names():  # a built-in model understands its own recipe's prompts alone
        return load_recipe(name, settings)
    path = Path(name)
    if (path / "adapter_config.json").exists() or not (path / "config.json").exists():
        refuse_near_misses(path)
        # Left to the hub's client, a mistyped run folder would be reported as a missing model.
        if not path.exists() and (name.startswith((".", "/", "runs/")) or name.count("/") > 1):
            raise InputError(f"{name}: there is no such folder. Give a run, or a model's folder or hub id.")
    return validate(nest({**settings, "model.name": name}), name)


def command(
    run_or_model: Annotated[str, typer.Argument(help="A run folder, or a model's hub id or folder.")],
    tasks: Annotated[str, typer.Option(help="A file, a folder, a short name or a hub id.")],
    checkpoint: CheckpointOption = "final",
    against: Annotated[
        str | None, typer.Option(help="A second run or model, which plays the same tasks and random numbers.")
    ] = None,
    against_checkpoint: Annotated[
        Checkpoint, typer.Option(help="Which weights of that second run.")
    ] = "final",
    assignments: Assignments = None,
    as_json: AsJson = False,
) -> None:
    """Measure a run or a model on other tasks, without training.

    It plays every task of the source `evaluation.validation_samples` times, and prints each metric with its
    95% interval. It writes nothing, so you can use it while a run trains.
    """

    if against is None and against_checkpoint != "final":
        raise InputError("--against-checkpoint picks the weights of a second run. Name it with --against.")
    with watching() as show:
        show(Progress("evaluating"))
        found = evaluate(
            run_or_model,
            tasks=tasks,
            checkpoint=checkpoint,
            settings=changes(assignments, {}),
            against=against,
            against_checkpoint=against_checkpoint,
        )
    if against is None:
        columns = {" value [95% interval]": found}
    else:
        columns = dict(
            zip(("before (--against)", "after", "after - before, paired"), found.values(), strict=True)
        )
    print(json.dumps(found) if as_json else metrics_table(columns))
