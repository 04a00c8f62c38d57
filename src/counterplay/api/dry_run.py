"""Check a recipe's tasks, judge and sandbox, and estimate its memory and time. Nothing is written."""

import logging
from dataclasses import asdict
from typing import Any

from counterplay.api.train import check_inputs, tell_tasks
from counterplay.errors import InputError
from counterplay.ranks import launched
from counterplay.recipes.assembly import build_game
from counterplay.recipes.schema import Recipe

log = logging.getLogger("counterplay")


def dry_run(recipe: Recipe) -> dict[str, Any]:
    if launched()[1] > 1:
        raise InputError("a dry run is one process. Start it without torchrun.")
    game = build_game(recipe)
    check_inputs(recipe)

    from counterplay.training.dry_run import estimate_memory, try_a_step, try_services
    from counterplay.training.setup import set_up

    with set_up(recipe, game) as setup:
        try_services(setup)
        splits = setup.splits()
        tell_tasks(splits)
        memory = estimate_memory(setup)
        log.info("Loading %.1f GB of weights, to time one step.", memory.weights)
        trial = try_a_step(setup, splits)
    sizes = {name: len(getattr(splits, name)) for name in ("train", "loop", "validation", "skipped")}
    steps = recipe.schedule.rounds * recipe.schedule.steps
    return {"tasks": sizes, "steps": steps, "memory_gb": asdict(memory), **asdict(trial)}
