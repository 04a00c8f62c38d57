"""The lockstep scheduler: many episodes on one event loop, whose requests are answered in whole waves.

The loop runs until every episode waits. Then one wave is served, in the episodes' order: calls of services if
there are any, else replayed turns, else new turns. Nothing depends on timing, so a run repeats byte for byte.
"""

import asyncio
import selectors
from collections import defaultdict
from collections.abc import Callable, Coroutine, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from counterplay.core.episode import Demonstration, Episode, Group, Outcome, Reply, Turn, decode_reply
from counterplay.core.fields import Fields
from counterplay.core.game import Block, Play, Rehearse, Role
from counterplay.core.judging import Judge
from counterplay.core.sampling import Codec, Completion, Request, Sampler, Tokens, written
from counterplay.core.stage import Call, Messages, Speech, Stage
from counterplay.errors import InputError
from counterplay.grading.grader import Grader
from counterplay.seeds import Address, derive, generator
from counterplay.settings import suggest
from counterplay.tasks.record import Task

DRAWS = 4
"""How often a group's task is drawn before the step goes without that group."""
EARLY_BATCHES = 8
"""The most batches that are graded while one wave is sampled."""


@dataclass(eq=False)
class _Seat:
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
        if isinstance(request, Call) or self.stop_at is None or request.turn < self.stop_at:
            self.waiting.append((request, future))
        return future


_Waiting = tuple[_Seat, Any, asyncio.Future[Any]]
_Answers = list[tuple[asyncio.Future[Any], Any]]


@dataclass(frozen=True, eq=False)
class Lockstep:
    sampler: Sampler
    codec: Codec
    grader: Grader
    roles: Mapping[str, Role]
    notes: Mapping[str, str]
    judge: Judge | None = None
    overlaps: bool = False
    """Whether grading begins while the model still samples."""
    show: Mapping[str, Sequence[str]] = field(default_factory=dict)

    def episodes(self, play: Play, tasks: Sequence[Task], samples: int, address: Address) -> list[Episode]:
        fresh = [Episode(task, n, (), Outcome("", {})) for task in tasks for n in range(samples)]
        return self.replay(play, fresh, address)

    def replay(self, play: Play, episodes: Sequence[Episode], address: Address) -> list[Episode]:
        places = [(*address, each.task.source, each.task.id, each.sample) for each in episodes]
        seats = [_Seat(e.task, at, at, e.turns, e.journal) for e, at in zip(episodes, places, strict=True)]
        self._drive(play, seats)
        return list(map(_episode, seats))

    def groups(
        self, block: Block, draw: Callable[[int, int], list[Task]], count: int, size: int, address: Address
    ) -> list[Group]:
        """A trunk is played up to its branch turn. Each episode of its group replays that, and goes on."""
        wanted = generator(*address, "branch").choice(block.turns, count).tolist()
        trunks: list[_Seat] = []
        # Redraws are made all at once: for a few rows, a pass of the sampler costs as much as for many.
        for attempt, each in enumerate((1, DRAWS - 1)):
            seats = _seats(draw(attempt, len(wanted) * each), (*address, attempt))
            for seat, turn in zip(seats, wanted * each, strict=True):
                seat.stop_at = turn
            self._drive(block.play, seats)
            reached = {i % len(wanted): i for i in reversed(range(len(seats))) if not seats[i].has_ended}
            trunks += [seats[i] for i in sorted(reached.values())]
            wanted = [turn for place, turn in enumerate(wanted) if place not in reached]
            if not wanted:
                break
        branches = [
            [_Seat(t.task, (*t.address, n), t.shared, t.stage.turns, t.stage.journal) for n in range(size)]
            for t in trunks
        ]
        self._drive(block.play, [seat for seats in branches for seat in seats])
        return [Group(len(seats[0].script), tuple(map(_episode, seats))) for seats in branches]

    def demonstrations(
        self, rehearse: Rehearse, tasks: Sequence[Task], address: Address
    ) -> list[Demonstration]:
        self._drive(rehearse, seats := _seats(tasks, address))
        return [
            replace(shown, prompt=seat.stage.fields.reveal(shown.role, shown.prompt))
            for seat in seats
            for shown in seat.result
        ]

    def _drive(self, play: Callable[[Task, Stage], Coroutine[Any, Any, Any]], seats: Sequence[_Seat]) -> None:
        """Until every episode has ended, or been left at its `stop_at`."""

        async def perform(seat: _Seat) -> None:
            fields = Fields(seat.task, self.show)
            seat.stage = Stage(
                self.grader, self.judge, self, self.notes, fields, seat.shared, seat.send, seat.recalled
            )
            seat.result, seat.has_ended = await play(fields.sealed, seat.stage), True

        with _event_loop(seats, perform) as advance:
            early: list[Future[_Answers]] = []
            while advance() or early:
                if (calls := _take(seats, lambda _, asked: isinstance(asked, Call))) or early:
                    # The early ones first: the grader serves one batch at a time.
                    _answer([pair for batch in early for pair in batch.result()] + _serve(calls))
                    early = []
                elif known := _take(seats, lambda seat, asked: asked.turn < len(seat.script)):
                    _answer([(future, seat.script[asked.turn]) for seat, asked, future in known])
                else:
                    early = self._speak(_take(seats, lambda *_: True), advance)

    def _speak(self, wave: Sequence[_Waiting], advance: Callable[[], bool]) -> list[Future[_Answers]]:
        """Sample a wave of turns. Returns the batches of calls that were served in the meantime."""
        starts = {text: self._spelling(text) for text in {asked.start for _, asked, _ in wave}}
        requests = [
            Request(
                adapter=self._role(asked.role).adapter,
                prompt=self.codec.prompt(asked.messages) + starts[asked.start],
                max_tokens=self.roles[asked.role].max_tokens,
                seed=derive(*seat.address, asked.turn),
            )
            for seat, asked, _ in wave
        ]

        def deliver(index: int, completion: Completion) -> None:
            (_, asked, future), request = wave[index], requests[index]
            if not future.done():
                reply = decode_reply(self.codec, completion, starts[asked.start])
                future.set_result(Turn(asked.role, request.prompt, completion, reply, request.seed))

        early: list[Future[_Answers]] = []
        finished: list[_Seat] = []

        def grade_early(worker: ThreadPoolExecutor, index: int, completion: Completion) -> None:
            # With two speakers at once, which ends first must not decide how their episode goes on.
            if (seat := wave[index][0]).stage.spoken.count(None) == 1:
                deliver(index, completion)
                finished.append(seat)
            # Not for every reply: running the loop looks at all of the episodes.
            if EARLY_BATCHES * len(finished) >= len(wave) and (not early or early[-1].done()):
                advance()
                calls = _take(finished, lambda _, asked: isinstance(asked, Call) and asked.overlaps)
                early.append(worker.submit(_serve, calls))
                finished.clear()

        with ThreadPoolExecutor(1) as worker:
            on_done = [partial(grade_early, worker)] * self.overlaps
            for index, completion in enumerate(self.sampler.sample(requests, *on_done)):
                deliver(index, completion)
        return early

    def chances(self, asked: Sequence[tuple[Messages, tuple[str, ...]]]) -> list[dict[str, float]]:
        codec = self.codec
        replies = [(codec.prompt(messages), codec.reply(a)) for messages, answers in asked for a in answers]
        logprobs, found = iter(self.sampler.likelihoods(replies)), []
        for _, answers in asked:
            own = np.array([next(logprobs) for _ in answers])
            found.append(dict(zip(answers, np.exp(own - np.logaddexp.reduce(own)).tolist(), strict=True)))
        return found

    def appraisals(self, asked: Sequence[tuple[str, Messages]]) -> list[float]:
        gains = {}
        for role in dict.fromkeys(role for role, _ in asked):
            replies = [written(self.codec, messages) for own, messages in asked if own == role]
            gains[role] = iter(self.sampler.appraise(self._role(role).adapter, replies))
        return [next(gains[role]) for role, _ in asked]

    def consultations(self, asked: Sequence[tuple[int | str, str, Messages, int, str]]) -> list[list[Reply]]:
        distinct, requests = list(dict.fromkeys(asked)), []
        for seed, role, messages, count, start in distinct:
            prompt, limit = self.codec.prompt(messages) + self._spelling(start), self._role(role).max_tokens
            requests += [Request(None, prompt, limit, derive(seed, "base", n, *prompt)) for n in range(count)]
        completions, found = iter(self.sampler.consult(requests)), {}
        for each in distinct:
            *_, count, start = each
            found[each] = [
                decode_reply(self.codec, next(completions), self._spelling(start)) for _ in range(count)
            ]
        return [found[each] for each in asked]

    def _role(self, name: str) -> Role:
        if name not in self.roles:
            raise InputError(f"the game asks for the unknown role '{name}'; {suggest(name, self.roles)}")
        return self.roles[name]

    def _spelling(self, start: str) -> Tokens:
        if not start or self.codec.opens_reasoning:
            return ()
        ids = self.codec.encode(start)
        return ids if self.codec.decode(ids) == start else ()


