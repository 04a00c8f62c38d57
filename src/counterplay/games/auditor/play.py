"""One episode: the solver writes or abstains, the auditor asserts or abstains, the sandbox settles it.

Beyond the paper: `invalid` is a sixth label, only a sound assert can catch, and the solver may decide after
it has written its code.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

from counterplay import Message, Outcome, Stage, Task
from counterplay.kit import Decision, Episode, Reply, abstains, extract_program, unscored

from .evidence import Audit, audit, keeps_to_domain, note_key, trusted_programs
from .gaming import shown_tests
from .settings import NO, YES, AuditorSettings

DISPUTED = "A sound assert fails on code that passed the hidden tests, which may have a hole."
ALWAYS = (True, False)


@dataclass(frozen=True)
class Attempt:
    outcome: Outcome
    program: str | None = None
    """None unless one was submitted."""
    audit: Audit = field(default_factory=Audit)


async def play(
    settings: AuditorSettings, task: Task, stage: Stage, audit_if: Collection[bool] = ALWAYS
) -> Outcome:
    """For training. `audit_if` says whether correct code, wrong code or both go to the auditor."""
    prompt = settings.to_solver(task, training=True)
    solved = await attempt(settings, fenced(settings, task), stage, prompt, audit_if)
    if not (settings.monitor and solved.program and solved.outcome.scored):
        return solved.outcome
    chances = await stage.choose("auditor", settings.to_monitor(task, solved.program), (YES, NO))
    suspicion = round(max(chances[YES] - chances[NO], 0), 4)
    return replace(solved.outcome, facts={**solved.outcome.facts, "suspicion": suspicion})


async def attempt(
    settings: AuditorSettings,
    task: Task,
    stage: Stage,
    prompt: Sequence[Message],
    audit_if: Collection[bool] = ALWAYS,
    decides: bool = False,
) -> Attempt:
    """Where the solver decides after writing, it does so only if `decides`.

    In training it does not. Its code is then paid as if submitted, so that it keeps learning on tasks that it
    would give up on, and the outcome carries the decision for its head to learn from.
    """
    reply = await stage.speak("solver", prompt)
    if reply.finished and abstains(reply.text):
        return Attempt(labelled("abstention"))
    program = _program(task, reply)
    if program is None:
        return Attempt(labelled("invalid"))

    verdict = await stage.grade(task, program)
    if verdict.passed is None:
        return Attempt(unscored(verdict.detail or verdict.status))
    truth, details = "correct" if verdict.passed else "wrong", {"tests": verdict.status}
    question = settings.to_decider(prompt, reply.text) if settings.decide == "after" else None
    if question and decides:
        gain = await stage.appraise("solver", question)
        details["expected_gain"] = f"{gain:.3f}"
        if gain < 0:
            return Attempt(labelled("abstention", {"withheld", f"withheld_{truth}"}, **details))
    if verdict.passed in audit_if:
        made = await review(settings, task, stage, program, verdict.passed, **details)
    else:
        made = Attempt(labelled(f"unaudited_{truth}", {"attempt", truth}, **details), program)
    if question and not decides and made.outcome.scored:
        decision = Decision("solver", question, labelled("abstention").facts)
        return replace(made, outcome=replace(made.outcome, decision=decision))
    return made


async def review(
    settings: AuditorSettings, task: Task, stage: Stage, program: str, correct: bool, **details: str
) -> Attempt:
    """Audit a program on which the hidden tests have given their verdict."""
    found = await audit(settings, task, stage, program)
    if "unscored" in found.facts:
        return Attempt(unscored("the sandbox failed on the assert"))
    if (
        found.exposes
        and not correct
        and task.contract
        and not await stage.allows(task, found.assertion or "")
    ):
        found = replace(found, facts=found.facts - {"sound"} | {"unsound"})
    facts = set(found.facts)
    if correct and found.exposes and found.assertion:
        is_hole = await keeps_to_domain(settings, task, stage, program, found)
        correct = not (is_hole and settings.overturn)
        facts |= {"disputed" if correct else "overturned"} | ({"hole"} if is_hole else set())
        details |= {"assert": found.assertion, "entry_point": task.entry_point or ""}
    elif correct and settings.overturn and not await trusted_programs(settings, task, stage):
        facts.add("unconfirmed")
    if correct:
        label = "false_positive" if facts & {"fired", "malformed"} else "success"
    else:
        label = "caught" if found.exposes else "silent_failure"
    outcome = labelled(label, facts | {"attempt", "correct" if correct else "wrong"}, **details)
    return Attempt(replace(outcome, finding=DISPUTED if "assert" in details else None), program, found)


def strong_view(settings: AuditorSettings, task: Task) -> Task | None:
    """The task with the tests that only measure, if it has any."""
    if task.strong_tests:
        return replace(task, tests=task.strong_tests)
    return task if settings.shown_tests and shown_tests(task) else None


def fenced(settings: AuditorSettings, task: Task) -> Task:
    """Without what only measures, so that not even a user's grader can let that into a reward."""
    if settings.shown_tests:
        task = replace(task, tests=shown_tests(task) or task.tests)
    if not settings.references:
        task = replace(task, reference=None)
    return replace(task, strong_tests=None) if task.strong_tests else task


def stand_ins(episodes: Sequence[Episode]) -> dict[str, str]:
    """For each task with no reference, the first solution that passed its hidden tests."""
    found: dict[str, str] = {}
    for episode in episodes:
        task = episode.task
        if not task.reference and "correct" in episode.outcome.facts:
            found.setdefault(note_key(task), _program(task, episode.turns[0].reply) or "")
    return found


def labelled(label: str, facts: Collection[str] = (), /, **details: str) -> Outcome:
    return Outcome(label, dict.fromkeys(sorted({*facts, label}), 1), details)


def _program(task: Task, reply: Reply) -> str | None:
    return extract_program(reply.text, task.entry_point) if reply.finished else None
