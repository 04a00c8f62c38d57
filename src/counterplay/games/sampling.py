"""What a game's runner needs of a model. Tokens are the interface."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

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


OnDone = Callable[[int, Completion], None]
"""Told of a request, by its index, whose reply has ended while others go on. It need not be told."""


class Sampler(Protocol):
    def sample(self, requests: Sequence[Request], on_done: OnDone | None = None) -> list[Completion]: ...


class Codec(Protocol):
    """Between text and tokens."""

    @property
    def opens_reasoning(self) -> bool:
        """Whether every prompt ends inside a `<think>` block."""

    def prompt(self, messages: tuple[Message, ...]) -> Tokens: ...

    def encode(self, text: str) -> Tokens: ...

    def decode(self, ids: Tokens) -> str: ...
