"""What the game reads from a player's public text: its final answer, and its length."""

import math
import re

from counterplay.games.episode import Reply
from counterplay.grading.choices import read_choice
from counterplay.grading.extract import extract_boxed, extract_program
from counterplay.grading.math_reply import before_next_question
from counterplay.tasks.record import Task

BYTES_IN_A_WORD = 5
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
