"""The trainer's side: start nurseries, hand jobs to their checkers, and collect the results."""

import json
import os
import secrets
import select
import signal
import site
import subprocess
import sys
import tempfile
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from multiprocessing.connection import Pipe
from pathlib import Path
from typing import Any

from counterplay.errors import CounterplayError
from counterplay.sandbox.children import remove
from counterplay.sandbox.confine import Layers
from counterplay.sandbox.limits import CALLS_WORTH, OUT_OF_MEMORY, Limits

_START = "import sys; sys.path.append(sys.argv.pop(1)); from counterplay.sandbox.nursery import main; main()"
_THREAD_POOLS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "MALLOC_ARENA_MAX")
_REUSE_CHUNK = 64
_OVERWHELMED = {
    128 + signal.SIGPROF: "timeout",
    128 + signal.SIGSEGV: "crashed",
    OUT_OF_MEMORY: "memory_limit",
}


@dataclass(frozen=True)
class Lost:
    """Stands for the result of a job that ended its checker."""

    status: str | None
    """The limit that the job took the checker over; None if it ended for another reason, twice."""


class Worker:
    """A nursery and its checker, in a session of their own, where the terminal's signals do not reach."""

    def __init__(self, work: str, limits: Limits, layers: Layers) -> None:
        self.line, theirs = Pipe()
        self.jobs: deque[int] = deque()
        self.heard = time.monotonic()
        # The nursery makes the folder, so that there is no moment when it has no one to remove it.
        self._root = Path(tempfile.gettempdir()).resolve() / f"counterplay-{secrets.token_hex(8)}"
        plan = {
            "work": work,
            "root": str(self._root),
            "line": theirs.fileno(),
            "limits": asdict(limits),
            "layers": asdict(layers),
        }
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-B", "-c", _START, str(Path(__file__).parents[2]), json.dumps(plan)],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                pass_fds=[theirs.fileno()],
                env=_environment(),
                cwd="/",
                start_new_session=True,
            )

    def close(self) -> tuple[int, str]:
        """End it. Returns its exit code, and the last line of its traceback if it failed by itself."""
        self.line.close()
        try:
            _, errors = self._process.communicate(timeout=30)
        except subprocess.TimeoutExpired:
            self._process.kill()
            _, errors = self._process.communicate()
        remove(self._root)
        failed = self._process.returncode == 1 and b"Traceback" in errors
        return self._process.returncode, errors.decode(errors="replace").splitlines()[-1] if failed else ""


def _environment() -> dict[str, str]:
    """Nothing of the user's but where Python finds its files."""
    environment = dict.fromkeys(_THREAD_POOLS, "1")
    environment |= {
        "PYTHONHASHSEED": "0",
        "PYTHONUTF8": "1",
        "PYTHONUSERBASE": site.getuserbase(),
        "TZ": "UTC",
    }
    for name in ("PYTHONPATH", "PYTHONHOME", "LD_LIBRARY_PATH"):
        if entries := [entry for entry in os.environ.get(name, "").split(os.pathsep) if entry]:
            environment[name] = os.pathsep.join(str(Path(entry).absolute()) for entry in entries)
    return environment


class Pool:
    """Runs `work(children, job)`, named as `module:function`, in up to `size` checkers for all threads."""

    def __init__(self, work: str, limits: Limits, layers: Layers, size: int = 0) -> None:
        self._work, self._limits, self._layers = work, limits, layers
        self._size = size or min(usable_cores(), 16)
        self._idle: list[Worker] = []
        self._places = threading.Semaphore(self._size)

    def run(self, jobs: Sequence[Any], on_result: Callable[[int, Any], None]) -> None:
        """Calls `on_result` with each job's index and its result or Lost, in the order that they end."""
        waiting = deque(range(len(jobs)))
        retried: set[int] = set()
        busy: list[Worker] = []
        try:
            while waiting or busy:
                self._hand_out(jobs, waiting, busy)
                lines = select.poll()  # multiprocessing's `wait` costs a tenth of a quick verdict
                for worker in busy:
                    lines.register(worker.line, select.POLLIN)
                ready = dict(lines.poll(20 if waiting else 1000))  # another thread may free a checker
                for worker in [each for each in busy if each.line.fileno() in ready or self._is_stuck(each)]:
                    self._collect(worker, waiting, retried, on_result)
                    if not worker.jobs:
                        busy.remove(worker)
                        self._idle += [] if worker.line.closed else [worker]
                        self._places.release()
        finally:
            for worker in busy:  # results are still on their way, and the next batch must not get them
                self._places.release()
                if not worker.line.closed:
                    worker.close()

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def _hand_out(self, jobs: Sequence[Any], waiting: deque[int], busy: list[Worker]) -> None:
        while waiting and self._places.acquire(blocking=not busy):
            busy.append(worker := self._free_worker())
            count = min(_REUSE_CHUNK, -(-len(waiting) // self._size)) if self._limits.reuse else 1
            worker.jobs.extend(waiting.popleft() for _ in range(count))
            worker.heard = time.monotonic()
            with suppress(ConnectionError):  # it has died, which _collect will see
                worker.line.send([jobs[index] for index in worker.jobs])

    def _free_worker(self) -> Worker:
        with suppress(IndexError):
            return self._idle.pop()
        try:
            return Worker(self._work, self._limits, self._layers)
        except BaseException:
            self._places.release()
            raise

    def _is_stuck(self, worker: Worker) -> bool:
        return time.monotonic() - worker.heard > CALLS_WORTH * self._limits.wall_seconds

    def _collect(
        self, worker: Worker, waiting: deque[int], retried: set[int], on_result: Callable[[int, Any], None]
    ) -> None:
        index = worker.jobs.popleft()
        try:
            if self._is_stuck(worker) and not worker.line.poll():
                raise EOFError
            result = json.loads(worker.line.recv_bytes())
        except (EOFError, OSError):
            code, failure = worker.close()
            if failure:
                raise CounterplayError(f"The sandbox failed: {failure}") from None
            waiting.extendleft(reversed(worker.jobs))
            worker.jobs.clear()
            if code not in _OVERWHELMED and index not in retried:
                retried.add(index)
                waiting.appendleft(index)
                return
            result = Lost(_OVERWHELMED.get(code))
        worker.heard = time.monotonic()
        on_result(index, result)


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
