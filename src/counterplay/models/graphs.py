"""On a GPU, launching a step's thousand small kernels takes longer than running them. So record them once."""

import warnings
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
import torch
from torch import Tensor

from counterplay.games.sampling import Tokens
from counterplay.models.in_place import InPlaceDecoder
from counterplay.models.packing import send

COLUMNS = 256
"""How many tokens one graph serves. It reads that much of the cache from its first token on."""
FREE_ROWS = 64
"""Up to about here a step's time is that of reading the weights, so finished rows cost nothing."""


class GraphDecoder(InPlaceDecoder):
    """Replays a CUDA graph. Its shapes are fixed, so finished rows idle in it until it is recorded anew."""

    def prefill(self, prompts: Sequence[Tokens], max_tokens: int, max_rows: int) -> Tensor:
        self._slots = np.arange(len(prompts))  # where each of the caller's rows lies in the graph
        self._width = 0  # the graph serves the columns before this
        return super().prefill(prompts, max_tokens, max_rows)

    def keep(self, rows: Sequence[int]) -> None:
        self._slots, recorded = self._slots[list(rows)], len(self._positions_R)
        if len(set(rows)) < len(rows) or (recorded > FREE_ROWS and 2 * len(rows) <= recorded):
            self._width = 0

    def step(self, tokens_R: Tensor) -> Tensor:
        if self._column >= self._width:
            hidden_RD = self._record(tokens_R)
        else:
            slots_R = send(self._slots, self._network.device)
            self._tokens_R.index_copy_(0, slots_R, tokens_R)
            self._graph.replay()
            hidden_RD = self._hidden_RD.index_select(0, slots_R)
        self._column += 1
        return hidden_RD

    def _record(self, tokens_R: Tensor) -> Tensor:
        """Take one step, and record the graph for those after it."""
        super().keep(self._slots.tolist())
        self._slots = np.arange(len(tokens_R))
        self._width = min((self._column + COLUMNS) // 16 * 16 + 16, self._shape[1])
        self._tokens_R = tokens_R.clone()
        self._column_1 = send(np.array([self._column]), self._network.device)
        last = (
            self._network.context or 1 << 62
        ) - 1  # a row that idles must not run off a table of positions

        def step() -> Tensor:
            hidden_RD = self._advance(self._tokens_R, self._positions_R, self._column_1, self._width)
            self._positions_R.add_(1).clamp_(max=last)
            self._column_1.add_(1)
            return hidden_RD

        hidden_RD, self._graph, self._hidden_RD = _recorder(self._network.device).record(step)
        return hidden_RD

    def _new_block(self, like: Tensor) -> Tensor:
        # Columns not yet written are read too, and a mask does not hide NaN.
        return super()._new_block(like).zero_()


class _Recorder:
    """`torch.cuda.graph` would empty the allocator's cache each time, which slows all that follows."""

    def __init__(self, device: torch.device) -> None:
        self._device, self._stream = device, torch.cuda.Stream(device)
        self._last: torch.cuda.CUDAGraph | None = None  # each graph takes over the last one's memory

    def record(self, step: Callable[[], Tensor]) -> tuple[Tensor, torch.cuda.CUDAGraph, Tensor]:
        """Run `step`, then record it. Returns its result, the graph, and the tensor that a replay fills."""
        graph, usual = torch.cuda.CUDAGraph(), torch.cuda.current_stream(self._device)
        self._stream.wait_stream(usual)
        try:
            with torch.cuda.stream(self._stream):
                result = _without_waiting(step)
                graph.capture_begin(self._last.pool() if self._last else None)
                try:
                    output = step()
                finally:
                    graph.capture_end()
        finally:
            usual.wait_stream(self._stream)
        self._last = graph
        return result, graph, output


_recorder = cache(_Recorder)


def _without_waiting(step: Callable[[], Tensor]) -> Tensor:
    """A model that reads a result back, as some routers do, must fail here and not inside a recording."""
    with warnings.catch_warnings(action="ignore"):  # that the mode is a prototype
        torch.cuda.set_sync_debug_mode("error")
    try:
        return step()
    finally:
        torch.cuda.set_sync_debug_mode("default")
