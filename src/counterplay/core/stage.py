"""All that a game can do: ask a role to speak, or ask a service. The runner answers in batches."""

from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, Protocol, TypeVar

from counterplay.core.episode import Reply, Turn
from counterplay.core.judging import Case, Judge, Ruling
from counterplay.errors import InputError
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


@dataclass(frozen=True)
class Several(Generic[Answer]):
    """A service whose items are lists of another's, so that one episode can ask many things at once."""

    service: Callable[[Sequence[Any]], Sequence[Answer]]

    def __call__(self, lists: Sequence[Sequence[Any]]) -> list[list[Answer]]:
        answers = iter(self.service([item for items in lists for item in items]))
        return [[next(answers) for _ in items] for items in lists]


Question = tuple[tuple[Message, ...], tuple[str, ...]]
"""A prompt, and the answers that may be given."""
Consultation = tuple[int | str, tuple[Message, ...], int, int, str]
"""The run's seed, a prompt, the number of replies, their token limit and their start."""


class Panel(Protocol):
    """What a model is asked outside the turns."""

    def chances(self, questions: Sequence[Question]) -> list[dict[str, float]]: ...

    def appraisals(self, asked: Sequence[tuple[str, tuple[Message, ...]]]) -> list[float]: ...

    def consultations(self, asked: Sequence[Consultation]) -> list[list[Reply]]: ...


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
    panel: Panel | None = None
    turns: list[Turn] = field(default_factory=list)

    async def speak(self, role: str, messages: Sequence[Message], start: str = "") -> Reply:
        """The role's reply, which begins with `start` if the tokenizer can write that."""
        index = len(self.turns)
        turn = self.script[index] if index < len(self.script) else await Cue(role, tuple(messages), start)
        self.turns.append(turn)
        return turn.reply

    async def appraise(self, role: str, messages: Sequence[Message]) -> float:
        """What the role's head expects to gain by submitting the reply in a `Decision`'s messages."""
        assert self.panel
        return await Call(self.panel.appraisals, (role, tuple(messages)))

    async def choose(self, messages: Sequence[Message], answers: Sequence[str]) -> dict[str, float]:
        """The base model's chance of each answer, given that it is one of these."""
        assert self.panel
        return await Call(self.panel.chances, (tuple(messages), tuple(answers)))

    async def consult(
        self, messages: Sequence[Message], count: int, max_tokens: int, start: str = ""
    ) -> list[Reply]:
        """Replies of the base model, which are the same throughout a run. They are no turns."""
        assert self.panel
        return await Call(
            self.panel.consultations, (self.address[0], tuple(messages), count, max_tokens, start)
        )

    async def grade(self, task: Task, answer: str) -> Verdict:
        """The verdict of the hidden tests on a program, or of the answer key on a final answer."""
        return await Call(self.grader.grade, (task, answer), self.grader.grade_ahead)

    async def check(self, task: Task, program: str, assertion: str) -> Verdict:
        return await Call(self.grader.check_asserts, (task, program, assertion), self.grader.check_asserts)

    async def rule(self, case: Case) -> Ruling:
        if self.judge is None:
            raise InputError("the game asks for a ruling, so it must be built with needs_judge=True.")
        return await Call(self.judge.rule, case, getattr(self.judge, "rule_ahead", None))
