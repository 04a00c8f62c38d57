"""Continuous batching: requests join one running batch as others end, whichever adapter they are for.

The device draws a run of a few tokens for every row without the host. The host launches each run before it
looks at the last, so the device has work while the host prefills new requests, or returns to its caller.
"""

import logging
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import torch
from torch import Tensor

from counterplay.backends.draws import WHOLE, Cutoff, draw, uniforms
from counterplay.backends.graphs import Graphs
from counterplay.backends.packing import send
from counterplay.backends.paging import SEATS, PagedCache
from counterplay.backends.weight_sets import WeightSets
from counterplay.core.sampling import Completion, Request, Tokens
from counterplay.errors import CounterplayError

log = logging.getLogger("counterplay")

RUN = 8
"""How many tokens each row draws before the host looks at them."""
HEADROOM = 4 * RUN
"""The slots that must be free for each row before another joins."""
SIZES = (16, 64, 128, 192, 256, 384, 512, 768, SEATS)
"""A batch is padded to one of these, since a graph's shapes are fixed."""
PREFILL_TOKENS = 8192
PATIENCE = 4
"""The most runs for which a few requests wait for more. Launching a prefill takes as long as a run."""
TOO_LONG = (
    "A prompt of {} tokens and its reply do not fit the GPU's memory. "
    "Lower sampling.prompt_tokens or the replies' token limits, or take a smaller model."
)
SEAT, LENGTH, TOKEN, ADAPTER, LEFT = range(5)
"""A row's state, on the device. TOKEN is its latest, which the LENGTH tokens in the cache come before."""


@dataclass(eq=False)
class _Job:
    request: Request
    room: int
    done: Callable[[Completion], None]
    ids: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)

    @property
    def tokens(self) -> Tokens:
        return self.request.prompt + tuple(self.ids)


@dataclass(eq=False)
class _Row:
    """A job while it has a seat."""

    job: _Job
    seat: int
    launched: int
    """How many of the reply's tokens have been asked of the device."""


class _Run:
    """The results of a run, on their way to the host."""

    def __init__(self, rows: list[_Row], results_RT2: Tensor) -> None:
        self.rows, self._results_RT2 = rows, results_RT2.to("cpu", non_blocking=True, copy=True)
        self._arrival = (
            torch.cuda.current_stream(results_RT2.device).record_event() if results_RT2.is_cuda else None
        )

    def wait(self) -> np.ndarray:
        if self._arrival:
            self._arrival.synchronize()
        return self._results_RT2.numpy()


