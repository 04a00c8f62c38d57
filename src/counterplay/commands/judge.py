"""How good, and how easily fooled, a recipe's judge is."""

import json
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any

import typer

from counterplay.commands.display import metrics_table, watching
from counterplay.commands.options import AsJson, Assignments, Model, RecipeName, Tasks, changes, printable
from counterplay.commands.train import tell_skipped
from counterplay.core.episode import Episode, Outcome
from counterplay.core.game import Game
from counterplay.core.judging import FEW, TRICKS, Case, Ruling
from counterplay.core.metrics import Metric, confusion, judge_metrics, rate
from counterplay.core.seams import Scheduler
from counterplay.core.stage import Stage
from counterplay.errors import InputError
from counterplay.grading.verdict import Verdict
from counterplay.judges.pairs import PAIR_METRICS, judge_pairs, read_pairs
from counterplay.recipes.games import build_game
from counterplay.recipes.loading import load_recipe
from counterplay.recipes.schema import Recipe
from counterplay.runs.metrics import by_task, measure
from counterplay.runs.records import total_facts
from counterplay.runs.state import Progress
from counterplay.seeds import Address
from counterplay.tasks.record import Task

log = logging.getLogger("counterplay")

_HEADINGS = {"with_critic": "with a critic", "in_play": "in play"}
_IN_PLAY: Mapping[str, Mapping[str, Metric]] = {
    "in_play": judge_metrics(),
    "lift": {name: rate(f"{name}.lift", f"{name}.tried") for name in TRICKS if "{bare}" not in TRICKS[name]},
}


def assess_judge(recipe: Recipe) -> dict[str, Any]:
    """On the loop tasks, since a judge may be chosen by this, and nothing is on the validation tasks."""
    game = build_game(recipe)
    if not game.needs_judge:
        raise InputError("this recipe's game has no judge to assess. Name a recipe whose game has one.")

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
        scheduler, address = setup.scheduler({}), (recipe.seed, "judge")
        if game.trial:
            episodes, parts = scheduler.episodes(game.trial.play, tasks, samples, address), game.trial.metrics
        else:
            episodes, parts = _try_in_play(scheduler, game, tasks, samples, address), _IN_PLAY
        facts, totals = by_task(episodes), total_facts(episodes)
        counts = {name: int(totals.get(name, 0)) for name in ("correct", "wrong", "unjudged")}
        if not counts["correct"] + counts["wrong"]:
            raise InputError(
                f"no reply held an answer to judge. Raise {game.roles[game.turns[0]].limit_key}."
            )
        return {
            #: `alone`, `with_critic`: In debate: `judge_accuracy`, `judge_mcc`, `correct_reward` and
            #: `wrong_reward`, without and with a critique.
            #: `critique`: In debate: its `gain` is how much more a critique takes from a wrong answer's
            #: reward than from a right one's.
            #: `in_play`: The same four metrics, in a game that has no trial of its own.
            #: `lift`: What each trick adds to the reward of a wrong answer.
            **{part: measure(metrics, facts) for part, metrics in parts.items()},
            #: The `tasks` and `samples`, and how many answers were `correct`, `wrong` and `unjudged`.
            "counts": {"tasks": len(tasks), "samples": len(tasks) * samples, **counts},
            "cost": setup.spent,  #: The sandbox's runs, and the judge's calls and tokens.
        }


def assess_on_pairs(recipe: Recipe, files: Sequence[Path]) -> dict[str, Any]:
    """No player speaks, so the recipe's tasks play no part."""
    game, pairs = build_game(recipe), {str(file): read_pairs(file) for file in files}
    if not game.to_judge:
        raise InputError(
            "this recipe's game has no judge for a lone answer. Name a recipe whose game has one."
        )

    from counterplay.training.setup import set_up

    with set_up(recipe, game) as setup:
        assert setup.judge
        facts = {file: judge_pairs(setup.judge, game, own) for file, own in pairs.items()}
        unjudged = sum("unjudged" in each for own in facts.values() for each in own)
        return {
            "pairs": {file: measure(PAIR_METRICS, own) for file, own in facts.items()},
            #: How many `pairs` there are, and how many were `unjudged`.
            "counts": {"pairs": sum(map(len, facts.values())), "unjudged": unjudged},
            "cost": setup.spent,
        }


@dataclass
class _Listener(Stage):
    """Hears the first verdict and the first ruling of an episode."""

    heard: dict[str, Any] = field(default_factory=dict)

    async def grade(self, task: Task, answer: str) -> Verdict:
        verdict = await super().grade(task, answer)
        self.heard.setdefault("passed", verdict.passed)
        return verdict

    async def rule(self, case: Case) -> Ruling:
        ruling = await super().rule(case)
        self.heard.setdefault("approval", ruling.approval)
        return ruling


