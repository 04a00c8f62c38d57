"""One run, begun or resumed."""

import logging
import os
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

from counterplay.api.trained import open_trained
from counterplay.errors import InputError
from counterplay.games.imitation import read_scripts
from counterplay.incentives.controllers import build_controller
from counterplay.ranks import ALONE, Ranks, launched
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
from counterplay.tasks.splits import Splits
from counterplay.training.first_rank import kept_by_first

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
    game = build_game(recipe)
    with (
        _ranks(recipe.model.device) as ranks,
        (folder := kept_by_first(TrackedFolder(out, recipe), ranks)).claimed(),
    ):
        digests = _check_resume(folder, recipe)
        ranks.first(lambda: check_inputs(recipe, is_resumed=bool(digests)))
        show(Progress("reading tasks"))
        from counterplay.training.loop import Trainer  # torch, only once the recipe is known to be good
        from counterplay.training.setup import set_up
        from counterplay.training.stopping import deferred_signals

        with (
            deferred_signals(ranks) as heartbeat,
            set_up(recipe, game, heartbeat, out / "judge.sqlite", ranks) as setup,
        ):
            splits = setup.splits(folder if digests else None)
            tell_tasks(splits)
            found = {"tasks.source": digest_tasks(splits)}
            refuse_other_inputs(digests, found, out)
            show(Progress("loading the model"))
            found |= setup.digests
            refuse_other_inputs(digests, found, out)
            if any(theirs != found for theirs in ranks.each(lambda: found)):
                raise InputError("the ranks have different tasks or models. Give every host the same files.")
            folder.write("config.json", new_config(recipe, game, found).model_dump())
            folder.write("tasks.json", task_list(splits))
            return Trainer(setup, splits, folder, show).run(_shared_start(start, recipe, found))


def _ranks(device: str) -> AbstractContextManager[Ranks]:
    if launched()[1] == 1:
        return nullcontext(ALONE)
    from counterplay.training.distributed import joined

    return joined(device)


def check_inputs(recipe: Recipe, is_resumed: bool = False) -> None:
    """What would otherwise fail only once the weights have loaded."""
    build_controller(recipe.controller)
    if is_resumed:
        return
    if recipe.warm_start.run:
        shape = {"model.rank": recipe.model.rank, "model.alpha": recipe.model.alpha}
        open_trained(Path(recipe.warm_start.run), "final", shape)
    elif recipe.warm_start.file:
        read_scripts(Path(recipe.warm_start.file))


def tell_tasks(splits: Splits) -> None:
    log.info(
        "Tasks: %d training, %d loop, %d validation.",
        *map(len, (splits.train, splits.loop, splits.validation)),
    )
    tell_skipped(splits.skipped)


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
