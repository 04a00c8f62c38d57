"""Episodes as coroutines on an event loop that runs only when asked to, and their requests."""

import asyncio
import selectors
from collections import defaultdict
from collections.abc import Callable, Coroutine, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from typing import Any

from counterplay.core.episode import Turn
from counterplay.core.stage import Call, Speech, Stage
from counterplay.seeds import Address
from counterplay.tasks.record import Task


@dataclass(eq=False)
class Seat:
    """One episode, before and while it is played."""

    task: Task
    address: Address
    """Of its turns."""
    shared: Address
    """Of its game's own draws."""
    script: Sequence[Turn] = ()
    """Turns to replay before any is sampled."""
    recalled: Mapping[int, tuple[Any, Any]] = field(default_factory=dict)
    stop_at: int | None = None
    """The turn before which it is left."""
    stop_role: str | None = None
    """It is also left before this role's first turn."""
    waiting: list[tuple[Any, asyncio.Future[Any]]] = field(default_factory=list)
    futures: list[asyncio.Future[Any]] = field(default_factory=list)
    stage: Stage = field(init=False)
    result: Any = None
    has_ended: bool = False

    @property
    def is_asking(self) -> bool:
        self.futures = [future for future in self.futures if not future.done()]
        return bool(self.futures)

    def send(self, request: Speech | Call) -> asyncio.Future[Any]:
        future = asyncio.get_running_loop().create_future()
        self.futures.append(future)
        if isinstance(request, Speech) and request.role == self.stop_role:
            self.stop_at = min(request.turn, self.stop_at or 0)
        if isinstance(request, Call) or self.stop_at is None or request.turn < self.stop_at:
            self.waiting.append((request, future))
        return future


Waiting = tuple[Seat, Any, asyncio.Future[Any]]
Answers = list[tuple[asyncio.Future[Any], Any]]


def take(seats: Sequence[Seat], is_due: Callable[[Seat, Any], bool]) -> list[Waiting]:
    taken = []
    for seat in seats:
        waiting, seat.waiting = seat.waiting, []
        for asked, future in waiting:
            if is_due(seat, asked):
                taken.append((seat, asked, future))
            else:
                seat.waiting.append((asked, future))
    return taken


def serve(calls: Sequence[Waiting]) -> Answers:
    """One batch for each service. The answers come in the order of the calls."""
    batches = defaultdict(list)
    for _, call, _ in calls:
        batches[call.service].append(call.item)
    answers = {service: iter(service(items)) for service, items in batches.items()}
    return [(future, next(answers[call.service])) for _, call, future in calls]


def answer(answers: Answers) -> None:
    for future, result in answers:
        if not future.done():  # a game may cancel what it no longer needs
            future.set_result(result)


@contextmanager
def event_loop(
    seats: Sequence[Seat], perform: Callable[[Seat], Coroutine[Any, Any, None]]
) -> Iterator[Callable[[], bool]]:
    """Gives a function that runs the episodes until they all wait, and says if any waits for an answer."""

    class Selector(selectors.DefaultSelector):
        def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
            # A loop blocks here just when no coroutine can go on. It may, for an episode that only sleeps.
            if timeout != 0 and all(t.done() or s.is_asking for s, t in zip(seats, tasks, strict=True)):
                loop.stop()
                timeout = 0
            return super().select(timeout)

    def advance() -> bool:
        thread.submit(loop.run_forever).result()
        for task in tasks:
            if task.done():
                task.result()
        return any(seat.waiting for seat in seats)

    loop = asyncio.SelectorEventLoop(Selector())
    tasks = [loop.create_task(perform(seat)) for seat in seats]
    # On a thread, since the caller's may have a loop of its own, as in a notebook.
    with closing(loop), ThreadPoolExecutor(1) as thread:
        try:
            yield advance
        finally:
            for each in asyncio.all_tasks(loop):
                loop.call_soon_threadsafe(each.cancel)
            thread.submit(loop.run_forever).result()
            for task in tasks:
                if task.done() and not task.cancelled():
                    task.exception()  # or asyncio would print every failure but the first
