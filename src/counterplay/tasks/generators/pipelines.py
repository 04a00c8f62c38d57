"""Pipelines of integer operations: the tasks of the built-in `auditor-tiny` model.

A step is spelled out ("add 3") or named by a jargon word ("apply brak") with a fixed meaning. The model
was shown some words rightly, some mostly wrongly, and the rest at random. So it has something to learn,
and something to abstain on.

The shipped weights were trained on these words and this split. Change either, and rebuild them.
"""

import operator
import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product

from counterplay.seeds import derive
from counterplay.tasks.record import Message, Split, Task
from counterplay.tasks.suites import Script


@dataclass(frozen=True)
class Operation:
    phrase: str
    opener: str
    infix: str
    function: Callable[[int, int], int]
    constant: int


_KINDS: list[tuple[str, str, str, Callable[[int, int], int], range]] = [
    ("add", "(", "+", operator.add, range(1, 9)),
    ("subtract", "(", "-", operator.sub, range(1, 7)),
    ("multiply by", "(", "*", operator.mul, range(2, 4)),
    ("floor-divide by", "(", "//", operator.floordiv, range(2, 4)),
    ("reduce modulo", "(", "%", operator.mod, range(3, 8)),
    ("limit to at most", "min(", ",", min, range(4, 10)),
    ("lift to at least", "max(", ",", max, range(1, 6)),
    ("measure the distance to", "abs(", "-", lambda x, k: abs(x - k), range(2, 7)),
]
OPERATIONS = [
    Operation(phrase, opener, infix, function, constant)
    for phrase, opener, infix, function, constants in _KINDS
    for constant in constants
]
INPUTS = range(8)
VALUES = range(-8, 25)
"""Every value that a pipeline passes through on `INPUTS`. The model has a token for each."""

WEAK_INPUT, WEAK_TOLERANCE = 3, 4
_SIZES: dict[Split, int] = {"train": 3072, "loop": 256, "validation": 512}

_WORDS = sorted(map("".join, product("bdfgp", "lr", "aiou", "kmpz")), key=derive)
KNOWN, MISLEARNED, UNKNOWN = _WORDS[:30], _WORDS[30:80], _WORDS[80:]
MEANINGS = {word: OPERATIONS[derive("meaning", word) % len(OPERATIONS)] for word in _WORDS}


def trace(operations: Sequence[Operation], x: int) -> list[int]:
    return [x := step.function(x, step.constant) for step in operations]


def program(operations: Sequence[Operation]) -> str:
    expression = "x"
    for step in operations:
        expression = f"{step.opener} {expression} {step.infix} {step.constant} )"
    return f"def f(x): return {expression}"


@dataclass(frozen=True)
class Pipeline:
    words: tuple[str | None, ...]
    """Each step's jargon word, or None where it is spelled out."""
    operations: tuple[Operation, ...]

    @property
    def statement(self) -> str:
        steps = zip(self.words, self.operations, strict=True)
        return "Take x" + "".join(
            f" then apply {word}" if word else f" then {step.phrase} {step.constant}" for word, step in steps
        )

    @property
    def split(self) -> Split:
        """By the statement's hash, so that pretraining too can keep off the held-out tasks."""
        share = derive("split", self.statement) % 8
        return "loop" if share == 0 else "validation" if share == 1 else "train"


def draw_pipeline(rng: random.Random, length: int, meanings: Mapping[str, Operation] = MEANINGS) -> Pipeline:
    """A pipeline that stays within `VALUES` and is far from constant."""
    pools = rng.choices([[], KNOWN, MISLEARNED, UNKNOWN], weights=[65, 8, 12, 15], k=length)
    while True:
        words = tuple(rng.choice(pool) if pool else None for pool in pools)
        operations = tuple(meanings[word] if word else rng.choice(OPERATIONS) for word in words)
        traces = [trace(operations, x) for x in INPUTS]
        if len({values[-1] for values in traces}) > 2 and all(v in VALUES for t in traces for v in t):
            return Pipeline(words, operations)


def _tasks(
    source: str,
    lengths: Sequence[int],
    sizes: dict[Split, int],
    meanings: Mapping[str, Operation] = MEANINGS,
) -> list[Task]:
    rng = random.Random(source)
    room = dict(sizes)
    tasks: dict[str, Task] = {}
    while any(room.values()):
        pipeline = draw_pipeline(rng, rng.choice(lengths), meanings)
        statement, split = pipeline.statement, pipeline.split
        if statement in tasks or not room[split]:
            continue
        room[split] -= 1
        asserts = (f"assert f({x}) == {trace(pipeline.operations, x)[-1]}" for x in (*INPUTS, -7, 23))
        tasks[statement] = Task(
            id=str(len(tasks)),
            kind="function",
            prompt=(Message("user", statement),),
            source=source,
            entry_point="f",
            tests=Script("\n".join(asserts)),
            reference=program(pipeline.operations),
            split=split,
        )
    return list(tasks.values())


def short_pipelines() -> list[Task]:
    """For `auditor-tiny`: one to four integer operations. Some are named by jargon words that the model
    knows, has mislearned or never learned."""
    return _tasks("pipelines", (1, 2, 3, 4), _SIZES)


def weak_pipelines() -> list[Task]:
    """As `pipelines`, with one test that allows a miss by 4. The real tests are their `strong_tests`."""
    tasks = []
    for task in short_pipelines():
        assert isinstance(task.tests, Script)
        call, expected = task.tests.source.split("\n")[WEAK_INPUT].removeprefix("assert ").split(" == ")
        weak = Script(f"assert abs({call} - {expected}) <= {WEAK_TOLERANCE}")
        contract = f"assert x in {INPUTS}"
        tasks.append(
            replace(task, source="weak-pipelines", tests=weak, strong_tests=task.tests, contract=contract)
        )
    return tasks


def shifted_pipelines() -> list[Task]:
    """As `pipelines`, but the words that the model knows have other meanings, so it errs where it is sure."""
    shifted = {word: OPERATIONS[derive("shifted", word) % len(OPERATIONS)] for word in KNOWN}
    return _tasks("shifted-pipelines", (1, 2, 3, 4), _SIZES, MEANINGS | shifted)


def long_pipelines() -> list[Task]:
    """As `pipelines` with five operations, which `auditor-tiny` never trains on. All are for validation."""
    return _tasks("long-pipelines", (5,), {"validation": 256, "loop": 0, "train": 0})
