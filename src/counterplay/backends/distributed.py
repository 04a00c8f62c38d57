"""Several ranks, as torchrun starts them. Gradients go over NCCL where each has a GPU; all else over gloo."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import torch
from accelerate import PartialState
from torch import distributed

from counterplay.errors import CounterplayError, InputError
from counterplay.ranks import Ranks, Result
from counterplay.runs.folder import WriteError

PATIENCE = timedelta(hours=2)
"""How long a rank waits for one that is alive. One that has died is noticed at once."""


class RankLost(WriteError):
    """A save needs every rank, so there is no use in trying one."""


class Several(Ranks):
    """Inside `each`, a rank is on its own: what it calls there is not shared out again."""

    def __init__(self, state: PartialState) -> None:
        self._state, self._inside = state, False
        self._objects = distributed.new_group(backend="gloo", timeout=PATIENCE)

    @property
    def index(self) -> int:
        return 0 if self._inside else int(self._state.process_index)

    @property
    def count(self) -> int:
        return 1 if self._inside else int(self._state.num_processes)

    def each(self, work: Callable[[], Result]) -> list[Result]:
        if self._inside:
            return [work()]
        self._inside = True
        try:
            own: Result | CounterplayError = work()
        except CounterplayError as error:
            own = error
        finally:
            self._inside = False
        results: list[Any] = [None] * self.count
        with _noticing_loss():
            distributed.all_gather_object(results, own, self._objects)
        for result in results:
            if isinstance(result, CounterplayError):
                raise result
        return results

    def add_up(self, tensor: Any) -> None:
        if not self._inside:
            with _noticing_loss():
                distributed.all_reduce(tensor)


@contextmanager
def _noticing_loss() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise RankLost(
            "another rank has died or cannot be reached. The same command resumes from the last checkpoint."
        ) from error


@contextmanager
def joined(device: str) -> Iterator[Ranks]:
    """With `auto` or `cuda` each rank takes a GPU of its own. With `cuda:N`, a host's ranks share one."""
    gpus = torch.cuda.device_count() if device in ("auto", "cuda") else 0
    if 0 < gpus < (here := int(os.environ.get("LOCAL_WORLD_SIZE", "1"))):
        raise InputError(f"there are {here} ranks on this host, but {gpus} GPUs. Lower --nproc-per-node.")
    state = PartialState(cpu=not gpus, backend="nccl" if gpus else "gloo", timeout=PATIENCE)
    try:
        yield Several(state)
    finally:
        distributed.destroy_process_group()
