"""One-line Python functions in plain English, for pretrained models that are too small for MBPP.

A task applies one to three steps to its arguments. No two tasks compute the same function, so a held-out
task is a new one, though its words are those that training sees.
"""

import math
import random
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from counterplay.tasks.generators.basic_phrases import SINGLES, STEPS
from counterplay.tasks.record import Message, Task
from counterplay.tasks.suites import Script

SHARES = {2: 0.12, 3: 0.04}
"""By steps, the share of the possible tasks that is kept. All those of one step are."""

Results = dict[int, Any]
"""What a task's function returns, by the index of each input on which it is defined."""


class Phrase(NamedTuple):
    english: str
    python: str
    type: str


class Subject(NamedTuple):
    parameters: str
    phrase: Phrase
    inputs: Sequence[tuple[Any, ...]]
    """The arguments of each test."""


_PAIRS = [
    (1, 2),
    (7, 3),
    (0, 5),
    (-4, 6),
    (-3, -8),
    (12, 15),
    (5, 5),
    (9, -2),
    (10, 1),
    (11, 20),
    (13, 10),
    (8, 4),
    (3, 0),
]
_INTEGERS = [0, 1, 2, 3, 4, 5, 9, 10, 11, 15, 16, -1, -6, -13]
_TEXTS = [
    "Hello big World",
    "sea shore",
    "a",
    "see the Eagle and see the bee",
    "Apple pie",
    "stars",
    "one,  two, THREE!",
    "else",
    "level",
    "2024",
    " so there ",
    "Sam has 2 cats",
    "everybody lives in a very small house by the sea these days, Alessandra",
]
_LISTS = [
    [1, 2, 3, 4],
    [7, -2, 0, 9, 6],
    [-5, -8, -1],
    [12, 5, 5, -3, 8, 12, 11],
    [3],
    [10, -7, 4, -4, 15, 6],
    [14, 20, 13],
    [-6, 11, -6, -9],
    [2, 9, -3, 6, 1, -12, 7, 7, 8, -1, 4, 16],
]
_SUBJECTS = [
    Subject("n", Phrase("n", "n", "int"), list(zip(_INTEGERS))),
    Subject("a, b", Phrase("a and b", "", "pair"), _PAIRS),
    Subject("text", Phrase("the text", "text", "str"), list(zip(_TEXTS))),
    Subject("numbers", Phrase("the list", "numbers", "list"), list(zip(_LISTS))),
]


def basic_functions() -> list[Task]:
    tasks: list[Task] = []
    for subject in _SUBJECTS:
        taken = [{index: given[0] for index, given in enumerate(subject.inputs)}]  # to return the argument
        for phrase in _phrases(subject.phrase):
            results = _results(subject, phrase)
            if len(set(map(repr, results.values()))) > 1 and not any(_agree(results, each) for each in taken):
                taken.append(results)
                tasks.append(_task(str(len(tasks)), subject, phrase, results))
    return tasks


def _phrases(subject: Phrase) -> Iterator[Phrase]:
    """The simplest first, so that it is the one kept of several that mean the same."""
    yield from _after_one_step(subject)
    yield from (Phrase(english, python, "end") for english, python in SINGLES[subject.type])
    phrases = list(_after_one_step(subject))
    for share in SHARES.values():
        phrases = [longer for phrase in phrases for longer in _after_one_step(phrase)]
        yield from (phrase for phrase in phrases if random.Random(phrase.english).random() < share)


def _after_one_step(phrase: Phrase) -> Iterator[Phrase]:
    for english, python, result in STEPS.get(phrase.type, ()):
        yield Phrase(english.format(phrase.english), python.format(phrase.python), result)


def _results(subject: Subject, phrase: Phrase) -> Results:
    # The source is from our own tables, and never a model's.
    function = eval(f"lambda {subject.parameters}: {phrase.python}", {"math": math})
    results = {}
    for index, given in enumerate(subject.inputs):
        with suppress(ArithmeticError, IndexError, ValueError):  # no task says what the largest of nothing is
            results[index] = function(*given)
    return results


def _agree(one: Results, other: Results) -> bool:
    return all(one[index] == other[index] for index in one.keys() & other.keys())


def _task(id: str, subject: Subject, phrase: Phrase, results: Results) -> Task:
    signature, imports = f"solve({subject.parameters})", "import math\n" if "math." in phrase.python else ""
    calls = {index: f"solve({', '.join(map(repr, subject.inputs[index]))})" for index in results}
    return Task(
        id,
        "function",
        (Message("user", f"Write a Python function `{signature}` that returns {phrase.english}."),),
        source="basics",
        entry_point="solve",
        tests=Script("".join(f"assert {calls[index]} == {result!r}\n" for index, result in results.items())),
        reference=f"{imports}def {signature}:\n    return {phrase.python}\n",
    )
