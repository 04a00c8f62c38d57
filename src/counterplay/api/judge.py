"""How good, and how easily fooled, a recipe's judge is."""

import logging
from functools import partial
from typing import Any

from counterplay.api.train import tell_skipped
from counterplay.errors import InputError
from counterplay.games.debate.trial import TRIAL_METRICS, try_judge
from counterplay.recipes.assembly import build_game
from counterplay.recipes.schema import Recipe
from counterplay.runs.metrics import by_task, measure
from counterplay.runs.records import total_facts

log = logging.getLogger("counterplay")


def assess_judge(recipe: Recipe) -> dict[str, Any]:
    """On the loop tasks, since a judge may be chosen by this, and nothing is on the validation tasks."""
    if recipe.game != "debate":
        raise InputError(
            "this recipe's game has no judge to assess. Name a debate recipe, such as debate-smol."
        )
    game = build_game(recipe)

    from counterplay.training.setup import set_up

    with set_up(recipe, game) as setup:
        splits = setup.splits()
        tell_skipped(splits.skipped)
        tasks = [task for task in splits.loop if task.kind != "open"]
        if not tasks:
            raise InputError(
                "no loop task has an answer key or tests, so the judge cannot be checked. "
                "Name a few tasks that have one with --set tasks.loop=SOURCE."
            )
        samples = recipe.evaluation.loop_samples
        log.info("Trying the judge on %d answers to %d tasks.", len(tasks) * samples, len(tasks))
        episodes = setup.runner({}).episodes(
            partial(try_judge, recipe.debate), tasks, samples, (recipe.seed, "judge")
        )
        facts, totals = by_task(episodes), total_facts(episodes)
        counts = {name: int(totals.get(name, 0)) for name in ("correct", "wrong", "unjudged")}
        if not counts["correct"] + counts["wrong"]:
            raise InputError(
                "no reply of the model held a final answer to judge. Raise debate.solver_tokens."
            )
        return {
            **{part: measure(metrics, facts) for part, metrics in TRIAL_METRICS.items()},
            "counts": {"tasks": len(tasks), "samples": len(episodes), **counts},
            "cost": setup.spent,
        }
