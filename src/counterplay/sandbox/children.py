"""Confined children, as the checker sees them: asked for, measured, and ended."""

import json
import os
import shutil
import signal
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from counterplay.sandbox.limits import (
    FILE_BYTES,
    FILES,
    MIB,
    OUT_OF_MEMORY,
    PROCESSES,
    PROJECT_FILES,
    THREADS,
    Limits,
    Stopped,
)
from counterplay.sandbox.peer import Channel, Peer

_WAITING = (psutil.STATUS_SLEEPING, psutil.STATUS_STOPPED, psutil.STATUS_ZOMBIE)


class Usage(NamedTuple):
    cpu_seconds: float
    asleep: bool
    threads: int
    folder_full: bool
    processes: int
    started_bytes: int
    """The memory in use by the processes that it started. A page that several share counts once."""


def measure(pid: int, folder: Path, spawns: bool) -> Usage:
    members = _group(pid) if spawns else [pid]
    seconds, threads, memory, asleep = 0.0, 0, 0, True
    for member in members[: PROCESSES + 1]:
        with suppress(psutil.Error):  # it has just ended
            process = psutil.Process(member)
            with process.oneshot():
                count = process.num_threads()
                seconds, threads = seconds + sum(process.cpu_times()[:4]), threads + count
                asleep &= process.status() in _WAITING and (not 1 < count <= THREADS or _all_asleep(process))
                if member != pid:
                    held = process.memory_full_info()
                    memory += getattr(held, "pss", held.uss)
    is_full = _is_full(folder, PROJECT_FILES if spawns else FILES)
    return Usage(seconds, asleep, threads, is_full, len(members), memory)


def _group(leader: int) -> list[int]:
    members = []
    for pid in psutil.pids():
        with suppress(OSError):
            members += [pid] if os.getpgid(pid) == leader else []
    return members


def has_ended(pid: int) -> bool:
    """Without reaping it, so that its number is not given to another process before it is killed."""
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.Error:
        return True


def _all_asleep(process: psutil.Process) -> bool:
    if not psutil.LINUX:  # elsewhere the status is that of the whole process
        return True
    try:
        return all(psutil.Process(thread.id).status() in _WAITING for thread in process.threads())
    except psutil.Error:
        return False


def _is_full(folder: Path, most: int) -> bool:
    count = size = 0
    pending = [str(folder)]
    while pending:
        try:
            with os.scandir(pending.pop()) as entries:
                for entry in entries:
                    count += 1
                    size += entry.stat(follow_symlinks=False).st_size
                    if count > most or size > FILE_BYTES:
                        return True
                    if entry.is_dir(follow_symlinks=False):
                        pending.append(entry.path)
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError:  # too deep or unreadable, so it could hide anything
            return True
    return False


def remove(folder: Path) -> None:
    """Where shutil.rmtree gives up, these programs cope with any depth and with folders of mode 0."""
    with suppress(OSError, RecursionError):
        shutil.rmtree(folder)

    def succeeds(*command: str) -> bool:
        done = subprocess.run([*command, folder], env={"PATH": os.defpath}, capture_output=True)
        return done.returncode == 0

    if folder.exists() and not succeeds("rm", "-rf"):
        succeeds("chmod", "-R", "u+rwx")
        succeeds("rm", "-rf")


_LOOK_SECONDS = 0.02