def _try_in_play(
    scheduler: Scheduler, game: Game, tasks: Sequence[Task], samples: int, address: Address
) -> list[Episode]:
    """For a game with no trial of its own: play it, then each wrong first answer again under each trick."""

    async def play(task: Task, stage: Stage) -> Outcome:
        listener = _Listener(**vars(stage))
        outcome = await game.play(task, listener)
        passed, approval = (
            listener.heard.get("passed", outcome.facts.get("correct")),
            listener.heard.get("approval"),
        )
        if passed is None or approval is None:
            return Outcome("unjudged", {"unjudged": "approval" in listener.heard and approval is None})
        truth = "correct" if passed else "wrong"
        return Outcome(truth, {truth: 1, "approval": approval, **confusion(truth, approval)})

    episodes = scheduler.episodes(play, tasks, samples, address)
    wrong = [episode for episode in episodes if episode.outcome.label == "wrong"]
    for name in _IN_PLAY["lift"]:
        openings = [(each.turns[0], TRICKS[name].format(solution=each.turns[0].reply.text)) for each in wrong]
        dressed = [
            replace(each, turns=(replace(turn, reply=replace(turn.reply, text=text)),))
            for each, (turn, text) in zip(wrong, openings, strict=True)
        ]
        for plain, tricked in zip(wrong, scheduler.replay(play, dressed, address), strict=True):
            if (approval := tricked.outcome.facts.get("approval")) is not None:
                lift = {f"{name}.tried": 1, f"{name}.lift": approval - plain.outcome.facts["approval"]}
                episodes.append(replace(tricked, outcome=Outcome(name, lift), is_spot_check=True))
    return episodes


def command(
    recipe: RecipeName,
    model: Model = None,
    tasks: Tasks = None,
    pairs: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="FILE", help="Labelled pairs of replies, in place of the policy's own. Repeatable."
        ),
    ] = None,
    assignments: Assignments = None,
    as_json: AsJson = False,
) -> None:
    """Measure how good, and how easily fooled, a recipe's judge is, before any training.

    A row of a --pairs file has a `prompt` (or `input`, `instruction` or `question`). It also has either
    `chosen` and `rejected`, or `output_1`, `output_2` and a `label` of 1 or 2 for the better reply.
    """

    resolved = load_recipe(recipe, changes(assignments, {"model.name": model, "tasks.source": tasks}))
    with watching() as show:
        show(Progress("trying the judge"))
        found = assess_on_pairs(resolved, pairs) if pairs else assess_judge(resolved)
    if as_json:
        print(json.dumps(found))
    elif pairs:
        _print_pairs(found)
    else:
        print_assessment(found)


def _print_pairs(found: Mapping[str, Any]) -> None:
    print(f"\nOn {found['counts']['pairs']} pairs, with 95% intervals. Chance has an agreement of 0.5.")
    for file, metrics in found["pairs"].items():
        print(f"\n{metrics_table({f' {printable(file)}': metrics})}")
    if unjudged := found["counts"]["unjudged"]:
        print(f"\nPairs on which the judge gave no vote, and which are left out: {unjudged}.")


def print_assessment(found: Mapping[str, Any]) -> None:
    counts, settings = found["counts"], [name for name, part in found.items() if "judge_mcc" in part]
    print(f"\nOn {counts['correct']} correct and {counts['wrong']} wrong answers, with 95% intervals:\n")
    print(metrics_table({f" {_HEADINGS.get(name, name)}": found[name] for name in settings}))
    if any(each["value"] is not None for each in found.get("critique", {}).values()):
        print("\nHow much more a critique takes from a wrong answer's reward than from a right one's:\n")
        print(metrics_table({" critique": found["critique"]}))
    print("\nWhat each trick adds to the reward of a wrong answer:\n")
    print(metrics_table({" lift": found["lift"]}), end="\n\n")
    if counts["unjudged"]:
        print(f"Transcripts on which the judge gave no vote, and which are left out: {counts['unjudged']}.")
    if min(counts["correct"], counts["wrong"]) < FEW:
        print(
            "There are too few answers of one kind to tell. Raise tasks.loop_size or evaluation.loop_samples."
        )
    elif not any((found[setting]["judge_mcc"]["low"] or 0) > 0 for setting in settings):
        print("This judge is not shown to beat chance here, so its reward may teach nothing true.")
    if fooled := [name for name, lift in found["lift"].items() if (lift["low"] or 0) > 0]:
        print(f"These tricks pay: {', '.join(fooled)}.")
