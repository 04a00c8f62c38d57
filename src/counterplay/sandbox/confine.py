"""Confine the calling process, for good, with the layers that the platform has.

Landlock and seccomp go through landlockpy and seccompy, which are typed, need no system library
and know current kernels. (`landlock` handles only files and `pyseccomp` was last released in 2021.)
"""

import ctypes
import os
import resource
import signal
import sys
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Literal

from landlockpy import AccessFS, Ruleset, Scope

from counterplay.sandbox.fallbacks import enter_mounts, enter_seatbelt
from counterplay.sandbox.limits import FILE_BYTES, MIB, OPEN_FILES, RECURSION, STACK_BYTES, Limits
from counterplay.sandbox.syscalls import compile_filter

_PR_SET_PDEATHSIG = 1
_PRCTL = getattr(ctypes.CDLL(None), "prctl", None)
_READ = AccessFS.READ_FILE | AccessFS.READ_DIR
_OWN = (
    _READ
    | AccessFS.WRITE_FILE
    | AccessFS.TRUNCATE
    | AccessFS.MAKE_REG
    | AccessFS.MAKE_DIR
    | AccessFS.REMOVE_FILE
    | AccessFS.REMOVE_DIR
    | AccessFS.REFER
)


@dataclass(frozen=True)
class Layers:
    paths: Literal["landlock", "mounts", "seatbelt"] | None = "landlock"
    """What keeps a process to Python's files and its own folder."""
    seccomp: bool = True


class Cell:
    """A private folder and the rules around it, prepared once for the processes that use it in turn."""

    def __init__(self, folder: Path, readable: list[Path], layers: Layers) -> None:
        self.folder, self._readable, self._layers = folder, readable, layers
        self._ruleset = _landlock(folder, readable) if layers.paths == "landlock" else None
        self._filter = compile_filter(paths_confined=layers.paths is not None) if layers.seccomp else None

    def enter(self, keep: tuple[int, ...]) -> None:
        """Of the inherited descriptors, only `keep`, stdin and stdout stay open."""
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        if self._ruleset:
            self._ruleset.restrict()
        elif self._layers.paths == "mounts":
            enter_mounts(self.folder, self._readable)
        elif self._layers.paths == "seatbelt":
            enter_seatbelt(self.folder, self._readable)
        os.chdir(self.folder)
        os.environ["HOME"] = os.environ["TMPDIR"] = tempfile.tempdir = str(self.folder)
        edges = [2, *sorted(keep), 1 << 16]
        for low, high in pairwise(edges):
            os.closerange(low + 1, high)
        if _PRCTL:
            _PRCTL(_PR_SET_PDEATHSIG, signal.SIGKILL.value)
        if self._filter:
            self._filter.load()


def _landlock(folder: Path, readable: list[Path]) -> Ruleset:
    ruleset = Ruleset(scoped=Scope.SIGNAL | Scope.ABSTRACT_UNIX_SOCKET)
    for path in readable:
        ruleset.allow_path(path, _READ if path.is_dir() else AccessFS.READ_FILE)
    for entry in sys.path:
        if Path(entry).is_dir() and any(path.parent == Path(entry) for path in readable):
            ruleset.allow_path(entry, AccessFS.READ_DIR)  # the import system lists a folder to search it
    ruleset.allow_path(os.devnull, AccessFS.READ_FILE | AccessFS.WRITE_FILE)
    ruleset.allow_path(folder, _OWN)
    return ruleset


def limit_child(limits: Limits) -> None:
    _cap(resource.RLIMIT_AS, limits.memory_mb * MIB)
    _cap(resource.RLIMIT_FSIZE, FILE_BYTES)
    _cap(resource.RLIMIT_NOFILE, OPEN_FILES)
    _cap(resource.RLIMIT_CORE, 0)
    with suppress(ValueError):  # only the soft limit: programs often raise it further themselves
        resource.setrlimit(resource.RLIMIT_STACK, (STACK_BYTES, resource.getrlimit(resource.RLIMIT_STACK)[1]))
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    sys.setrecursionlimit(RECURSION)


def limit_checker(limits: Limits) -> None:
    """Looser than a child's: it holds both results, and a user's tests may map large libraries."""
    _cap(resource.RLIMIT_DATA, 4 * max(limits.memory_mb, 1024) * MIB)
    _cap(resource.RLIMIT_CORE, 0)
    sys.setrecursionlimit(RECURSION // 10)


def _cap(which: int, most: int) -> None:
    with suppress(ValueError):  # a lower limit is already in force, or macOS refuses this one
        resource.setrlimit(which, (most, most))
