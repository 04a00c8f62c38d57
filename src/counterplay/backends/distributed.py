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
"""For a sum or a gather of tensors, which all ranks begin at about the same time."""
WITHOUT_END = timedelta(days=365)
"""For a rank that is at work, such as on a judge's batch. One that has died is noticed at once."""


class RankLost(WriteError):
    """A save needs every rank, so there is no use in trying one."""


class Several(Ranks):
    """Inside `each`, a rank is on its own: what it calls there is not shared out again."""

    def __init__(self, state: PartialState) -> None:
        self._state, self._inside = state, False
        self._objects = distributed.new_group(backend="gloo", timeout=WITHOUT_END)
        self.after_work: Callable[[], None] = lambda: None
        """What a rank does inside `each` once its own work is over, until all ranks' is."""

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
        except RankLost:
            raise
        except CounterplayError as error:
            own = error
        except RuntimeError as error:
            if isinstance(error, distributed.DistError) or "gloo" in str(error):  # in a sharded layer
                raise _lost(error) from error
            raise
        finally:
            self._inside = False
        results: list[Any] = [None] * self.count
        with _noticing_loss():
            self.after_work()
            distributed.all_gather_object(results, own, self._objects)
        for result in results:
            if isinstance(result, CounterplayError):
                raise result
        return results

    def add_up(self, tensor: Any) -> None:
        if not self._inside:
            with _noticing_loss():
                distributed.all_reduce(tensor)

    def most(self, number: int) -> int:
        """The largest of the ranks' numbers, even inside `each`."""
        numbers_1 = torch.tensor([number])
        with _noticing_loss():
            distributed.all_reduce(numbers_1, distributed.ReduceOp.MAX, self._objects)
        return int(numbers_1)


@contextmanager
def _noticing_loss() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise _lost(error) from error


def _lost(error: RuntimeError) -> RankLost:
    return RankLost(
        "another rank has died or cannot be reached. The same command resumes from the last checkpoint.\n"
        f"torch said: {_cause(error)}"
    )


def _cause(error: Exception) -> str:
    """NCCL gives the cause on its last line. Any C++ stack comes after."""
    return " ".join(str(error).partition("Exception raised from")[0].split())


@contextmanager
def joined(device: str) -> Iterator[Ranks]:
    """With `auto` or `cuda` each rank takes a GPU of its own. With `cuda:N`, a host's ranks share one."""
    gpus = torch.cuda.device_count() if device in ("auto", "cuda") else 0
    if 0 < gpus < (here := int(os.environ.get("LOCAL_WORLD_SIZE", "1"))):
        raise InputError(f"there are {here} ranks on this host, but {gpus} GPUs. Lower --nproc-per-node.")
    try:
        try:
            state = PartialState(cpu=not gpus, backend="nccl" if gpus else "gloo", timeout=PATIENCE)
            ranks = Several(state)
            # NCCL connects at its first use, which would otherwise come after the first step's sampling.
            distributed.all_reduce(torch.zeros(1, device=state.device))
        except (RuntimeError, ValueError) as error:
            hint = "NCCL_DEBUG=WARN prints more, and NCCL" if gpus else "GLOO"
            raise CounterplayError(
                f"the ranks could not connect: {_cause(error)}\n"
                f"{hint}_SOCKET_IFNAME picks the network interface."
            ) from error
        yield ranks
    finally:
        if distributed.is_initialized():
            distributed.destroy_process_group()
