"""CUDA graphs. Launching a decoding step's hundreds of small kernels would take longer than running them."""

import gc
import warnings
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import cache

import torch

Step = Callable[[], None]


class Graphs:
    """Each step is recorded when it first runs. All share one pool of memory, so none may return a tensor."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._recorded: dict[Hashable, Step] = {}
        self._last: torch.cuda.CUDAGraph | None = None  # it keeps the pool

    def forget(self) -> None:
        self._recorded.clear()

    def run(self, key: Hashable, step: Step) -> None:
        if self._device.type != "cuda":
            step()
        elif replay := self._recorded.get(key):
            replay()
        else:
            with self._aside():
                _without_waiting(step)
            self._recorded[key] = self.record(step)

    def record(self, step: Step) -> Step:
        """Without running it. Its kernels must have run before."""
        if self._device.type != "cuda":
            return step
        # Not by `torch.cuda.graph`, which empties the allocator's cache and so slows all that follows.
        graph, collects = torch.cuda.CUDAGraph(), gc.isenabled()
        gc.disable()  # freeing another graph would spoil the recording
        try:
            with self._aside():
                graph.capture_begin(self._last.pool() if self._last else None, "thread_local")
                try:
                    step()
                finally:
                    graph.capture_end()
        finally:
            if collects:
                gc.enable()
        self._last = graph
        return graph.replay

    @contextmanager
    def _aside(self) -> Iterator[None]:
        usual, side = torch.cuda.current_stream(self._device), _side_stream(self._device)
        side.wait_stream(usual)
        try:
            with torch.cuda.stream(side):
                yield
        finally:
            usual.wait_stream(side)


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


def _without_waiting(step: Step) -> None:
    """A model that reads a result back, as some routers do, must fail here and not inside a recording."""
    with warnings.catch_warnings(action="ignore"):  # that the mode is a prototype
        torch.cuda.set_sync_debug_mode("error")
    try:
        step()
    finally:
        torch.cuda.set_sync_debug_mode("default")
