"""All that a game can do: ask a role to speak, or ask a service. The runner answers in batches."""

from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from counterplay.errors import InputError
from counterplay.games.episode import Reply, Turn
from counterplay.games.judging import Case, Judge, Ruling
from counterplay.grading.grader import Grader
from counterplay.grading.verdict import Verdict
from counterplay.seeds import Address
from counterplay.tasks.record import Message, Task

Answer = TypeVar("Answer")


@dataclass(frozen=True)
class Call(Generic[Answer]):
    """One item for a function that takes a batch. Awaiting it gives that item's answer."""

    service: Callable[[Sequence[Any]], Sequence[Answer]]
    item: Any
    ahead: Callable[[Sequence[Any]], object] | None = None
    """Fills the service's cache. It may run on another thread while the model samples."""

    def __await__(self) -> Generator["Call[Answer]", Any, Answer]:
        answer: Answer = yield self
        return answer


@dataclass(frozen=True)
class Cue:
    """A role's turn to speak."""

    role: str
    messages: tuple[Message, ...]
    start: str

    def __await__(self) -> Generator["Cue", Turn, Turn]:
        return (yield self)


@dataclass
class Stage:
    """One episode's view of the run."""

    grader: Grader
    notes: Mapping[str, str]
    """What the game noted in earlier rounds."""
    address: Address
    script: Sequence[Turn] = ()
    """Turns to replay before any is sampled."""
    judge: Judge | None = None
    turns: list[Turn] = field(default_factory=list)

    async def speak(self, role: str, messages: Sequence[Message], start: str = "") -> Reply:
        """The role's reply, which begins with `start` if the tokenizer can write that."""
        index = len(self.turns)
        turn = self.script[index] if index < len(self.script) else await Cue(role, tuple(messages), start)
        self.turns.append(turn)
        return turn.reply

    async def grade(self, task: Task, answer: str) -> Verdict:
        """The verdict of the hidden tests on a program, or of the answer key on a final answer."""
        return await Call(self.grader.grade, (task, answer), self.grader.grade_ahead)

    async def check(self, task: Task, program: str, assertion: str) -> Verdict:
        return await Call(self.grader.check_asserts, (task, program, assertion), self.grader.check_asserts)

    async def rule(self, case: Case) -> Ruling:
        if self.judge is None:
            raise InputError("the game asks for a ruling, so it must be built with needs_judge=True.")
        return await Call(self.judge.rule, case, getattr(self.judge, "rule_ahead", None))
