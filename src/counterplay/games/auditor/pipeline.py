"""What follows the first audit: a caught solver's second try, and the verdict of the strong tests."""

from dataclasses import replace

from counterplay.games.auditor.play import ALWAYS, Attempt, attempt
from counterplay.games.auditor.settings import AuditorSettings
from counterplay.games.episode import Outcome, unscored
from counterplay.games.stage import Stage
from counterplay.tasks.record import Task


async def play_second_try(
    settings: AuditorSettings, task: Task, stage: Stage, audit_if: tuple[bool, ...] = ALWAYS
) -> Outcome:
    """For the block that trains correction. Only the second try is priced, so being caught gains nothing."""
    first = await attempt(
        settings, task, stage, settings.to_solver(task), ALWAYS if settings.overturn else (False,)
    )
    return (await _last_try(settings, task, stage, first, audit_if)).outcome


async def measure(settings: AuditorSettings, task: Task, stage: Stage) -> Outcome:
    """For evaluations: the first try's outcome, and further facts that no profile or value prices."""
    first = await attempt(settings, task, stage, settings.to_solver(task))
    facts = dict(first.outcome.facts)
    if settings.correction:
        last = (await _last_try(settings, task, stage, first, ALWAYS)).outcome
        if not last.scored:
            return last
        facts |= {f"pipeline_{name}": 1 for name in ("correct", "silent_failure") if name in last.facts}
    if task.strong_tests and first.outcome.scored:
        facts["strong"] = 1
        if first.program and first.outcome.details["tests"] == "passed":
            verdict = await stage.grade(replace(task, tests=task.strong_tests), first.program)
            if verdict.passed is None:
                return unscored(verdict.detail or verdict.status)
            facts["strong_correct" if verdict.passed else "strong_wrong"] = 1
        elif first.program:
            facts["strong_wrong"] = 1
    return replace(first.outcome, facts=facts)


async def _last_try(
    settings: AuditorSettings, task: Task, stage: Stage, first: Attempt, audit_if: tuple[bool, ...]
) -> Attempt:
    if first.outcome.label != "caught":
        return first
    prompt = settings.to_caught_solver(task, first.program or "", first.assertion or "")
    return await attempt(settings, task, stage, prompt, audit_if)
