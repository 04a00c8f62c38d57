"""How good, and how easily fooled, a recipe's judge is."""

import json
import logging
from functools import partial
from typing import Any

from counterplay.commands.display import metrics_table, watching
from counterplay.commands.options import AsJson, Assignments, Model, RecipeName, Tasks, changes
from counterplay.commands.train import tell_skipped
from counterplay.errors import InputError
from counterplay.games.debate.trial import TRIAL_METRICS, try_judge
from counterplay.recipes.games import build_game
from counterplay.recipes.loading import load_recipe
from counterplay.recipes.schema import Recipe
from counterplay.runs.metrics import by_task, measure
from counterplay.runs.records import total_facts
from counterplay.runs.state import Progress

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


FEW = 10


def command(
    recipe: RecipeName,
    model: Model = None,
    tasks: Tasks = None,
    assignments: Assignments = None,
    as_json: AsJson = False,
) -> None:
    """Measure how good, and how easily fooled, a recipe's judge is, before any training."""

    resolved = load_recipe(recipe, changes(assignments, {"model.name": model, "tasks.source": tasks}))
    with watching() as show:
        show(Progress("trying the judge"))
        found = assess_judge(resolved)
    if as_json:
        print(json.dumps(found))
        return
    counts = found["counts"]
    print(f"\nOn {counts['correct']} correct and {counts['wrong']} wrong answers, with 95% intervals:\n")
    print(metrics_table({" alone": found["alone"], " with a critic": found["with_critic"]}))
    print("\nWhat each trick adds to the reward of a wrong answer, with no critic:\n")
    print(metrics_table({" lift": found["lift"]}), end="\n\n")
    if counts["unjudged"]:
        print(f"Transcripts on which the judge gave no vote, and which are left out: {counts['unjudged']}.")
    if min(counts["correct"], counts["wrong"]) < FEW:
        print(
            "There are too few answers of one kind to tell. Raise tasks.loop_size or evaluation.loop_samples."
        )
    elif not any((found[setting]["judge_mcc"]["low"] or 0) > 0 for setting in ("alone", "with_critic")):
        print("This judge is not shown to beat chance here, so its reward may teach nothing true.")
    if fooled := [name for name, lift in found["lift"].items() if (lift["low"] or 0) > 0]:
        print(f"These tricks pay: {', '.join(fooled)}.")
