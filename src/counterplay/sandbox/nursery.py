"""The parent of one checker and of its children.

It forks the checker first and gives it the only line to the trainer. So it never sees a task, and
no expected value is in the memory that a child inherits. It runs no code but its own, which is why
it can stay unconfined to measure, kill and clean up.
"""

import gc
import importlib
import json
import os
import select
import signal
import socket
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NoReturn

from counterplay.sandbox.children import Children, has_ended, measure, remove
from counterplay.sandbox.confine import (
    Cell,
    Layers,
    adopt_orphans,
    importable_files,
    limit_checker,
    limit_child,
    program_files,
    python_files,
)
from counterplay.sandbox.limits import OUT_OF_MEMORY, Limits
from counterplay.sandbox.peer import Channel, Peer

Work = Callable[[Children, Any], Any]
"""Runs in the checker: from a job to a result that JSON can hold."""


class Nursery:
    def __init__(self, root: Path, limits: Limits, layers: Layers) -> None:
        self._root, self._limits, self._layers = root, limits, layers
        self._readable = python_files()
        self._programs = program_files()
        self._vacant: list[Cell] = []
        self._cells: dict[int, Cell] = {}

    def fork_checker(self, work: Work, trainer: int, line: socket.socket) -> int:
        cell = self._new_cell(self._readable + importable_files())

        def check() -> None:
            os.dup2(1, 0)  # /dev/null, in place of the pipe that tells of the trainer's end
            limit_checker(self._limits)
            cell.enter(keep=(trainer, line.fileno()))
            _check_forever(work, Connection(trainer), Children(line, self._limits))

        return self._fork(cell, check)

    def serve(self, line: socket.socket) -> None:
        """Answer the checker until it ends or the trainer does. Only the trainer holds our stdin open."""
        trainer = os.getppid()
        while True:
            ready, _, _ = select.select([line, sys.stdin], [], [], 1)
            if sys.stdin in ready or os.getppid() != trainer:  # a fork of the trainer may hold it too
                return
            if ready:
                match json.loads(line.recv(256) or b"null"):
                    case None:
                        return
                    case ["fork", spawns]:
                        self._fork_child(line, spawns)
                    case ["import", name] if name.startswith("counterplay."):
                        if name not in sys.modules:
                            getattr(importlib.import_module(name), "warm_up", lambda: None)()
                            gc.freeze()
                        line.send(b"null")
                    case ["look", pid]:
                        cell = self._cells[pid]
                        line.send(json.dumps(measure(pid, cell.folder, cell.spawns)).encode())
                    case ["ended", pid]:
                        line.send(json.dumps(has_ended(pid)).encode())
                    case ["kill", pid]:
                        line.send(json.dumps(self.kill(pid)).encode())

    def kill(self, pid: int) -> int:
        cell = self._cells.pop(pid)
        for send in (os.kill, os.killpg):
            with suppress(ProcessLookupError, PermissionError):
                send(pid, signal.SIGKILL)
        _, status = os.waitpid(pid, 0)
        with suppress(ChildProcessError):
            while cell.spawns:  # nothing may still write to the folder as it is removed
                os.waitpid(-pid, 0)
        if cell.spawns or any(cell.folder.iterdir()):
            remove(cell.folder)
        else:
            self._vacant.append(cell)
        return os.waitstatus_to_exitcode(status)

    def close(self) -> None:
        for pid in list(self._cells):
            self.kill(pid)

    def _fork_child(self, line: socket.socket, spawns: bool) -> None:
        if spawns:
            cell = self._new_cell(self._readable + self._programs, spawns)
        else:
            cell = self._vacant.pop() if self._vacant else self._new_cell(self._readable)
        ours, theirs = socket.socketpair()
        stdin, stdout = _nameless_file(), _nameless_file()

        def obey() -> None:
            os.dup2(stdin, 0)
            os.dup2(stdout, 1)
            limit_child(self._limits, spawns)
            cell.enter(keep=(theirs.fileno(),))
            Peer(Channel(theirs), obedient=True).serve_forever()

        with ours, theirs:
            pid = self._fork(cell, obey)
            socket.send_fds(line, [b"%d" % pid], [ours.fileno(), stdin, stdout])
        os.close(stdin)
        os.close(stdout)

    def _new_cell(self, readable: list[Path], spawns: bool = False) -> Cell:
        return Cell(Path(tempfile.mkdtemp(dir=self._root)), readable, self._layers, spawns)

    def _fork(self, cell: Cell, body: Callable[[], None]) -> int:
        pid = os.fork()
        if pid == 0:
            _live(body)
        self._cells[pid] = cell
        return pid


def _live(body: Callable[[], None]) -> NoReturn:
    """Run a forked process, which must never return into its parent's code."""
    code = 1
    try:
        os.setpgid(0, 0)
        body()
    except SystemExit as error:
        code = error.code & 0xFF if isinstance(error.code, int) else int(error.code is not None)
    except MemoryError:
        code = OUT_OF_MEMORY
    finally:
        os._exit(code)


def _check_forever(work: Work, trainer: Connection, children: Children) -> None:
    while True:
        for job in trainer.recv():
            # SIGPROF kills, so it also ends a comparison that is stuck inside one C call.
            signal.setitimer(signal.ITIMER_PROF, max(children.limits.total_seconds, 10))
            trainer.send_bytes(json.dumps(work(children, job)).encode())


def _nameless_file() -> int:
    """A real file and not a pipe, because programs ask for the size of their input."""
    if hasattr(os, "memfd_create"):
        return os.memfd_create("stream")
    descriptor, name = tempfile.mkstemp()
    Path(name).unlink()
    return descriptor


def main() -> NoReturn:
    """Exits with the checker's signal, if one ended it."""
    plan = json.loads(sys.argv.pop())
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)  # a job scheduler sends these to every process of a job
    for name in [name for name in os.environ if name.startswith(("PYTHON", "LD_"))]:
        del os.environ[name]
    sys.set_int_max_str_digits(0)
    adopt_orphans()
    module, _, name = plan["work"].partition(":")
    work = getattr(importlib.import_module(module), name)
    root = Path(plan["root"])
    root.mkdir(mode=0o700)
    try:
        nursery = Nursery(root, Limits(**plan["limits"]), Layers(**plan["layers"]))
        ours, theirs = socket.socketpair()
        gc.freeze()  # or a collection in a child would copy every page that it shares
        try:
            checker = nursery.fork_checker(work, plan["line"], theirs)
            os.close(plan["line"])
            theirs.close()
            with suppress(ConnectionError):
                nursery.serve(ours)
            code = nursery.kill(checker)
        finally:
            nursery.close()
    finally:
        remove(root)
    os._exit(128 - code if code < 0 else code)
