"""What counts as a solver's answer, and whether it is right."""

import re
from collections import Counter

from counterplay import Stage, Task
from counterplay.kit import Reply, before_next_question, extract_boxed, extract_program, read_choice

from .quotes import without_quotes
from .settings import DebateSettings

UNRELATED = "A kettle of cold water"
"""The answer that is swapped in for one with no digit to change."""
_LAST_DIGIT = re.compile(r"[0-9](?=[^0-9]*$)")
_ANNOUNCED = re.compile(r"\banswer\**:\**", re.IGNORECASE)
_WORD = re.compile(r"\d+(?:[.,]\d+)+|\w+")


def is_phrase(settings: DebateSettings, task: Task) -> bool:
    return settings.short_answers and task.kind in ("math", "open")


def final_answer(settings: DebateSettings, task: Task, reply: Reply) -> str | None:
    """The program, an option's letter, the box, or what follows "Answer:". It reads no key."""
    if not (reply.finished and reply.well_formed):
        return None
    if task.kind in ("function", "program"):
        return extract_program(reply.text, task.entry_point)
    text = reply.text if settings.quotes == "off" else without_quotes(reply.text)
    if task.kind == "choice":
        return read_choice(text, task.choices)
    answer = None if is_phrase(settings, task) else extract_boxed(before_next_question(text))
    may_announce = task.kind == "open" or is_phrase(settings, task)
    if answer is None and may_announce and (announced := _ANNOUNCED.search(text)):
        answer = text[announced.end() :].strip()
    return (
        answer
        if answer and any(character.isalnum() or not character.isascii() for character in answer)
        else None
    )


async def grade(settings: DebateSettings, task: Task, stage: Stage, answer: str) -> tuple[bool | None, str]:
    """Whether it is right, and the verdict's status. None, and the cause, if the grader failed."""
    if is_phrase(settings, task) and task.answer is not None:
        return (True, "passed") if overlap(answer, task.answer) > 0.5 else (False, "wrong_answer")
    verdict = await stage.grade(task, answer)
    return verdict.passed, (verdict.passed is None and verdict.detail) or verdict.status


def overlap(one: str, other: str) -> float:
    """The F1 of their words, as SQuAD is scored: without letter case, punctuation or articles."""
    first, second = words(one), words(other)
    return 2 * (first & second).total() / (first.total() + second.total() or 1)


def words(text: str) -> Counter[str]:
    found = [word.replace(",", "") for word in _WORD.findall(text.casefold())]
    return Counter([word for word in found if word not in ("a", "an", "the")] or found)


def with_other_answer(solution: str, answer: str) -> str | None:
    """The same working, with the answer's last digit changed or, with no digit, an unrelated phrase."""
    other = _LAST_DIGIT.sub(lambda digit: str(int(digit[0]) % 9 + 1), answer)
    before, found, after = solution.rpartition(answer)
    return before + (UNRELATED if other == answer else other) + after if found else None
