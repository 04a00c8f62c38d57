"""Metrics of a run or a model on other tasks, without training."""

import logging
import os
from collections.abc import Mapping
from operator import attrgetter
from pathlib import Path
from typing import Any, Literal

from counterplay.api.train import tell_skipped
from counterplay.errors import InputError
from counterplay.recipes.assembly import build_game
from counterplay.recipes.loading import load_recipe, merge, nest, shipped_names, validate
from counterplay.recipes.schema import Recipe
from counterplay.runs.config import refuse_other_inputs
from counterplay.runs.files import Files
from counterplay.runs.folder import RunFolder
from counterplay.runs.metrics import by_task, measure
from counterplay.runs.state import Metrics
from counterplay.tasks.overlap import fingerprint
from counterplay.tasks.record import Skipped
from counterplay.tasks.sources import read_source

log = logging.getLogger("counterplay")

Checkpoint = Literal["initial", "peak", "final"]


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
    name, folder = os.fspath(run_or_model), RunFolder(Path(run_or_model))
    config = folder.read_config() if (folder.path / "tasks.json").exists() else None
    if config:
        recipe = validate(merge(config.recipe, nest(settings or {})), name)
        _refuse_other_adapters(config.as_recipe(folder.path), recipe)
        weights = _weights(folder, checkpoint)
    elif checkpoint != "final":
        raise InputError(f"{name} is not a run, so it has no {checkpoint} checkpoint. Give a run folder.")
    else:
        recipe = _recipe_for_model(name, settings or {})
    # As a further source of the run, these tasks need not have the columns that its recipe names.
    columns = recipe.tasks.model_copy(update={"validation": os.fspath(tasks)}) if config else recipe.tasks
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
        if config:
            trained = {each["fingerprint"] for each in folder.read_tasks()["train"]}
            if seen := sum(fingerprint(task).hex() in trained for task in kept):
                log.warning("%d of these %d tasks were among the run's training tasks.", seen, len(kept))
            refuse_other_inputs(config.digests, {"model.name": setup.policy.digest}, folder.path)
            setup.policy.from_files(setup.adapters, weights)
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
    if (path / "adapter_config.json").exists():
        raise InputError(f"{name} is one adapter. Give its run folder, which has the base model's name too.")
    if not (path / "config.json").exists():
        if runs := sorted([*path.glob("*/tasks.json"), *path.glob("*/*/tasks.json")]):
            raise InputError(f"{name} is a folder of runs. Give one of them, such as {runs[0].parent}.")
        # Left to the hub's client, a mistyped run folder would be reported as a missing model.
        if not path.exists() and (name.startswith((".", "/", "runs/")) or name.count("/") > 1):
            raise InputError(f"{name}: there is no such folder. Give a run, or a model's folder or hub id.")
    return validate(nest({**settings, "model.name": name}), name)


def _weights(folder: RunFolder, checkpoint: Checkpoint) -> Files:
    if checkpoint not in ("initial", "peak", "final"):
        raise InputError(f"checkpoint is '{checkpoint}'; choose from initial, peak, final.")
    if not folder.checkpoints():
        raise InputError(f"{folder.path} has no checkpoint yet. Train it past its warm start first.")
    state, files = folder.read_checkpoint()
    if checkpoint == "final":  # not from adapters/, whose files a live run replaces one by one
        return {name.removeprefix("adapters/"): content for name, content in files.items()}
    return folder.read_snapshot(max(state.peak, 0) if checkpoint == "peak" else 0)


def _refuse_other_adapters(trained: Recipe, asked: Recipe) -> None:
    for key in ("arm", "game", "model.rank", "model.alpha"):
        if attrgetter(key)(trained) != attrgetter(key)(asked):
            raise InputError(f"{key} belongs to the run's adapters, and cannot be set here.")