class Child(Peer):
    """Every question raises Stopped once the child has ended or has gone over a limit.

    The limits on time are kept from outside, where the child can neither block nor reset them.
    They count CPU time and time asleep, never time spent waiting for a core.
    """

    def __init__(self, nursery: socket.socket, limits: Limits, spawns: bool = False) -> None:
        self._nursery, self._usual = nursery, limits
        self._pid, (end, self._stdin, self._stdout) = _exchange(nursery, "fork", spawns)
        self._end = socket.socket(fileno=end)
        super().__init__(Channel(self._end, self._watch))
        self.stopped: Stopped | None = None
        self._exit_code: int | None = None
        self.restart_clocks()

    @property
    def bytes_received(self) -> int:
        return self._channel.bytes_received

    def write_stdin(self, data: bytes) -> None:
        os.pwrite(self._stdin, data, 0)

    def read_stdout(self) -> bytes:
        return os.pread(self._stdout, os.fstat(self._stdout).st_size, 0)

    def restart_clocks(self, time_factor: float = 1) -> None:
        self._limits = replace(self._usual, cpu_seconds=self._usual.cpu_seconds * time_factor)
        self._looked = time.monotonic()
        self._cpu: float | None = None
        self._total = 0.0
        self._begin_call()

    def drain(self) -> None:
        """Take the answers that nobody waited for, so that the next question gets its own."""
        with suppress(Stopped):
            while self.answers_due:
                with suppress(Exception):
                    self._answer()

    def close(self) -> None:
        self._kill()
        self._end.close()
        os.close(self._stdin)
        os.close(self._stdout)

    def _begin_call(self) -> None:
        self._began, self._busy, self._asleep = time.monotonic(), 0.0, 0.0

    def _answer(self, may_stop_iteration: bool = False) -> Any:
        if self.stopped:
            raise self.stopped
        self._begin_call()
        try:
            return super()._answer(may_stop_iteration)
        except EOFError as error:
            if error is self.last_error:  # the program's own, from input()
                raise
            self.stopped = self._await_exit()
        except Stopped as stopped:
            self.stopped = stopped
        self._kill()
        raise self.stopped

    def _send(self, message: bytes) -> None:
        if self.stopped:
            raise self.stopped
        try:
            super()._send(message)
        except Stopped as stopped:
            self.stopped = stopped
            self._kill()
            raise

    def _watch(self) -> None:
        now = time.monotonic()
        if now - self._looked < _LOOK_SECONDS:
            return
        usage = Usage(*self._request("look"))
        spent = 0.0 if self._cpu is None else max(usage.cpu_seconds - self._cpu, 0.0)
        self._busy += spent
        self._total += spent
        if usage.asleep:  # a long gap means that the checker was busy, and the child rightly idle
            self._asleep += min(now - self._looked, 5 * _LOOK_SECONDS)
        self._looked, self._cpu = now, usage.cpu_seconds
        limits = self._limits
        if usage.threads > THREADS:
            raise Stopped("process_limit", f"over {THREADS} threads")
        if usage.processes > PROCESSES:
            raise Stopped("process_limit", f"over {PROCESSES} processes")
        if usage.started_bytes > limits.memory_mb * MIB:
            raise Stopped("memory_limit", f"over {limits.memory_mb} MiB in the processes that it started")
        if usage.folder_full:
            raise Stopped("file_limit", "it filled its folder")
        if max(self._busy, self._asleep) > limits.cpu_seconds or now - self._began > limits.wall_seconds:
            raise Stopped("timeout", f"over {limits.cpu_seconds:g} s")
        if self._total > limits.total_seconds:
            raise Stopped("timeout", f"over {limits.total_seconds:g} s in all")

    def _await_exit(self) -> Stopped:
        """Why the channel closed. A program may close it and go on, so the limits still apply."""
        try:
            while not self._request("ended"):
                self._watch()
                time.sleep(0.001)
        except Stopped as stopped:
            return stopped
        code = self._kill()
        if code == OUT_OF_MEMORY:
            return Stopped("memory_limit", f"over {self._limits.memory_mb} MiB")
        if code == -signal.SIGXFSZ:
            printed = os.fstat(self._stdout).st_size >= FILE_BYTES
            return Stopped("output_limit" if printed else "file_limit", f"over {FILE_BYTES // MIB} MiB")
        if code < 0:
            return Stopped("crashed", signal.strsignal(-code) or f"signal {-code}")
        return Stopped("exited", f"it exited with status {code}", code)

    def _kill(self) -> int:
        if self._exit_code is None:
            self._exit_code = int(self._request("kill"))
        return self._exit_code

    def _request(self, verb: str) -> Any:
        return _exchange(self._nursery, verb, self._pid)[0]


def _exchange(nursery: socket.socket, *request: Any) -> tuple[Any, list[int]]:
    """The nursery's answer, and any descriptors that came with it."""
    try:
        nursery.send(json.dumps(request).encode())
        answer, descriptors, _, _ = socket.recv_fds(nursery, 256, 3)
        return json.loads(answer), descriptors
    except (OSError, ValueError):
        os._exit(1)  # the nursery is gone; an exception would be blamed on the sample


class Children:
    def __init__(self, nursery: socket.socket, limits: Limits) -> None:
        self._nursery, self.limits = nursery, limits
        self._kept: dict[str, Child] = {}

    def preload(self, module: str) -> None:
        """Have later children start with one of our modules, which is too heavy to give to all.

        Its `warm_up`, if it has one, is called once in their parent.
        """
        _exchange(self._nursery, "import", module)

    @contextmanager
    def fresh(self, spawns: bool = False) -> Iterator[Child]:
        """With `spawns`, the child may start processes of its own."""
        child = Child(self._nursery, self.limits, spawns)
        try:
            yield child
        finally:
            child.close()

    @contextmanager
    def for_role(self, role: str) -> Iterator[Child]:
        """A fresh child; or under `reuse`, the one that last had this role, if it is still sound."""
        child = self._kept.pop(role, None) or Child(self._nursery, self.limits)
        child.restart_clocks()
        try:
            yield child
        finally:
            if self.limits.reuse:
                child.drain()
            if self.limits.reuse and not child.stopped:
                self._kept[role] = child
            else:
                child.close()