def _seats(tasks: Sequence[Task], address: Address) -> list[_Seat]:
    places = [(*address, number, task.source, task.id) for number, task in enumerate(tasks)]
    return [_Seat(task, place, place) for task, place in zip(tasks, places, strict=True)]


def _episode(seat: _Seat) -> Episode:
    stage, outcome = seat.stage, seat.result
    if not isinstance(outcome, Outcome):
        raise InputError(f"the game returned a {type(outcome).__name__}. It must return an Outcome.")
    if decision := outcome.decision:
        messages = stage.fields.reveal(decision.role, decision.messages)
        outcome = replace(outcome, decision=replace(decision, messages=messages))
    return Episode(seat.task, int(seat.address[-1]), tuple(stage.turns), outcome, journal=stage.journal)


def _take(seats: Sequence[_Seat], is_due: Callable[[_Seat, Any], bool]) -> list[_Waiting]:
    taken = []
    for seat in seats:
        waiting, seat.waiting = seat.waiting, []
        for asked, future in waiting:
            if is_due(seat, asked):
                taken.append((seat, asked, future))
            else:
                seat.waiting.append((asked, future))
    return taken


def _serve(calls: Sequence[_Waiting]) -> _Answers:
    """One batch for each service. The answers come in the order of the calls."""
    batches = defaultdict(list)
    for _, call, _ in calls:
        batches[call.service].append(call.item)
    answers = {service: iter(service(items)) for service, items in batches.items()}
    return [(future, next(answers[call.service])) for _, call, future in calls]


def _answer(answers: _Answers) -> None:
    for future, answer in answers:
        if not future.done():  # a game may cancel what it no longer needs
            future.set_result(answer)


@contextmanager
def _event_loop(
    seats: Sequence[_Seat], perform: Callable[[_Seat], Coroutine[Any, Any, None]]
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
