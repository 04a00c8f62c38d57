"""CUDA graphs. Launching a decoding step's hundreds of small kernels would take longer than running them."""

import gc
import warnings
from collections.abc import Callable, Hashable
from functools import cache

import torch


class Graphs:
    """Each step is recorded when it first runs. All share one pool of memory, so none may return a tensor."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._recorded: dict[Hashable, torch.cuda.CUDAGraph] = {}
        self._last: torch.cuda.CUDAGraph | None = None  # it keeps the pool

    def forget(self) -> None:
        self._recorded.clear()

    def run(self, key: Hashable, step: Callable[[], None]) -> None:
        if self._device.type != "cuda":
            step()
        elif graph := self._recorded.get(key):
            graph.replay()
        else:
            self._recorded[key] = self._last = self._run_and_record(step)

    def _run_and_record(self, step: Callable[[], None]) -> torch.cuda.CUDAGraph:
        # Not by `torch.cuda.graph`, which empties the allocator's cache and so slows all that follows.
        graph, collects = torch.cuda.CUDAGraph(), gc.isenabled()
        usual, side = torch.cuda.current_stream(self._device), _side_stream(self._device)
        side.wait_stream(usual)
        gc.disable()  # freeing another graph would spoil the recording
        try:
            with torch.cuda.stream(side):
                _without_waiting(step)
                graph.capture_begin(self._last.pool() if self._last else None)
                try:
                    step()
                finally:
                    graph.capture_end()
        finally:
            usual.wait_stream(side)
            if collects:
                gc.enable()
        return graph


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


def _without_waiting(step: Callable[[], None]) -> None:
    """A model that reads a result back, as some routers do, must fail here and not inside a recording."""
    with warnings.catch_warnings(action="ignore"):  # that the mode is a prototype
        torch.cuda.set_sync_debug_mode("error")
    try:
        step()
    finally:
        torch.cuda.set_sync_debug_mode("default")
