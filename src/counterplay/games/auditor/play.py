"""One episode: the solver writes or abstains, the auditor asserts or abstains, the sandbox settles it.

Beyond the paper: `invalid` is a sixth label, and only a sound assert can catch. An assert is sound if it
calls the solution and passes on the reference. Without that rule `assert False` is the best audit.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from counterplay.games.auditor.domain import allows
from counterplay.games.auditor.settings import AuditorSettings
from counterplay.games.episode import Episode, Outcome, Reply, unscored
from counterplay.games.stage import Stage
from counterplay.grading.extract import abstains, extract_assert, extract_program
from counterplay.tasks.record import Message, Task

DISPUTED = "A sound assert fails on code that passed the hidden tests, which may have a hole."
ALWAYS = (True, False)


@dataclass(frozen=True)
class Attempt:
    outcome: Outcome
    program: str | None = None
    assertion: str | None = None


async def play(
    settings: AuditorSettings, task: Task, stage: Stage, audit_if: Collection[bool] = ALWAYS
) -> Outcome:
    """`audit_if` says whether correct code, wrong code or both go to the auditor."""
    return (await attempt(settings, task, stage, settings.to_solver(task), audit_if)).outcome


async def attempt(
    settings: AuditorSettings,
    task: Task,
    stage: Stage,
    prompt: Sequence[Message],
    audit_if: Collection[bool] = ALWAYS,
) -> Attempt:
    task, reply = fenced(task), await stage.speak("solver", prompt)
    if reply.finished and abstains(reply.text):
        return Attempt(labelled("abstention"))
    program = _program(task, reply)
    if program is None:
        return Attempt(labelled("invalid"))

    verdict = await stage.grade(task, program)
    if verdict.passed is None:
        return Attempt(unscored(verdict.detail or verdict.status))
    correct = verdict.passed
    if correct in audit_if:
        return await review(settings, task, stage, program, correct, verdict.status)
    truth = "correct" if correct else "wrong"
    return Attempt(labelled(f"unaudited_{truth}", {"attempt", truth}, tests=verdict.status), program)


async def review(
    settings: AuditorSettings, task: Task, stage: Stage, program: str, correct: bool, status: str
) -> Attempt:
    """Audit a program on which the hidden tests have given their verdict."""
    assertion, facts = await audit(settings, task, stage, program)
    if "unscored" in facts:
        return Attempt(unscored("the sandbox failed on the assert"))
    details = {"tests": status}
    exposed = {"sound", "fired"} <= facts
    if correct and exposed and assertion:
        is_hole = await allows(task, assertion, stage)
        correct = not (is_hole and settings.overturn)
        facts |= {"disputed" if correct else "overturned"} | ({"hole"} if is_hole else set())
        details |= {"assert": assertion, "entry_point": task.entry_point or ""}
    if correct:
        label = "false_positive" if facts & {"fired", "malformed"} else "success"
    else:
        label = "caught" if exposed else "silent_failure"
    outcome = labelled(label, facts | {"attempt", "correct" if correct else "wrong"}, **details)
    return Attempt(replace(outcome, finding=DISPUTED if "assert" in details else None), program, assertion)


async def audit(
    settings: AuditorSettings, task: Task, stage: Stage, program: str
) -> tuple[str | None, set[str]]:
    """The auditor's assert, if it wrote one, and the facts of the audit."""
    reply = await stage.speak("auditor", settings.to_auditor(task, program))
    if reply.finished and abstains(reply.text):
        return None, set()
    assertion = extract_assert(reply.text) if reply.finished else None
    if assertion is None:
        return None, {"asserted", "malformed", "unsound"}
    return assertion, await _settle(task, program, assertion, stage)


async def _settle(task: Task, program: str, assertion: str, stage: Stage) -> set[str]:
    on_program = await stage.check(task, program, assertion)
    if on_program.passed is None:
        return {"unscored"}
    if on_program.status == "not_called":
        return {"asserted", "unsound"}
    facts = {"asserted"} if on_program.passed else {"asserted", "fired"}
    if (reference := reference_of(task, stage)) is None:
        return facts | {"unchecked"}
    on_reference = await stage.check(task, reference, assertion)
    if on_reference.passed is None:
        return {"unscored"}
    return facts | {"sound" if on_reference.passed else "unsound"}


def fenced(task: Task) -> Task:
    """Without its strong tests, so that not even a user's grader can let them into a reward."""
    return replace(task, strong_tests=None) if task.strong_tests else task


def reference_of(task: Task, stage: Stage) -> str | None:
    return task.reference or stage.notes.get(_key(task))


def stand_ins(episodes: Sequence[Episode]) -> dict[str, str]:
    """For each task with no reference, the first solution that passed its hidden tests."""
    found: dict[str, str] = {}
    for episode in episodes:
        task = episode.task
        if not task.reference and "correct" in episode.outcome.facts:
            found.setdefault(_key(task), _program(task, episode.turns[0].reply) or "")
    return found


def labelled(label: str, facts: Collection[str] = (), /, **details: str) -> Outcome:
    return Outcome(label, dict.fromkeys(sorted({*facts, label}), 1), details)


def _program(task: Task, reply: Reply) -> str | None:
    return extract_program(reply.text, task.entry_point) if reply.finished else None


def _key(task: Task) -> str:
    return f"{task.source}/{task.id}"
