"""One run, begun or resumed."""

import logging
import os
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from counterplay.errors import InputError
from counterplay.games.imitation import read_scripts
from counterplay.incentives.controllers import build_controller
from counterplay.recipes.arms import same_start
from counterplay.recipes.assembly import build_game
from counterplay.recipes.loading import load_recipe
from counterplay.recipes.schema import Recipe
from counterplay.runs.config import digest_tasks, new_config, refuse_changes, refuse_other_inputs
from counterplay.runs.folder import RunFolder
from counterplay.runs.progress import Progress
from counterplay.runs.records import task_list
from counterplay.runs.tracked_folder import TrackedFolder
from counterplay.tasks.record import Skipped

log = logging.getLogger("counterplay")


def train(
    recipe: str | os.PathLike[str], *, out: str | os.PathLike[str], settings: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """Train by a shipped recipe or a TOML file, and return what `summary.json` holds.

    `settings` maps dotted keys to values, as `--set` does. The same call again resumes the run in `out`.
    """
    return run(load_recipe(os.fspath(recipe), settings), Path(out))


def run(
    recipe: Recipe,
    out: Path,
    show: Callable[[Progress], None] = lambda progress: None,
    start: Path | None = None,
) -> dict[str, Any]:
    """`start` is a run whose warm start is the same as this one's, and is copied if it has got that far."""
    game, folder = build_game(recipe), TrackedFolder(out, recipe)
    build_controller(recipe.controller)  # like the demonstrations below: to fail before the weights load
    with folder.claimed():
        digests = _check_resume(folder, recipe)
        if recipe.warm_start.file and not folder.checkpoints():
            read_scripts(Path(recipe.warm_start.file))
        show(Progress("reading tasks"))
        from counterplay.training.loop import Trainer  # torch, only once the recipe is known to be good
        from counterplay.training.setup import set_up
        from counterplay.training.stopping import deferred_signals

        with deferred_signals() as heartbeat, set_up(recipe, game, heartbeat, out / "judge.sqlite") as setup:
            splits = setup.splits(folder if digests else None)
            sizes = len(splits.train), len(splits.loop), len(splits.validation)
            log.info("Tasks: %d training, %d loop, %d validation.", *sizes)
            tell_skipped(splits.skipped)
            found = {"tasks.source": digest_tasks(splits)}
            refuse_other_inputs(digests, found, out)
            show(Progress("loading the model"))
            found |= setup.digests
            refuse_other_inputs(digests, found, out)
            folder.write("config.json", new_config(recipe, game, found).model_dump())
            folder.write("tasks.json", task_list(splits))
            return Trainer(setup, splits, folder, show).run(_shared_start(start, recipe, found))


def tell_skipped(skipped: Sequence[Skipped]) -> None:
    reasons = Counter(each.reason for each in skipped).most_common()
    for reason, count in reasons[:3]:
        log.warning("Left out %d: %s.", count, reason.rstrip("."))
    if others := sum(count for _, count in reasons[3:]):
        log.warning("Left out %d for other reasons.", others)


def _shared_start(start: Path | None, recipe: Recipe, digests: dict[str, str]) -> RunFolder | None:
    if start is None or not (source := RunFolder(start)).checkpoints():
        return None
    config = source.read_config()
    return source if config.digests == digests and same_start(config.as_recipe(start), recipe) else None


def _check_resume(folder: RunFolder, recipe: Recipe) -> dict[str, str]:
    """The digests that the inputs must match. A folder with no checkpoint has nothing to lose."""
    if not folder.checkpoints():
        return {}
    config = folder.read_config()
    refuse_changes(config.as_recipe(folder.path), recipe, folder.path)
    state, _ = folder.read_checkpoint()
    if len(state.profiles) > recipe.schedule.rounds:
        raise InputError(
            f"{folder.path} has reached round {len(state.profiles)}, so schedule.rounds cannot be "
            f"{recipe.schedule.rounds}. Raise it, or pass another --out."
        )
    return config.digests
