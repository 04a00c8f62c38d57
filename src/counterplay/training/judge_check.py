"""Before a run pays anyone by its judge, make sure that the judge can tell right from wrong."""

import logging
from collections.abc import Sequence

from counterplay.core.game import JudgeCheck
from counterplay.core.judging import FEW
from counterplay.errors import InputError
from counterplay.runs.metrics import by_task, measure
from counterplay.runs.records import total_facts
from counterplay.tasks.record import Task
from counterplay.training.setup import Setup

log = logging.getLogger("counterplay")

MOST_TASKS = 256


def check_judge(setup: Setup, check: JudgeCheck, loop: Sequence[Task]) -> None:
    """On the untrained policy's answers to the loop tasks."""
    recipe, tasks = setup.recipe, [task for task in loop if task.kind != "open"][:MOST_TASKS]
    if not tasks:
        log.warning("No loop task has an answer key or tests, so the judge is not checked.")
        return
    samples, address = recipe.evaluation.loop_samples, (recipe.seed, "judge")
    episodes = setup.scheduler({}).episodes(check.play, tasks, samples, address)
    right, wrong = (int(total_facts(episodes).get(name, 0)) for name in ("correct", "wrong"))
    counted = f"{right} correct and {wrong} wrong answers"
    if min(right, wrong) < FEW:
        fault = (
            f"{counted} are too few to check the judge on. Raise tasks.loop_size or evaluation.loop_samples."
        )
    else:
        lines, holds = [], True
        for claim, found in measure(check.claims, by_task(episodes)).items():
            figure = (
                "undefined"
                if found["value"] is None
                else "{value:.3f} [{low:.3f}, {high:.3f}]".format(**found)
            )
            shown = (found["low"] or 0) > 0
            lines.append(f"\n  {'shown' if shown else 'NOT SHOWN'}: it {claim}: {figure}")
            holds &= shown
        figures = f"on {counted}, with 95% intervals:{''.join(lines)}"
        if holds:
            log.info("The judge passed its check, %s", figures)
            return
        fault = (
            f"the judge failed its check, {figures}\nIts reward may teach nothing true. Fit it with "
            "`counterplay fit-judge`, name a stronger one in judge.model, or set judge.solve_first=true. "
            "If an interval is only wide, raise tasks.loop_size."
        )
    if recipe.judge.check == "stop":
        raise InputError(f"{fault} To train all the same, set judge.check=warn.")
    log.warning(fault)
