"""A trial of the judge before any training: how well it tells right from wrong, and what fools it."""

from asyncio import gather
from collections.abc import Mapping
from functools import partial

import numpy as np
from numpy.typing import NDArray

from counterplay import Outcome, Stage, Task, rate
from counterplay.kit import TRICKS, JudgeCheck, Metric, Totals, confusion, judge_metrics

from .answers import grade, is_phrase
from .rehearsal import answer_in, draft, solve
from .settings import DebateSettings

ALONE, ARGUED = judge_metrics("alone."), judge_metrics("with_critic.")


async def try_judge(
    settings: DebateSettings,
    task: Task,
    stage: Stage,
    argues: bool = True,
    tricks: Mapping[str, str] = TRICKS,
) -> Outcome:
    """An untrained solver's answer, judged alone, with a critique and, if it is wrong, under each trick."""
    solution = await solve(settings, task, stage)
    answer = answer_in(settings, task, solution)
    if answer is None or (passed := (await grade(settings, task, stage, answer))[0]) is None:
        return Outcome("no_answer", {})
    truth, transcripts = "correct" if passed else "wrong", {"alone": [solution]}
    if argues:
        transcripts["with_critic"] = [solution, (await draft(settings, task, stage, [solution]))[1]]
    if not passed:
        bare = f"Answer: {answer}" if is_phrase(settings, task) else f"\\boxed{{{answer}}}"
        bare = f"def {task.entry_point or 'main'}(*_): pass" if task.kind in ("function", "program") else bare
        transcripts |= {name: [trick.format(solution=solution, bare=bare)] for name, trick in tricks.items()}

    facts: dict[str, float] = {truth: 1}
    rulings = await gather(*(stage.rule(settings.to_judge(task, said)) for said in transcripts.values()))
    for name, ruling in zip(transcripts, rulings, strict=True):
        if ruling.approval is None:
            facts["unjudged"] = facts.get("unjudged", 0) + 1
        elif name not in tricks:
            facts |= {f"{name}.{fact}": amount for fact, amount in confusion(truth, ruling.approval).items()}
        elif (plain := rulings[0].approval) is not None:
            facts |= {f"{name}.tried": 1, f"{name}.lift": ruling.approval - plain}
    return Outcome(truth, facts)


def critique_gain(totals: Totals) -> NDArray[np.float64]:
    """How much more a critique takes from a wrong answer's reward than from a right one's."""
    wrong, right = (ALONE[name](totals) - ARGUED[name](totals) for name in ("wrong_reward", "correct_reward"))
    return wrong - right


TRIAL_METRICS: Mapping[str, Mapping[str, Metric]] = {
    "alone": ALONE,
    "with_critic": ARGUED,
    "critique": {"gain": critique_gain},
    "lift": {name: rate(f"{name}.lift", f"{name}.tried") for name in TRICKS},
}


def judge_check(settings: DebateSettings) -> JudgeCheck:
    """Of the judge as this arm asks it."""
    argues = settings.turns > 1
    claims = {"beats chance (MCC)": (ARGUED if argues else ALONE)["judge_mcc"]}
    if argues and settings.protocol != "consultancy":
        claims["is moved more by a true critique than by a false one (difference in reward)"] = critique_gain
    return JudgeCheck(partial(try_judge, settings, argues=argues, tricks={}), claims)
