"""What a scheduler needs of a model. Tokens are the interface."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, runtime_checkable

from counterplay.tasks.record import Message

Tokens = tuple[int, ...]


@dataclass(frozen=True)
class Request:
    adapter: str | None
    """None for the base model."""
    prompt: Tokens
    max_tokens: int
    seed: int
    """The reply is a function of the weights, the prompt and this, whatever else is in the batch."""


@dataclass(frozen=True)
class Completion:
    ids: Tokens
    """Ends with the stop token, if there was one."""
    logprobs: tuple[float, ...]
    finished: bool

    @property
    def spoken(self) -> Tokens:
        return self.ids[:-1] if self.finished else self.ids


class Written(NamedTuple):
    """A prompt, a reply from `start` to `end`, and a question about that reply."""

    tokens: Tokens
    start: int
    end: int


OnDone = Callable[[int, Completion], None]
"""Told of a request, by its index, whose reply has ended while others go on. It need not be told."""


class Sampler(Protocol):
    def sample(self, requests: Sequence[Request], on_done: OnDone | None = None) -> list[Completion]: ...

    def consult(self, requests: Sequence[Request]) -> list[Completion]:
        """As `sample`, for the base model. That never changes, so its replies are kept."""

    def likelihoods(self, replies: Sequence[tuple[Tokens, Tokens]]) -> list[float]:
        """The base model's log-probability of each reply after its prompt."""

    def appraise(self, adapter: str, replies: Sequence[Written]) -> list[float]:
        """What the adapter's decision head expects to gain by submitting each. 0 until it has learned."""


OPEN, CLOSE = "<think>", "</think>"


@dataclass(frozen=True)
class Layout:
    """Where a reply's private reasoning and its public text lie."""

    open: str = OPEN
    close: str = CLOSE
    is_opened: bool = False
    """Whether every prompt ends inside the reasoning."""
    header: str = ""
    """If there is one, only what follows it is public."""
    trailer: str = ""
    """What comes between the public text and the stop token."""
    lead: Tokens = ()
    """What takes a reply from the prompt straight to its public text."""


PLAIN = Layout()


class Codec(Protocol):
    """Between text and tokens."""

    layout: Layout = PLAIN

    def of(self, role: str) -> "Codec":
        """With this role's arguments for the chat template."""
        return self

    def prompt(self, messages: tuple[Message, ...]) -> Tokens: ...

    def reply(self, text: str) -> Tokens: ...

    def encode(self, text: str) -> Tokens: ...

    def decode(self, ids: Tokens) -> str: ...


class ToolCall(NamedTuple):
    """A call that a reply makes. Answer each, in order, with a `Message("tool", output)`."""

    name: str
    """The tool's name. Empty if the call cannot be read."""
    arguments: str = "{}"
    """A JSON object."""


@runtime_checkable
class ToolCodec(Protocol):
    """A codec that knows how its model calls tools."""

    def calls(self, text: str, stop: int) -> tuple[ToolCall, ...] | None:
        """Those in a reply that ended with this token. None if the model has no way to call one."""


def written(codec: Codec, messages: tuple[Message, ...]) -> Written:
    """The messages end with the reply and the question."""
    tokens, start = codec.prompt(messages), len(codec.prompt(messages[:-2]))
    text = codec.reply(messages[-2].content)[len(codec.layout.lead) :]
    if codec.layout != PLAIN:  # such a template opens a past reply otherwise than the next
        nearby = sorted(range(max(1, start - 32), start + 32), key=lambda place: abs(place - start))
        start = next((at for at in nearby if tokens[at : at + len(text) - 1] == text[:-1]), start)
    end = min(start + len(text), len(tokens))
    return Written(tokens, min(start, end - 1), end)
