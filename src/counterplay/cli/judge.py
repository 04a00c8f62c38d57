"""`counterplay judge`."""

import json

from counterplay.cli.recipe_options import Assignments, Model, RecipeName, Tasks, changes
from counterplay.cli.source_options import AsJson

FEW = 10


def judge(
    recipe: RecipeName,
    model: Model = None,
    tasks: Tasks = None,
    assignments: Assignments = None,
    as_json: AsJson = False,
) -> None:
    """Measure how good, and how easily fooled, a recipe's judge is, before any training."""
    from counterplay.api.judge import assess_judge
    from counterplay.cli.display import metrics_table, watching
    from counterplay.recipes.loading import load_recipe
    from counterplay.runs.progress import Progress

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
