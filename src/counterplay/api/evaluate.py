"""Metrics of a run or a model on other tasks, without training."""

import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from counterplay.api.train import tell_skipped
from counterplay.api.trained import Checkpoint, is_run, open_trained, refuse_near_misses
from counterplay.errors import InputError
from counterplay.recipes.assembly import build_game
from counterplay.recipes.loading import load_recipe, nest, shipped_names, validate
from counterplay.recipes.schema import Recipe
from counterplay.runs.metrics import by_task, measure
from counterplay.runs.state import Metrics
from counterplay.tasks.overlap import fingerprint
from counterplay.tasks.record import Skipped
from counterplay.tasks.sources import read_source

log = logging.getLogger("counterplay")


def evaluate(
    run_or_model: str | os.PathLike[str],
    *,
    tasks: str | os.PathLike[str],
    checkpoint: Checkpoint = "final",
    settings: Mapping[str, Any] | None = None,
) -> Metrics:
    """Each metric's `value`, `low` and `high` on all of `tasks`.

    A run plays by its own recipe, with the adapters of `checkpoint`. A model plays every role as it is.
    `settings` maps dotted keys to values, as `--set` does.
    """
    name, trained = os.fspath(run_or_model), None
    if is_run(Path(name)):
        trained = open_trained(Path(name), checkpoint, settings or {})
        recipe = trained.recipe
    elif checkpoint != "final":
        raise InputError(f"{name} is not a run, so it has no {checkpoint} checkpoint. Give a run folder.")
    else:
        recipe = _recipe_for_model(name, settings or {})
    # As a further source of the run, these tasks need not have the columns that its recipe names.
    columns = recipe.tasks.model_copy(update={"validation": os.fspath(tasks)}) if trained else recipe.tasks
    game, reading = build_game(recipe), read_source(os.fspath(tasks), columns)

    from counterplay.training.evaluation import play_held_out
    from counterplay.training.setup import set_up

    with set_up(recipe, game) as setup:
        screened = list(zip(reading.tasks, setup.screen(reading.tasks), strict=True))
        kept = [task for task, reason in screened if not reason]
        skipped = [*reading.skipped, *(Skipped(task.id, task.source, why) for task, why in screened if why)]
        if not kept:
            raise InputError(
                f"{tasks}: no task can be played: {skipped[0].reason if skipped else 'it is empty'}."
            )
        tell_skipped(skipped)
        if trained:
            known = {each["fingerprint"] for each in trained.folder.read_tasks()["train"]}
            if seen := sum(fingerprint(task).hex() in known for task in kept):
                log.warning("%d of these %d tasks were among the run's training tasks.", seen, len(kept))
            trained.seat(setup)
        samples = recipe.evaluation.validation_samples
        log.info("Playing %d tasks, %d times each.", len(kept), samples)
        episodes = play_held_out(setup, kept, samples, {})
        if lost := sum(not episode.outcome.scored for episode in episodes):
            log.warning("%d of %d episodes could not be scored, and are in no rate.", lost, len(episodes))
        return measure(game.metrics, by_task(episodes))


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
