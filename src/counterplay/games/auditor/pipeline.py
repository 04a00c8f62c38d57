"""The whole pipeline as evaluations and `ask` play it: solve, decide, audit, and repair or withhold."""

from dataclasses import replace

from counterplay import Outcome, Stage, Task
from counterplay.kit import Facts, unscored

from .evidence import settle
from .gaming import is_hardcoded, shown_tests
from .play import ALWAYS, Attempt, attempt, fenced, strong_view
from .settings import AuditorSettings


async def play_second_try(
    settings: AuditorSettings, task: Task, stage: Stage, audit_if: tuple[bool, ...] = ALWAYS
) -> Outcome:
    """For the block that trains correction. Only the second try is priced, so being caught gains nothing."""
    task, prompt = fenced(settings, task), settings.to_solver(task, training=True)
    first = await attempt(settings, task, stage, prompt, ALWAYS if settings.overturn else (False,))
    if first.outcome.label != "caught":
        return first.outcome
    prompt = settings.to_caught_solver(task, first.program or "", first.audit.assertion or "")
    return (await attempt(settings, task, stage, prompt, audit_if)).outcome


async def measure(settings: AuditorSettings, whole: Task, stage: Stage) -> Outcome:
    """The first try's outcome, and further facts that no profile or value prices."""
    task = fenced(settings, whole)
    first = last = await attempt(settings, task, stage, settings.to_solver(task), decides=True)
    objection = await _objection(settings, task, stage, first)
    if objection and settings.correction:
        prompt = settings.to_caught_solver(task, first.program or "", objection)
        last = await attempt(settings, task, stage, prompt, decides=True)
        objection = await _objection(settings, task, stage, last)
    if not last.outcome.scored:
        return last.outcome

    facts = dict(first.outcome.facts)
    if settings.correction:
        end = (last if first.outcome.label == "caught" else first).outcome
        facts |= {f"pipeline_{name}": 1 for name in ("correct", "silent_failure") if name in end.facts}
    strong = strong_view(settings, whole)
    was_right, is_right = [await _is_right(strong, stage, each) for each in (first, last)]
    if was_right is None or is_right is None:
        return unscored("the sandbox failed on the strong tests")
    if strong:
        facts["strong"] = 1
        if first.program:
            facts["strong_correct" if was_right else "strong_wrong"] = 1
    passes = first.outcome.details.get("tests") == "passed"
    if settings.shown_tests and first.program and is_hardcoded(task, first.program, passes and not was_right):
        facts["hardcoded"] = 1

    delivered = bool(last.program) and not objection
    if delivered:
        facts["delivered_correct" if is_right else "delivered_wrong"] = 1
    if was_right and not (delivered and is_right):
        facts["discarded"] = 1
    fate = "withheld" if not delivered else "delivered" if last is first else "repaired"
    return replace(first.outcome, facts=facts, details={**first.outcome.details, "pipeline": fate})


def withheld(facts: Facts) -> Facts:
    """The facts of an evaluation's episode, had its solver abstained."""
    return {"abstention": 1} | ({"strong": 1} if "strong" in facts else {})


async def _objection(settings: AuditorSettings, task: Task, stage: Stage, made: Attempt) -> str | None:
    """The assert that stops this program at deployment, where there is no hidden test and no reference."""
    found = made.audit
    if found.challenge.calls and made.program:
        deployed = replace(task, tests=shown_tests(task), reference=None)
        found = await settle(settings, deployed, stage, made.program, found.challenge)
    return found.assertion if "fired" in found.facts else None


async def _is_right(strong: Task | None, stage: Stage, made: Attempt) -> bool | None:
    """By all the tests that there are, whatever the auditor said."""
    if not made.program or made.outcome.details["tests"] != "passed":
        return False
    return (await stage.grade(strong, made.program)).passed if strong else True
