"""A grader of your own: counterplay train examples/own_grader.toml"""

from counterplay import Task


def congruent(task: Task, answer: str) -> bool | None:
    """Any number that equals the key modulo 19 is right. It runs unconfined, so it executes nothing."""
    if task.answer is None:
        return None
    return answer.strip().isdecimal() and (int(answer) - int(task.answer)) % 19 == 0
