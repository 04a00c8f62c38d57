"""The sampler's seam for a scheduler that does not wait. Requests go in, and replies out, one by one."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Protocol

from counterplay.core.sampling import Completion, OnDone, Request, Sampler

Done = Callable[[Completion], None]


class Stream(Protocol):
    def submit(self, request: Request, done: Done) -> None:
        """`done` is called from a later `work`."""

    def work(self) -> bool:
        """Sample for a moment. Says whether any request is left."""

    def abandon(self) -> None:
        """Drop every request."""


class StreamingSampler(Sampler, Protocol):
    @property
    def stream(self) -> Stream: ...


class Waves:
    """The stream of a sampler that takes whole batches."""

    def __init__(self, sampler: Sampler) -> None:
        self._sampler = sampler
        self._waiting: list[tuple[Request, Done]] = []

    def submit(self, request: Request, done: Done) -> None:
        self._waiting.append((request, done))

    def work(self) -> bool:
        wave, self._waiting = self._waiting, []
        completions = self._sampler.sample([request for request, _ in wave]) if wave else []
        for (_, done), completion in zip(wave, completions, strict=True):
            done(completion)
        return bool(self._waiting)

    def abandon(self) -> None:
        self._waiting.clear()


def drain(stream: Stream, requests: Sequence[Request], on_done: OnDone | None = None) -> list[Completion]:
    """A whole batch through a stream. Whatever else is in the stream goes on meanwhile."""
    completions: dict[int, Completion] = {}

    def done(index: int, completion: Completion) -> None:
        completions[index] = completion
        if on_done:
            on_done(index, completion)

    for index, request in enumerate(requests):
        stream.submit(request, partial(done, index))
    try:
        while len(completions) < len(requests):
            stream.work()
    except BaseException:
        stream.abandon()
        raise
    return [completions[index] for index in range(len(requests))]
