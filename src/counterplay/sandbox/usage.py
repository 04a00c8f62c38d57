"""What a child is using at this moment, and the removal of what it left."""

import os
import subprocess
from pathlib import Path
from typing import NamedTuple

import psutil

from counterplay.sandbox.limits import FILE_BYTES, FILES, THREADS

_WAITING = (psutil.STATUS_SLEEPING, psutil.STATUS_STOPPED)


class Usage(NamedTuple):
    cpu_seconds: float
    asleep: bool
    threads: int
    folder_full: bool


def measure(pid: int, folder: Path) -> Usage:
    try:
        process = psutil.Process(pid)
        with process.oneshot():
            times, threads = process.cpu_times(), process.num_threads()
            asleep = process.status() in _WAITING and (not 1 < threads <= THREADS or _all_asleep(process))
    except psutil.Error:  # it has just ended, which its channel will show
        return Usage(0.0, False, 0, False)
    return Usage(times.user + times.system, asleep, threads, _is_full(folder))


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


def _is_full(folder: Path) -> bool:
    count = size = 0
    pending = [str(folder)]
    while pending:
        try:
            with os.scandir(pending.pop()) as entries:
                for entry in entries:
                    count += 1
                    size += entry.stat(follow_symlinks=False).st_size
                    if count > FILES or size > FILE_BYTES:
                        return True
                    if entry.is_dir(follow_symlinks=False):
                        pending.append(entry.path)
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError:  # too deep or unreadable, so it could hide anything
            return True
    return False


def remove(folder: Path) -> None:
    """Unlike shutil.rmtree, these programs cope with any depth and with folders of mode 0."""

    def succeeds(*command: str) -> bool:
        done = subprocess.run([*command, folder], env={"PATH": os.defpath}, capture_output=True)
        return done.returncode == 0

    if folder.exists() and not succeeds("rm", "-rf"):
        succeeds("chmod", "-R", "u+rwx")
        succeeds("rm", "-rf")
