"""The lockstep scheduler: many episodes on one event loop, whose requests are answered in whole waves.

The loop runs until every episode waits. Then one wave is served, in the episodes' order: calls of services if
there are any, else replayed turns, else new turns. Nothing depends on timing, so a run repeats byte for byte.
"""

from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

from counterplay.core.sampling import Completion
from counterplay.core.stage import Call
from counterplay.rollout.rollout import Job, Result, Rollout, Script
from counterplay.rollout.seats import Answers, Seat, Waiting, answer, event_loop, serve, take

EARLY_BATCHES = 8
"""The most batches that are graded while one wave is sampled."""


class Lockstep(Rollout):
    def run(self, jobs: Iterable[Job[Result]], ahead: int = 0) -> Generator[Result]:
        return (self._finish(job) for job in jobs)

    def _finish(self, job: Job[Result]) -> Result:
        while True:
            try:
                script, seats = next(job)
            except StopIteration as end:
                result: Result = end.value
                return result
            self._drive(script, seats)

    def _drive(self, script: Script, seats: Sequence[Seat]) -> None:
        with event_loop(seats, partial(self._perform, script)) as advance:
            early: list[Future[Answers]] = []
            while advance() or early:
                if (calls := take(seats, lambda _, asked: isinstance(asked, Call))) or early:
                    # The early ones first: the grader serves one batch at a time.
                    answer([pair for batch in early for pair in batch.result()] + serve(calls))
                    early = []
                elif known := take(seats, lambda seat, asked: asked.turn < len(seat.script)):
                    answer([(future, seat.script[asked.turn]) for seat, asked, future in known])
                else:
                    early = self._speak(take(seats, lambda *_: True), advance)

    def _speak(self, wave: Sequence[Waiting], advance: Callable[[], bool]) -> list[Future[Answers]]:
        """Sample a wave of turns. Returns the batches of calls that were served in the meantime."""
        requests = [self._request(seat, asked) for seat, asked, _ in wave]

        def deliver(index: int, completion: Completion) -> None:
            _, asked, future = wave[index]
            if not future.done():
                future.set_result(self._turn(asked, requests[index], completion))

        early: list[Future[Answers]] = []
        finished: list[Seat] = []

        def grade_early(worker: ThreadPoolExecutor, index: int, completion: Completion) -> None:
            # With two speakers at once, which ends first must not decide how their episode goes on.
            if (seat := wave[index][0]).stage.spoken.count(None) == 1:
                deliver(index, completion)
                finished.append(seat)
            # Not for every reply: running the loop looks at all of the episodes.
            if EARLY_BATCHES * len(finished) >= len(wave) and (not early or early[-1].done()):
                advance()
                calls = take(finished, lambda _, asked: isinstance(asked, Call) and asked.overlaps)
                early.append(worker.submit(serve, calls))
                finished.clear()

        with ThreadPoolExecutor(1) as worker:
            on_done = [partial(grade_early, worker)] * self.overlaps
            for index, completion in enumerate(self.sampler.sample(requests, *on_done)):
                deliver(index, completion)
        return early
