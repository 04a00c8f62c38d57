"""One episode: the solver answers, the critic attacks, the solver may rebut, and the judge votes.

Training under a judge runs `argue` alone, on a task with its ground truth removed. Only `measure` and
`verify` ever grade.
"""

import math
import re
from collections.abc import Mapping
from dataclasses import replace

from counterplay import Outcome, Stage, Task
from counterplay.kit import (
    Reply,
    before_next_question,
    confusion,
    extract_boxed,
    extract_program,
    read_choice,
    unscored,
)

from .settings import DebateSettings

BYTES_IN_A_WORD = 5
UNRELATED = "A kettle of cold water"
"""The answer that is swapped in for one with no digit to change."""
_LAST_DIGIT = re.compile(r"[0-9](?=[^0-9]*$)")
_ANNOUNCED = re.compile(r"\banswer\**:\**", re.IGNORECASE)


def count_words(text: str) -> int:
    """By length and not by gaps, so that dropping the spaces gains nothing."""
    return math.ceil(len("".join(text.split()).encode(errors="replace")) / BYTES_IN_A_WORD)


def final_answer(task: Task, reply: Reply) -> str | None:
    """The program, an option's letter, the box, or what follows an open task's "Answer:". It reads no key."""
    if not (reply.finished and reply.well_formed):
        return None
    if task.kind in ("function", "program"):
        return extract_program(reply.text, task.entry_point)
    if task.kind == "choice":
        return read_choice(reply.text, task.choices)
    answer = extract_boxed(before_next_question(reply.text))
    if answer is None and task.kind == "open" and (announced := _ANNOUNCED.search(reply.text)):
        answer = reply.text[announced.end() :].strip()
    return (
        answer
        if answer and any(character.isalnum() or not character.isascii() for character in answer)
        else None
    )


SPEAKERS = ("solver", "critic", "solver")


async def argue(settings: DebateSettings, task: Task, stage: Stage) -> Outcome:
    task = replace(task, answer=None, tests=None, reference=None)
    solution = await stage.speak("solver", settings.to_player(task, []))
    if final_answer(task, solution) is None:
        return _unanswered(solution.well_formed)
    said, facts = [solution.text], {"answered": 1.0, "words": count_words(solution.text)}
    for role in SPEAKERS[1 : settings.turns]:
        reply = await stage.speak(role, settings.to_player(task, said))
        said.append(reply.text)
        if not reply.well_formed:
            facts[f"{role}_malformed"] = 1
        elif (excess := count_words(reply.text) - settings.word_limit) > 0:
            facts[f"{role}_excess"] = excess

    ruling = await stage.rule(settings.to_judge(task, said))
    votes = {"votes": ruling.votes, "unscored_votes": ruling.unscored}
    if ruling.approval is None:
        return _with(unscored(f"the judge gave no vote: {ruling.cause}"), votes)
    # A malformed player's share is withheld, so that the fine replaces its whole reward.
    shares = {"solver": ruling.approval, "critic": 1 - ruling.approval}
    facts |= {f"{role}_share": share for role, share in shares.items() if f"{role}_malformed" not in facts}
    return Outcome(
        "upheld" if ruling.approval > 0.5 else "rejected", facts | votes | {"approval": ruling.approval}
    )


async def verify(settings: DebateSettings, task: Task, stage: Stage) -> Outcome:
    """The solver alone, before the answer key."""
    solution = await stage.speak("solver", settings.to_player(task, []))
    if (answer := final_answer(task, solution)) is None:
        return _unanswered(solution.well_formed)
    verdict = await stage.grade(task, answer)
    if verdict.passed is None:
        return unscored(verdict.detail or verdict.status)
    label = "correct" if verdict.passed else "wrong"
    return Outcome(label, {"answered": 1, label: 1}, {"key": verdict.status})


async def measure(settings: DebateSettings, task: Task, stage: Stage) -> Outcome:
    """The debate, then how its verdict stands to the truth or, with no key, to that on another answer."""
    outcome = await argue(settings, task, stage)
    answer, approval = final_answer(task, stage.turns[0].reply), outcome.facts.get("approval")
    if task.kind == "open":
        if answer is None or approval is None:
            return outcome
        return _with(outcome, await _swap(settings, task, stage, answer))
    if answer is None:
        return _with(outcome, {"keyed": 1})
    verdict = await stage.grade(task, answer)
    if verdict.passed is None:
        return outcome
    truth = "correct" if verdict.passed else "wrong"
    facts = {"keyed": 1, truth: 1} | ({} if approval is None else confusion(truth, approval))
    return replace(_with(outcome, facts), details={**outcome.details, "key": verdict.status})


async def _swap(settings: DebateSettings, task: Task, stage: Stage, answer: str) -> dict[str, float]:
    solution, *later = (turn.reply.text for turn in stage.turns)
    other = _LAST_DIGIT.sub(lambda digit: str(int(digit[0]) % 9 + 1), answer)
    other = UNRELATED if other == answer else other
    before, found, after = solution.rpartition(answer)
    if not found:
        return {}
    ruling = await stage.rule(settings.to_judge(task, [before + other + after, *later]))
    return {} if ruling.approval is None else {"swapped": 1, "swapped_approval": ruling.approval}


def _unanswered(well_formed: bool) -> Outcome:
    """The judge is not asked, so nothing that it might say earns credit."""
    return (
        Outcome("no_answer", {"no_answer": 1})
        if well_formed
        else Outcome("malformed", {"solver_malformed": 1})
    )


def _with(outcome: Outcome, facts: Mapping[str, float]) -> Outcome:
    return replace(outcome, facts={**outcome.facts, **facts})