class Batcher:
    def __init__(
        self,
        cache: PagedCache,
        adapters: WeightSets,
        stop_tokens: frozenset[int],
        temperature: float,
        cutoff: Cutoff,
        room: Callable[[Request], int],
        heartbeat: Callable[[], None],
    ) -> None:
        self._cache, self._adapters, self._temperature, self._cutoff = cache, adapters, temperature, cutoff
        self._stop_tokens, self._room, self._heartbeat = stop_tokens, room, heartbeat
        self._network, self._device = cache.network, cache.network.device
        self._most_rows, self._prefill_tokens = SEATS, PREFILL_TOKENS
        self._waiting: deque[_Job] = deque()
        self._running: dict[int, _Row] = {}  # by seat, the oldest first
        self._run: _Run | None = None
        self._ended: list[_Job] = []
        self._runs_since_prefill = 0
        self._state_5S = torch.zeros(5, SEATS + 1, dtype=torch.int64, device=self._device)  # the last pads
        self._stops_V = np.isin(np.arange(self._network.vocabulary), list(stop_tokens))
        self._graphs, self._graphs_moves = Graphs(self._device), cache.moves
        # What the graphs read and write.
        self._device_stops_V = send(self._stops_V, self._device)
        self._rows_5R = torch.zeros(5, SEATS, dtype=torch.int64, device=self._device)
        self._uniforms_RT2 = torch.zeros(SEATS, RUN, 2, dtype=torch.float64, device=self._device)
        self._results_RT2 = torch.zeros_like(self._uniforms_RT2)
        self._place_1 = torch.zeros(1, dtype=torch.int64, device=self._device)

    def submit(self, request: Request, done: Callable[[Completion], None]) -> None:
        # A prompt that fills the model's context gets an empty reply, which counts as cut off.
        job = _Job(request, self._room(request), done)
        (self._waiting if job.room > 0 else self._ended).append(job)

    @torch.no_grad()
    def work(self) -> bool:
        self._heartbeat()
        earlier, self._run = self._run, None
        try:
            self._adapters.restack()
            self._make_way()
            joining = self._choose()
            self._launch()
            self._admit(joining)
        except torch.OutOfMemoryError:
            is_full = True  # until this block ends, the traceback holds the attempt's tensors
        else:
            is_full = False
        if is_full:
            self._shrink()
        if earlier and any(map(self._is_seated, earlier.rows)):
            self._collect(earlier)
        ended, self._ended = self._ended, []
        for job in ended:
            finished = bool(job.ids) and job.ids[-1] in self._stop_tokens
            job.done(Completion(tuple(job.ids), tuple(job.logprobs), finished))
        return bool(self._running or self._waiting or self._ended)

    def abandon(self) -> None:
        self._evict_all()
        self._waiting.clear()
        self._ended.clear()

    def make_room(self) -> bool:
        """Give up the cache. Replies that are under way keep their tokens, and are prefilled again."""
        self._evict_all()
        self._graphs = Graphs(self._device)
        return self._cache.shrink()

    def _is_seated(self, row: _Row) -> bool:
        """A row that has ended sits out the run that was already launched. An evicted one loses it."""
        return self._running.get(row.seat) is row

    def _collect(self, run: _Run) -> None:
        """Wait for the run, and retire the rows that ended in it."""
        results_RT2 = run.wait()
        ids_RT = results_RT2[..., 0].astype(int)
        left_R1 = np.array([[row.job.room - len(row.job.ids)] for row in run.rows])
        ends_RT = self._stops_V[ids_RT] | (np.arange(1, RUN + 1) >= left_R1)
        counts = np.where(ends_RT.any(1), ends_RT.argmax(1) + 1, 0).tolist()
        found = zip(run.rows, counts, ids_RT.tolist(), results_RT2[..., 1].tolist(), strict=True)
        for row, end, ids, logprobs in found:
            if self._is_seated(row):
                row.job.ids += ids[: end or RUN]
                row.job.logprobs += logprobs[: end or RUN]
                if end:
                    self._ended.append(self._vacate(row.seat))

    def _make_way(self) -> None:
        """If the rows have outgrown the cache, the youngest wait, and are prefilled again later."""
        cache = self._cache
        while len(self._running) > 1 and cache.used + RUN * len(self._running) > max(
            cache.budget, cache.size
        ):
            self._waiting.appendleft(self._vacate(next(reversed(self._running))))

    def _choose(self) -> list[_Job]:
        """The waiting requests that there is room for. They have one adapter, so that one prefill does."""
        cache, rows, joining = self._cache, len(self._running), list[_Job]()
        free, prompts = cache.budget - cache.used - HEADROOM * rows, set[Tokens]()
        is_due = len(self._waiting) >= rows or self._runs_since_prefill >= PATIENCE
        for job in self._waiting if is_due and rows < self._most_rows else ():
            if job.request.adapter == self._waiting[0].request.adapter:
                free -= HEADROOM + len(job.tokens) * (job.tokens not in prompts)
                if (free < 0 and (rows or joining)) or rows + len(joining) == self._most_rows:
                    break
                prompts.add(job.tokens)
                joining.append(job)
        longest = max((len(job.request.prompt) + job.room + RUN for job in joining), default=0)
        cache.reserve(RUN * rows + sum(map(len, prompts)), longest)
        return joining

    def _launch(self) -> None:
        if not (rows := [row for row in self._running.values() if row.launched < row.job.room]):
            return
        count, seats_S = len(rows), np.full(SEATS, SEATS)
        seats_S[:count] = [row.seat for row in rows]
        self._cache.extend(seats_S[:count], RUN)
        torch.index_select(self._state_5S, 1, send(seats_S, self._device), out=self._rows_5R)
        seeds, drawn_R = [row.job.request.seed for row in rows], np.array([row.launched for row in rows])
        self._uniforms_RT2[:count] = send(uniforms(seeds, RUN, drawn_R), self._device)
        self._place_1.zero_()
        if self._graphs_moves != self._cache.moves:
            self._graphs_moves = self._cache.moves
            self._graphs.forget()
        size = min(next(size for size in SIZES if size >= count), self._most_rows)
        for _ in range(min(RUN, max(row.job.room - row.launched for row in rows))):
            self._graphs.run(size, partial(self._step, size))
        self._store(self._rows_5R[:, :count])
        self._run = _Run(rows, self._results_RT2[:count])
        for row in rows:
            row.launched += RUN
        self._runs_since_prefill += 1

    def _step(self, size: int) -> None:
        seats_R, lengths_R, tokens_R, adapters_R, left_R = self._rows_5R[:, :size]
        with self._adapters.mixed(adapters_R):
            hidden_RD = self._cache.step(tokens_R, seats_R, lengths_R, left_R > 0)
        uniforms_R2 = self._uniforms_RT2[:size].index_select(1, self._place_1)[:, 0]
        drawn_R, logprobs_R = self._draw(hidden_RD, uniforms_R2)
        results_R2 = torch.stack([drawn_R.double(), logprobs_R.double()], 1)
        self._results_RT2[:size].index_copy_(1, self._place_1, results_R2[:, None])
        tokens_R.copy_(drawn_R)
        lengths_R += 1
        left_R.sub_(1).masked_fill_(self._device_stops_V[drawn_R], 0)
        self._place_1 += 1

    def _draw(self, hidden_RD: Tensor, uniforms_R2: Tensor) -> tuple[Tensor, Tensor]:
        if self._network.has_kernels and self._cutoff == WHOLE:
            from counterplay.backends import logit_kernels

            return logit_kernels.draw(self._network.narrow_logits(hidden_RD), self._temperature, uniforms_R2)
        rows_R = torch.arange(len(hidden_RD), device=self._device)
        return draw(self._network.logits(hidden_RD), self._temperature, rows_R, uniforms_R2, self._cutoff)

    def _admit(self, joining: list[_Job]) -> None:
        """A prompt's last token is left to the first step, so a prefill needs no logits."""
        if not joining:
            return
        seats = [seat for seat in range(SEATS) if seat not in self._running][: len(joining)]
        choice, sequences = self._adapters.choice(joining[0].request.adapter), [job.tokens for job in joining]
        states = []
        for seat, job, tokens in zip(seats, joining, sequences, strict=True):
            states.append((seat, len(tokens) - 1, tokens[-1], choice, job.room - len(job.ids)))
            self._running[seat] = _Row(job, seat, len(job.ids))
        joined, self._runs_since_prefill = set(joining), 0
        self._waiting = deque(job for job in self._waiting if job not in joined)
        self._store(send(np.array(states), self._device).T)
        with self._adapters.mixed(send(np.array([choice]), self._device)):
            self._cache.prefill(seats, [tokens[:-1] for tokens in sequences], self._prefill_tokens)

    def _store(self, rows_5R: Tensor) -> None:
        self._state_5S.index_copy_(1, rows_5R[SEAT], rows_5R)

    def _shrink(self) -> None:
        self.make_room()
        if self._most_rows == 1:
            raise CounterplayError(TOO_LONG.format(len(self._waiting[0].request.prompt)))
        self._most_rows, self._prefill_tokens = self._most_rows // 2, max(256, self._prefill_tokens // 2)
        log.info("Out of GPU memory, so at most %d replies are now sampled at once.", self._most_rows)

    def _evict_all(self) -> None:
        self._waiting.extendleft(map(self._vacate, list(reversed(self._running))))

    def _vacate(self, seat: int) -> _Job:
        self._cache.release(seat)
        return self._running.pop(seat).job
