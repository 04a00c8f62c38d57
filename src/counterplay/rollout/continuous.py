"""The continuous scheduler: no episode waits for another, and later steps may begin early.

Each episode has waves of its own, in lockstep's order: calls, else replayed turns, else new turns. So timing
never decides how an episode goes on. It does decide what shares a batch, and with that the rounding.
"""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import KW_ONLY, dataclass
from functools import partial
from itertools import islice
from typing import Any, Generic

from counterplay.core.judging import RECENT
from counterplay.core.sampling import Completion, Request
from counterplay.core.stage import Call
from counterplay.core.streams import Stream
from counterplay.rollout.rollout import Job, Result, Rollout
from counterplay.rollout.seats import Answers, Seat, Waiting, answer, event_loop, serve, take

THREADS = 64
"""Each waits for the sandbox on one episode's behalf."""
MODEL_BATCH = 256
"""Calls that need the model are held back until there are this many, or until it has nothing to sample."""
PAUSE_SECONDS = 0.004


@dataclass(frozen=True, eq=False)
class Continuous(Rollout):
    _: KW_ONLY
    stream: Stream
    staleness: int = 0
    """How many jobs are played ahead of the one whose result is awaited."""
    has_judge_server: bool = False

    def run(self, jobs: Iterable[Job[Result]], ahead: int = 0) -> Generator[Result]:
        later, running, most = iter(jobs), deque[_Running[Result]](), 1 + ahead + self.staleness

        def drop_all() -> None:
            for each in running:
                each.phase.close()

        with ExitStack() as stack:
            desk = _Desk(self, stack)
            stack.callback(drop_all)
            while True:
                running += (_Running(self, job) for job in islice(later, most - len(running)))
                if not running:
                    return
                while True:
                    for each in running:
                        each.advance(desk)
                    if running[0].result:
                        break
                    desk.work()
                yield running.popleft().result[0]


class _Running(Generic[Result]):
    """A job, and the event loop of the seats that it is playing."""

    def __init__(self, rollout: Continuous, job: Job[Result]) -> None:
        self._rollout, self._job = rollout, job
        self.phase = ExitStack()
        self.result: list[Result] = []
        """Empty until it has ended."""
        self._seats: Sequence[Seat] = ()
        self._waves: dict[Seat, list[Waiting]] = {}
        self._run_loop: Callable[[], bool] = lambda: False

    def advance(self, desk: "_Desk") -> None:
        """Go on as far as the answers at hand allow, and give the desk what is then asked for."""
        while not self.result:
            answered = [seat for seat in self._waves if not desk.owes[seat]]
            if self._waves and not answered:
                return
            for seat in answered:
                answer([(future, desk.answers.pop(future)) for *_, future in self._waves.pop(seat)])
                del desk.owes[seat]
            if answered or self._begin_phase():
                self._run_loop()
                for seat in self._seats:
                    if seat.waiting and seat not in self._waves:
                        self._waves[seat] = desk.take_wave(seat)

    def _begin_phase(self) -> bool:
        self.phase.close()
        try:
            script, self._seats = next(self._job)
        except StopIteration as end:
            self.result.append(end.value)
            return False
        perform = partial(self._rollout._perform, script)
        self._run_loop = self.phase.enter_context(event_loop(self._seats, perform))
        return True


class _Desk:
    """Passes requests to the sampler, the sandbox and the judge, and keeps their answers."""

    def __init__(self, rollout: Continuous, stack: ExitStack) -> None:
        self._rollout, self._threads = rollout, ThreadPoolExecutor(THREADS)
        stack.callback(self._threads.shutdown, cancel_futures=True)
        stack.callback(rollout.stream.abandon)
        self.answers: dict[asyncio.Future[Any], Any] = {}
        self.owes: dict[Seat, int] = {}
        """How many answers each seat's wave still lacks."""
        self._served: deque[tuple[Sequence[Waiting], Future[Answers]]] = deque()
        self._for_model: list[Waiting] = []
        self._for_judge: list[Waiting] = []
        self._judging: Future[Answers] | None = None
        self._is_sampling = True

    def take_wave(self, seat: Seat) -> list[Waiting]:
        calls = take([seat], lambda _, asked: isinstance(asked, Call))
        known = [] if calls else take([seat], lambda _, asked: asked.turn < len(seat.script))
        wave = calls or known or take([seat], lambda *_: True)
        self.owes[seat] = len(wave)
        if calls:
            self._route(calls)
        for waiting in known:
            self._keep([waiting], [seat.script[waiting[1].turn]])
        for waiting in () if calls or known else wave:
            request = self._rollout._request(seat, waiting[1])
            self._rollout.stream.submit(request, partial(self._spoken, waiting, request))
        return wave

    def work(self) -> None:
        before = len(self.answers)
        # A judge that fails on most of what it has seen stops the run, so its first batch must not be tiny.
        has_enough = len(self._for_judge) >= RECENT or not self._is_sampling
        if self._for_judge and (self._judging.done() if self._judging else has_enough):
            self._judging, self._for_judge = self._serve_aside(self._for_judge), []
        self._is_sampling = self._rollout.stream.work()
        is_idle = not self._is_sampling and len(self.answers) == before
        if self._for_model and (is_idle or len(self._for_model) >= MODEL_BATCH):
            calls, self._for_model = self._for_model, []
            self._keep(calls, [result for _, result in serve(calls)])
        elif is_idle:
            time.sleep(PAUSE_SECONDS)  # lets answers gather, and leaves the interpreter to the other threads
        while self._served:
            served, future = self._served.popleft()
            self._keep(served, [result for _, result in future.result()])

    def _route(self, calls: Sequence[Waiting]) -> None:
        rollout, aside = self._rollout, []
        for waiting in calls:
            call = waiting[1]
            if call.service is list:  # what a replay already knows
                self._keep([waiting], [call.item])
            elif call.overlaps and rollout.overlaps:
                aside.append(waiting)
            elif rollout.has_judge_server and rollout.judge and call.service == rollout.judge.rule:
                self._for_judge.append(waiting)
            else:
                self._for_model.append(waiting)
        if aside:
            self._serve_aside(aside)

    def _serve_aside(self, calls: Sequence[Waiting]) -> Future[Answers]:
        future = self._threads.submit(serve, calls)
        future.add_done_callback(lambda done: self._served.append((calls, done)))
        return future

    def _spoken(self, waiting: Waiting, request: Request, completion: Completion) -> None:
        self._keep([waiting], [self._rollout._turn(waiting[1], request, completion)])

    def _keep(self, asked: Sequence[Waiting], results: Sequence[Any]) -> None:
        for (seat, _, future), result in zip(asked, results, strict=True):
            self.answers[future] = result
            self.owes[seat] -= 1
