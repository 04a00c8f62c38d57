"""All that a game can do. Each method hands a request to the scheduler, which answers many at once."""

import ast
import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from counterplay.core import domain
from counterplay.core.episode import Reply, Turn
from counterplay.core.fields import Fields
from counterplay.core.judging import Case, Judge, Ruling
from counterplay.errors import InputError
from counterplay.grading.grader import Grader
from counterplay.grading.verdict import PytestRun, Verdict, WorkspaceVerdict
from counterplay.seeds import Address, generator
from counterplay.tasks.record import Message, Task
from counterplay.tasks.suites import Stdio
from counterplay.tasks.workspace import Changes

Answer = TypeVar("Answer")
Messages = tuple[Message, ...]
_SCRIPT = Task("script", "program", (), tests=Stdio(()))


class Speech(NamedTuple):
    """A request for a turn."""

    turn: int
    role: str
    messages: Messages
    start: str


class Call(NamedTuple):
    """One item for a function that takes a batch."""

    service: Callable[[Sequence[Any]], Sequence[Any]]
    item: Any
    overlaps: bool = False
    """Whether it may be served on another thread, in any batch, while the model samples."""


class Model(Protocol):
    """What is asked of the model outside the turns. Each method takes a batch."""

    def chances(self, asked: Sequence[tuple[str, Messages, tuple[str, ...]]]) -> list[dict[str, float]]: ...

    def appraisals(self, asked: Sequence[tuple[str, Messages]]) -> list[float]: ...

    def consultations(
        self, asked: Sequence[tuple[int | str, str, Messages, int, str]]
    ) -> list[list[Reply]]: ...


@dataclass
class Stage:
    """All that a game can do in one episode. The trainer makes it, and hands it to `play`."""

    grader: Grader
    judge: Judge | None
    model: Model
    notes: Mapping[str, str]
    """What the game noted in earlier rounds."""
    fields: Fields
    address: Address
    """Of the episode's own random draws, which a whole group shares."""
    send: Callable[[Speech | Call], asyncio.Future[Any]]
    recalled: Mapping[int, tuple[Any, Any]]
    """The journal of the episode that this one replays."""
    journal: dict[int, tuple[Any, Any]] = field(default_factory=dict)
    """Each call by its number: what was asked, and the answer."""
    spoken: list[Turn | None] = field(default_factory=list)

    @property
    def turns(self) -> list[Turn]:
        """The turns that have ended, in the order in which they were asked for."""
        return [turn for turn in self.spoken if turn]

    @cached_property
    def random(self) -> np.random.Generator:
        """A seeded generator, so that a replay draws the same, and so do all the episodes of a group."""
        return generator(*self.address, "game")

    async def speak(self, role: str, messages: Sequence[Message], start: str = "") -> Reply:
        """The role's reply. With `start`, it begins with that if the tokenizer can write it, and does not
        reason in private."""
        speech = Speech(len(self.spoken), role, self.fields.reveal(role, messages), start)
        self.spoken.append(None)
        turn: Turn = await self.send(speech)
        self.spoken[speech.turn] = turn
        return turn.reply

    async def grade(self, task: Task, answer: str) -> Verdict:
        """The verdict of the hidden tests on a program, or of the answer key on a final answer."""
        item = self.fields.restore(task), answer
        return await self.call(self.grader.grade, item, overlaps=not self.grader.is_custom)

    async def check(self, task: Task, program: str, assertion: str) -> Verdict:
        """The verdict of one assert on a program."""
        return await self.call(self.grader.check_asserts, (task, program, assertion), overlaps=True)

    async def output(self, task: Task, program: str, call: str) -> Verdict:
        """If it passed, its detail is what the program returns for a call such as `f(1)`, as a literal."""
        return await self.call(self.grader.outputs, (task, program, call), overlaps=True)

    async def run(self, program: str, stdin: str = "") -> Verdict:
        """Run a program in the sandbox. If it ended well, the detail is what it printed, up to 2,000
        characters and with its spacing evened out."""
        verdict = await self.output(_SCRIPT, program, f"run({stdin!r})")
        return replace(verdict, detail=ast.literal_eval(verdict.detail)) if verdict.passed else verdict

    async def allows(self, task: Task, assertion: str, program: str | None = None) -> bool:
        """Whether an assert keeps to inputs that the task allows, on its reference and on `program`."""
        return await domain.allows(task, assertion, program, self.grader, self.call)

    async def run_tests(self, task: Task, changes: Changes) -> PytestRun:
        """pytest's own word on a workspace with these changes, even if they tamper with its tests. `changes`
        maps paths to their new text, or to None."""
        return await self.call(self.grader.run_tests, (task, dict(changes)), overlaps=True)

    async def grade_files(self, task: Task, changes: Changes) -> WorkspaceVerdict:
        """The verdict of the task's own tests, visible and hidden, and the cheats that were seen."""
        item = task, dict(changes)
        return await self.call(self.grader.grade_files, item, overlaps=not self.grader.is_custom)

    async def check_test(self, task: Task, changes: Changes, test: str) -> Verdict:
        """The verdict of one further test file, which no change to tests or their configuration reaches."""
        return await self.call(self.grader.check_tests, (task, dict(changes), test), overlaps=True)

    async def rule(self, case: Case) -> Ruling:
        """The judge's ruling. The game must be built with `needs_judge=True`."""
        if self.judge is None:
            raise InputError("the game asks for a ruling, so it must be built with needs_judge=True.")
        return await self.call(self.judge.rule, self.fields.reveal_case(case))

    async def appraise(self, role: str, messages: Sequence[Message]) -> float:
        """What the role's head expects to gain by submitting the reply in a `Decision`'s messages."""
        return await self.call(self.model.appraisals, (role, self.fields.reveal(role, messages)))

    async def choose(
        self, role: str, messages: Sequence[Message], answers: Sequence[str]
    ) -> dict[str, float]:
        """The chance of each of these answers, if the untrained model is asked in the role's place."""
        return await self.call(self.model.chances, (role, self.fields.reveal(role, messages), tuple(answers)))

    async def consult(
        self, role: str, messages: Sequence[Message], count: int, start: str = ""
    ) -> list[Reply]:
        """The untrained model's replies in the role's place. They are no turns, and never change in a run."""
        asked = self.address[0], role, self.fields.reveal(role, messages), count, start
        return await self.call(self.model.consultations, asked)

    async def once(self, function: Callable[..., Answer], *arguments: Any) -> Answer:
        """Call a function that has side effects. A replay gets the same result, and does not call it. The
        arguments must compare with `==`."""
        answer: Answer = await self._journaled(("once", arguments), Call(_each_call, (function, arguments)))
        return answer

    def call(
        self, service: Callable[[Sequence[Any]], Sequence[Answer]], item: Any, overlaps: bool = False
    ) -> Awaitable[Answer]:
        return self._journaled((service.__name__, item), Call(service, item, overlaps))

    async def _journaled(self, asked: Any, call: Call) -> Any:
        number = len(self.journal)
        self.journal[number] = None, None
        before, answer = self.recalled.get(number, (None, None))
        # A known answer takes its turn too, so that concurrent parts of a game go on in the same order.
        answer = await self.send(Call(list, answer) if before == asked else call)
        self.journal[number] = asked, answer
        return answer


def _each_call(calls: Sequence[tuple[Callable[..., Any], tuple[Any, ...]]]) -> list[Any]:
    return [function(*arguments) for function, arguments in calls]
