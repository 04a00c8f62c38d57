"""Runs in processes of their own, so that one can fail, even be killed, while the rest go on."""

import logging
import multiprocessing
import os
import sys
import threading
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from multiprocessing.context import ForkServerContext, SpawnContext
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any, cast

from counterplay.commands.train import run
from counterplay.errors import CounterplayError, InputError
from counterplay.recipes.schema import Recipe
from counterplay.runs.folder import RunFolder
from counterplay.runs.state import Progress

log = logging.getLogger("counterplay")

Result = dict[str, Any] | CounterplayError


@dataclass(frozen=True)
class Job:
    recipe: Recipe
    out: Path
    start: Path | None = None
    """An earlier job's folder, whose warm start this one shares."""


def run_all(
    jobs: Sequence[Job],
    slots: Sequence[str | None],
    show: Callable[[str, Progress], None],
    heartbeat: Callable[[], None],
) -> dict[Path, Result]:
    """Each job's summary or failure. A slot is a GPU's id, or None for a share of the CPU."""
    context, waiting, free = _context(jobs, slots), list(jobs), list(slots)
    running: dict[Connection, tuple[Job, str | None, BaseProcess]] = {}
    results: dict[Path, Result] = {}
    try:
        while waiting or running:
            heartbeat()
            ready = (
                j for j in waiting if not j.start or j.start in results or RunFolder(j.start).checkpoints()
            )
            if free and (job := next(ready, None)):
                waiting.remove(job)
                (inbox, outbox), slot = context.Pipe(duplex=False), free.pop(0)
                process = context.Process(target=_work, args=(job, slot, dict(os.environ), outbox))
                process.start()
                outbox.close()
                running[inbox] = job, slot, process
                continue
            for inbox in cast(list[Connection], wait(list(running), timeout=0.2)):
                job, slot, ending = running[inbox]
                try:
                    message = inbox.recv()
                except EOFError:
                    ending.join()
                    results.setdefault(
                        job.out, CounterplayError(f"its process died (status {ending.exitcode}).")
                    )
                    running.pop(inbox)
                    free.append(slot)
                    continue
                if isinstance(message, Progress):
                    show(job.out.name, message)
                elif isinstance(message, str):
                    log.warning("%s: %s", job.out.name, message)
                else:
                    results[job.out] = message
    finally:
        for _, _, ending in running.values():
            ending.terminate()  # each saves and stops
        for _, _, ending in running.values():
            ending.join()
    return results


def _context(jobs: Sequence[Job], slots: Sequence[str | None]) -> ForkServerContext | SpawnContext:
    """Importing torch takes as long as a short run, so on a CPU it is done once. CUDA survives no fork."""
    if (
        any(slots)
        or any(job.recipe.model.device.startswith("cuda") for job in jobs)
        or sys.platform != "linux"
    ):
        return multiprocessing.get_context("spawn")
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["counterplay.commands.preloaded"])
    return context


class _Relay(logging.Handler):
    def __init__(self, outbox: Connection) -> None:
        super().__init__(logging.WARNING)
        self._outbox = outbox

    def emit(self, record: logging.LogRecord) -> None:
        self._outbox.send(record.getMessage())


def _work(job: Job, gpu: str | None, environment: dict[str, str], outbox: Connection) -> None:
    os.environ.clear()  # a fork server keeps the one that it was started with
    os.environ.update(environment)
    os.setsid()  # Ctrl-C comes once, from the parent, and not also from the terminal
    os.dup2(2, 1)  # what a user's plug-in prints must not end up in the parent's JSON
    if gpu is not None:
        os.environ["CUDA_VISIBLE_DEVICES"] = gpu
    threading.Thread(target=_end_with_parent, daemon=True).start()
    log.handlers, log.propagate = [_Relay(outbox)], False
    try:
        outbox.send(run(job.recipe, job.out, outbox.send, job.start))
    except CounterplayError as error:
        outbox.send((InputError if isinstance(error, InputError) else CounterplayError)(str(error)))
    except Exception:
        outbox.send(CounterplayError(traceback.format_exc()))


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)  # at once, so that a restart finds the folder free
