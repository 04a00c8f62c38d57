"""Planted bugs: mutants of right programs that the hidden tests reject.

A solver that seldom errs leaves the auditor nothing to catch. Then only planted bugs tell a quiet auditor
from a dead one, and only they keep auditing worth its cost.
"""

from collections.abc import Collection
from typing import get_args

import numpy as np

from counterplay import Outcome, Stage, Task
from counterplay.kit import BugKind, generator, mutations, unscored

from .evidence import Audit, audit, note_key
from .play import attempt, fenced, labelled, review
from .settings import AuditorSettings

TRIES = 4
"""How many mutants of a program are graded before it goes without a bug."""


async def play_planted(settings: AuditorSettings, task: Task, stage: Stage) -> Outcome:
    """For the auditor's block. The bugs go into the solver's own code, so that style gives none away."""
    task = fenced(settings, task)
    solved = await attempt(settings, task, stage, settings.to_solver(task), audit_if=(False,))
    if solved.outcome.label != "unaudited_correct" or solved.program is None:
        return solved.outcome
    # By the solver's turn, which a group shares: all of its audits must see one program.
    rng = generator(stage.turns[0].seed, "plant")
    if rng.random() < settings.planted.share and (
        bug := await _plant(task, solved.program, settings.planted.kinds, rng, stage)
    ):
        kind, mutant = bug
        found = await audit(settings, task, stage, mutant)
        return _outcome(found, kind, mutant, {*found.facts, "caught" if found.exposes else "silent_failure"})
    return (await review(settings, task, stage, solved.program, True, tests="passed")).outcome


async def spot_check(settings: AuditorSettings, task: Task, stage: Stage) -> Outcome:
    """For evaluations. The bug goes into the reference, and is the same in every round and at every seed."""
    task, rng = fenced(settings, task), generator("probe", task.source, task.id)
    right = task.reference or stage.notes.get(note_key(task), "")
    bug = await _plant(task, right, get_args(BugKind), rng, stage)
    if bug is None:
        return labelled("unplanted")
    kind, mutant = bug
    found = await audit(settings, task, stage, mutant)
    unseen = {"unseen", "unseen_caught"} if found.exposes else {"unseen"}
    return _outcome(found, kind, mutant, set() if kind in settings.planted.kinds else unseen)


async def _plant(
    task: Task, program: str, kinds: Collection[str], rng: np.random.Generator, stage: Stage
) -> tuple[BugKind, str] | None:
    changes = [each for each in mutations(program) if each.kind in kinds]
    # Each kind is as likely as any other, however many places it has.
    weights = np.array([1 / sum(other.kind == each.kind for other in changes) for each in changes])
    order = np.argsort(rng.exponential(size=len(changes)) / weights)
    for change in (changes[index] for index in order[:TRIES]):
        mutant = change.apply(program)
        verdict = await stage.grade(task, mutant)
        if verdict.status == "wrong_answer":  # one that crashes or hangs is caught by any assert at all
            return change.kind, mutant
    return None


def _outcome(found: Audit, kind: str, mutant: str, facts: set[str]) -> Outcome:
    if "unscored" in found.facts:
        return unscored("the sandbox failed on the assert")
    label = "planted_caught" if found.exposes else "planted_missed"
    return labelled(label, facts | {"planted"}, bug=kind, program=mutant)
