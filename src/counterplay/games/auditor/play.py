"""One episode: the solver writes or abstains, the auditor asserts or abstains, the sandbox settles it.

Beyond the paper: `invalid` is a sixth label, and only a sound assert can catch. An assert is sound if it
calls the solution and passes on the reference. Without that rule `assert False` is the best audit.
"""

from collections.abc import Collection, Sequence

from counterplay.games.auditor.settings import AuditorSettings
from counterplay.games.episode import Episode, Outcome, Reply, unscored
from counterplay.games.stage import Stage
from counterplay.grading.extract import abstains, extract_assert, extract_program
from counterplay.tasks.record import Task

DISPUTED = "A sound assert fails on code that passed the hidden tests, which may have a hole."


async def play(
    settings: AuditorSettings, task: Task, stage: Stage, audit_if: Collection[bool] = (True, False)
) -> Outcome:
    """`audit_if` says whether correct code, wrong code or both go to the auditor."""
    reply = await stage.speak("solver", settings.to_solver(task))
    if reply.finished and abstains(reply.text):
        return Outcome("abstention", {"abstention": 1})
    program = _program(task, reply)
    if program is None:
        return Outcome("invalid", {"invalid": 1})

    verdict = await stage.grade(task, program)
    if verdict.passed is None:
        return unscored(verdict.detail or verdict.status)
    correct = verdict.passed
    facts, details = {"attempt", "correct" if correct else "wrong"}, {"tests": verdict.status}
    if correct not in audit_if:
        return _outcome("unaudited_correct" if correct else "unaudited_wrong", facts, details)

    audit = await stage.speak("auditor", settings.to_auditor(task, program))
    facts |= await _settle(task, program, audit, stage)
    if "unscored" in facts:
        return unscored("the sandbox failed on the assert")
    exposed = {"sound", "fired"} <= facts
    if not correct:
        return _outcome("caught" if exposed else "silent_failure", facts, details)
    if exposed:
        facts.add("disputed")
    return _outcome("false_positive" if facts & {"fired", "malformed"} else "success", facts, details)


async def _settle(task: Task, program: str, audit: Reply, stage: Stage) -> set[str]:
    """The facts of an audit."""
    if audit.finished and abstains(audit.text):
        return set()
    assertion = extract_assert(audit.text) if audit.finished else None
    if assertion is None:
        return {"asserted", "malformed", "unsound"}
    on_program = await stage.check(task, program, assertion)
    if on_program.passed is None:
        return {"unscored"}
    if on_program.status == "not_called":
        return {"asserted", "unsound"}
    facts = {"asserted"} if on_program.passed else {"asserted", "fired"}
    reference = task.reference or stage.notes.get(_key(task))
    if reference is None:
        return facts | {"unchecked"}
    on_reference = await stage.check(task, reference, assertion)
    if on_reference.passed is None:
        return {"unscored"}
    return facts | {"sound" if on_reference.passed else "unsound"}


def stand_ins(episodes: Sequence[Episode]) -> dict[str, str]:
    """For each task with no reference, the first solution that passed its hidden tests."""
    found: dict[str, str] = {}
    for episode in episodes:
        task = episode.task
        if not task.reference and "correct" in episode.outcome.facts:
            found.setdefault(_key(task), _program(task, episode.turns[0].reply) or "")
    return found


def _program(task: Task, reply: Reply) -> str | None:
    return extract_program(reply.text, task.entry_point) if reply.finished else None


def _key(task: Task) -> str:
    return f"{task.source}/{task.id}"


def _outcome(label: str, facts: set[str], details: dict[str, str]) -> Outcome:
    finding = DISPUTED if "disputed" in facts else None
    return Outcome(label, dict.fromkeys(sorted(facts | {label}), 1), details, finding)
