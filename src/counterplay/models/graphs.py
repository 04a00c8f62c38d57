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

FREE_ROWS = 256
"""Up to about here a step's time is that of reading the weights, so finished rows cost nothing."""
PROMPT, LENGTH, SLOT, LIVE = range(4)
"""The columns of a row's entry, as the kernel reads them."""


class GraphDecoder(InPlaceDecoder):
    """Replays a CUDA graph. Its shapes are fixed, so finished rows idle in it until it is recorded anew.

    The inherited blocks hold the prompts alone. Each reply has a slot in a second pair of blocks.
    """

    def prefill(self, prompts: Sequence[Tokens], max_tokens: int, max_rows: int) -> Tensor:
        hidden_RD = super().prefill(prompts, 0, len(prompts))
        self._replies = [
            [block.new_empty(max_rows, block.shape[1], max_tokens, block.shape[3]) for block in pair]
            for pair in self._blocks
        ]
        self._rows_R4 = np.array([(row, len(prompt), row, 1) for row, prompt in enumerate(prompts)])
        self._places = np.arange(len(prompts))  # where each of the caller's rows lies in the graph
        self._slots, self._written, self._recorded = max_rows, 0, 0
        return hidden_RD

    def keep(self, rows: Sequence[int]) -> None:
        self._rows_R4, self._places = self._rows_R4[list(rows)], self._places[list(rows)]
        if len(set(rows)) < len(rows):
            self._fork()
            self._recorded = 0
        elif self._recorded > FREE_ROWS and 2 * len(rows) <= self._recorded:
            self._recorded = 0
        elif self._recorded:
            self._entries_R4[:, LIVE].zero_().index_fill_(0, send(self._places, self._network.device), 1)

    def step(self, tokens_R: Tensor) -> Tensor:
        if self._recorded:
            places_R = send(self._places, self._network.device)
            self._tokens_R.index_copy_(0, places_R, tokens_R)
            self._graph.replay()
            hidden_RD = self._hidden_RD.index_select(0, places_R)
        else:
            hidden_RD = self._record(tokens_R)
        self._written += 1
        return hidden_RD

    def _fork(self) -> None:
        """Give each row that shares a slot one of its own."""
        slots, device = self._rows_R4[:, SLOT], self._network.device
        copies = np.setdiff1d(np.arange(len(slots)), np.unique(slots, return_index=True)[1])
        sources, free = slots[copies], np.setdiff1d(np.arange(self._slots), slots)[: len(copies)]
        slots[copies] = free
        for block in (block for pair in self._replies for block in pair) if self._written else ():
            block[send(free, device)] = block[send(sources, device)]

    def _record(self, tokens_R: Tensor) -> Tensor:
        """Take one step, and record the graph for those after it."""
        from counterplay.models import decode_kernel  # Triton comes only with a torch that has CUDA

        network = self._network
        self._places, self._recorded = np.arange(len(tokens_R)), len(tokens_R)
        self._tokens_R = tokens_R.clone()
        self._entries_R4 = send(self._rows_R4.copy(), network.device)
        self._written_1 = send(np.array([self._written]), network.device)

        def step() -> Tensor:
            layers = zip(self._blocks, self._replies, strict=True)

            def attend(query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
                return decode_kernel.attend(
                    (query, key, value), *next(layers), self._column, self._entries_R4, self._written_1, scale
                )

            # A row that idles must not run off a table of positions.
            positions_R = (self._entries_R4[:, LENGTH] + self._written_1) * self._entries_R4[:, LIVE]
            hidden_RD = network.run_with(attend, self._tokens_R[:, None], positions_R[:, None])[:, 0]
            self._written_1.add_(1)
            return hidden_RD

        hidden_RD, self._graph, self._hidden_RD = _recorder(network.device).record(step)
        return hidden_RD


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
