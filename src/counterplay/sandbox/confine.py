"""Confine the calling process, for good, with the layers that the platform has.

Landlock and seccomp go through landlockpy and seccompy, which are typed, need no system library
and know current kernels. (`landlock` handles only files and `pyseccomp` was last released in 2021.)
Where Landlock is missing, a mount namespace or macOS's Seatbelt keeps a process to its files. Those two call
libc directly: no kept binding covers them, and `os.unshare` needs Python 3.12.
"""

import _multiprocessing  # type: ignore[import-not-found]
import ctypes
import errno
import fcntl
import json
import mimetypes
import mmap
import os
import resource
import signal
import site
import socket
import sys
import sysconfig
import tempfile
import termios
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any, ClassVar, Literal

from landlockpy import AccessFS, Ruleset, Scope
from seccompy import Action, ArgCmp, CmpOp, Filter, supported, syscall_nr

from counterplay.sandbox.limits import (
    FILE_BYTES,
    MIB,
    OPEN_FILES,
    PROJECT_OPEN_FILES,
    RECURSION,
    STACK_BYTES,
    Limits,
)

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_LIBC = ctypes.CDLL(None, use_errno=True)
_PRCTL = getattr(_LIBC, "prctl", None)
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
    """A private folder and the rules around it, prepared once for the processes that use it in turn.

    One that `spawns` may start processes, which inherit the rules and cannot leave its process group.
    They can signal each other only from Linux 6.12, where Landlock keeps signals inside.
    """

    def __init__(self, folder: Path, readable: list[Path], layers: Layers, spawns: bool = False) -> None:
        self.folder, self.spawns, self._readable, self._layers = folder, spawns, readable, layers
        self._ruleset = _landlock(folder, readable, spawns) if layers.paths == "landlock" else None
        signals = spawns and self._ruleset is not None and Scope.SIGNAL in self._ruleset.scoped
        self._filter = compile_filter(layers.paths is not None, spawns, signals) if layers.seccomp else None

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
        if self.spawns:
            path = f"{Path(sys.executable).parent}{os.pathsep}{os.defpath}"
            os.environ.update(PATH=path, PYTHONHASHSEED="0", PYTHONUTF8="1", PYTHONDONTWRITEBYTECODE="1")
            vars(_multiprocessing)["SemLock"] = _Semaphore
        edges = [2, *sorted(keep), 1 << 16]
        for low, high in pairwise(edges):
            os.closerange(low + 1, high)
        if _PRCTL:
            _PRCTL(_PR_SET_PDEATHSIG, signal.SIGKILL.value)
        if self._filter:
            self._filter.load()


class _Semaphore(_multiprocessing.SemLock):  # type: ignore[misc]
    """For multiprocessing, whose own are files in /dev/shm. This one is in memory that a fork shares."""

    _memory: ClassVar[list[ctypes.c_char]] = []

    def __new__(cls, kind: int, value: int, most: int, *_: object) -> Any:
        cls._memory.append(memory := ctypes.c_char.from_buffer(mmap.mmap(-1, mmap.PAGESIZE)))
        _check(_LIBC.sem_init(ctypes.byref(memory), 1, value))
        return cls._rebuild(ctypes.addressof(memory), kind, most, None)


def adopt_orphans() -> None:
    """So that this process can wait for all that its children start."""
    if _PRCTL:
        _PRCTL(_PR_SET_CHILD_SUBREAPER, 1)


def _landlock(folder: Path, readable: list[Path], spawns: bool) -> Ruleset:
    ruleset = Ruleset(scoped=Scope.SIGNAL | Scope.ABSTRACT_UNIX_SOCKET)
    execute = AccessFS.EXECUTE if spawns else AccessFS(0)
    for path in readable:
        ruleset.allow_path(path, execute | (_READ if path.is_dir() else AccessFS.READ_FILE))
    for entry in sys.path:
        if Path(entry).is_dir() and any(path.parent == Path(entry) for path in readable):
            ruleset.allow_path(entry, AccessFS.READ_DIR)  # the import system lists a folder to search it
    ruleset.allow_path(os.devnull, AccessFS.READ_FILE | AccessFS.WRITE_FILE)
    ruleset.allow_path(folder, _OWN | AccessFS.MAKE_SYM if spawns else _OWN)
    return ruleset


def limit_child(limits: Limits, spawns: bool) -> None:
    _cap(resource.RLIMIT_AS, limits.memory_mb * MIB)
    _cap(resource.RLIMIT_FSIZE, FILE_BYTES)
    _cap(resource.RLIMIT_NOFILE, PROJECT_OPEN_FILES if spawns else OPEN_FILES)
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


_SYSTEM = (
    "/lib",
    "/lib64",
    "/usr/lib",
    "/usr/lib64",
    "/usr/local/lib",
    "/usr/share/zoneinfo",
    *map(str, mimetypes.knownfiles),  # `mimetypes` raises if one exists and cannot be read
    "/etc/ld.so.cache",
    "/dev/urandom",
)
_INSTALLED = ("site-packages", "dist-packages")


def python_files() -> list[Path]:
    """The standard library, installed packages and shared libraries.

    Not all of sys.path, which an editable install extends to a checkout with its data and runs.
    """
    return _existing(
        [
            *_SYSTEM,
            Path(sys.base_prefix, "lib"),
            sysconfig.get_path("stdlib"),
            sysconfig.get_path("platstdlib"),
            *site.getsitepackages(),
            *(entry for entry in sys.path if Path(entry).name in _INSTALLED),
        ]
    )


def program_files() -> list[Path]:
    """The system's programs, and what Python needs to start again."""
    links = [Path(sys.executable)]
    while links[-1].is_symlink():  # under mounts, each link on the way must be there too
        links.append(Path(os.path.normpath(links[-1].parent.resolve() / links[-1].readlink())))
    return _existing(["/bin", "/usr/bin", links[0].parent, *links[1:], Path(sys.prefix, "pyvenv.cfg")])


def importable_files() -> list[Path]:
    """For tests alone: the modules and packages of editable installs and of PYTHONPATH, not their folders."""
    standard = python_files()
    found: list[Path | str] = []
    for folder in _existing(sys.path):
        if not any(folder.is_relative_to(root) for root in standard):
            found += [*folder.glob("*.py"), *(marker.parent for marker in folder.glob("*/__init__.py"))]
    for name, module in list(sys.modules.items()):
        if name.startswith("__editable__"):  # setuptools maps such packages through an import hook
            for place in getattr(module, "MAPPING", {}).values():
                found += [place, f"{place}.py"]
    return _existing(found)


def _existing(paths: Iterable[Path | str]) -> list[Path]:
    return [path for path in dict.fromkeys(Path(path).absolute() for path in paths) if path.exists()]


_ALWAYS = """
    read write readv writev pread64 pwrite64 lseek close dup dup2 dup3 pipe pipe2 ftruncate fsync
    stat lstat fstat newfstatat statx access faccessat faccessat2 readlink readlinkat getdents64 getcwd chdir
    mmap munmap mremap mprotect madvise brk futex set_robust_list rseq exit exit_group restart_syscall
    rt_sigaction rt_sigprocmask rt_sigreturn rt_sigsuspend sigaltstack pause alarm setitimer
    clock_gettime clock_getres gettimeofday time times nanosleep clock_nanosleep sched_yield sched_getaffinity
    poll ppoll select pselect6 epoll_create1 epoll_ctl epoll_wait epoll_pwait
    sendto recvfrom recvmsg getsockname getsockopt
    getpid getppid gettid getuid geteuid getgid getegid getrusage getrandom uname sysinfo umask
"""
_BY_PATH = "mkdir mkdirat rmdir unlink unlinkat rename renameat renameat2"
_SPAWNING = """
    fork vfork execve wait4 waitid getpgid getpgrp getsid getgroups arch_prctl set_tid_address close_range
    fchdir fdatasync flock statfs fstatfs fadvise64 sendfile sendmsg shutdown getitimer rt_sigtimedwait
"""
_NEW_NAMESPACE_OR_PARENT = 0x7E020000 | 0x8000
_WRITING = os.O_ACCMODE | os.O_CREAT | os.O_TRUNC
_CLONE_THREAD = 0x10000
_SOCKET_TYPE = 0xF


@cache
def compile_filter(paths_confined: bool, spawns: bool = False, signals: bool = False) -> Filter:
    """The seccomp filter: the system calls that computing needs. Every other one fails with EPERM.

    Unless another layer confines paths, files can be opened only for reading. `signals` is for where
    Landlock keeps them to the processes that this one starts.
    """
    if not supported():  # this also finds libc, which would otherwise cost every child milliseconds
        raise OSError("the kernel has no seccomp filters")
    rules = Filter(Action.ERRNO | errno.EPERM)

    def allow(name: str, *conditions: ArgCmp) -> None:
        with suppress(ValueError):  # ARM lacks the older calls
            rules.allow(syscall_nr(name), args=conditions)

    def equal(index: int, value: int) -> ArgCmp:
        return ArgCmp(index, CmpOp.EQ, value)

    def masked(index: int, mask: int, value: int) -> ArgCmp:
        return ArgCmp(index, CmpOp.MASKED_EQ, value, mask)

    for name in _ALWAYS.split():
        allow(name)
    for name, flags in (("open", 1), ("openat", 2)):
        if paths_confined:
            # Truncating a file that is opened for reading gets past Landlock before Linux 6.2.
            allow(name, masked(flags, os.O_TRUNC, 0))
            allow(name, masked(flags, os.O_ACCMODE, os.O_WRONLY))
            allow(name, masked(flags, os.O_ACCMODE, os.O_RDWR))
        else:
            allow(name, masked(flags, _WRITING, 0))
    for name in _BY_PATH.split() if paths_confined else ():
        allow(name)
    allow("clone", masked(0, _CLONE_THREAD, _CLONE_THREAD))
    if spawns:
        allow("clone", masked(0, _NEW_NAMESPACE_OR_PARENT, 0))
        for name in (*_SPAWNING.split(), *(("symlink", "symlinkat") if paths_confined else ())):
            allow(name)
        for command in (fcntl.F_GETLK, fcntl.F_SETLK, fcntl.F_SETLKW):  # SQLite's
            allow("fcntl", equal(1, command))
        # Landlock does not cover a file's mode and times. Setting them does nothing, so that copying works.
        for name in ("chmod", "fchmod", "fchmodat", "listxattr", "llistxattr"):
            with suppress(ValueError):
                rules.errno(syscall_nr(name), 0)
        rules.errno("utimensat", 0, args=[ArgCmp(2, CmpOp.NE, 0)])
    for name in ("kill", "tgkill") if signals else ():
        allow(name)
    rules.errno("clone3", errno.ENOSYS)  # its flags cannot be filtered; libc then falls back on clone
    # asyncio needs a pair of sockets. A datagram pair could be pointed at another address.
    allow("socketpair", equal(0, socket.AF_UNIX), masked(1, _SOCKET_TYPE, socket.SOCK_STREAM))
    allow("prlimit64", equal(0, 0), equal(2, 0))
    allow("prlimit64", equal(0, 0), equal(1, resource.RLIMIT_STACK))
    # Not F_SETOWN or FIOSETOWN, which send signals, nor locks, which would block other processes.
    allow("fcntl", ArgCmp(1, CmpOp.LE, fcntl.F_SETFL))
    allow("fcntl", equal(1, fcntl.F_DUPFD_CLOEXEC))
    for request in (termios.FIONBIO, termios.FIOCLEX, termios.FIONCLEX):
        allow("ioctl", equal(1, request))
    rules.errno("ioctl", errno.ENOTTY)
    assert rules.program  # compiled here once, not in every child
    return rules


_NAMESPACE = Path("/proc/self/ns/mnt")
_NEW_MOUNTS, _NEW_USER = 0x20000, 0x10000000
_READ_ONLY, _REMOUNT, _BIND, _RECURSIVE, _PRIVATE = 0x1, 0x20, 0x1000, 0x4000, 0x40000
_LOCKED = 0x2 | 0x4 | 0x8  # nosuid, nodev and noexec, which a remount must keep


def enter_mounts(folder: Path, readable: list[Path]) -> None:
    """Change root to a tree in memory that holds read-only views of `readable`, and a writable `folder`.

    The mounts exist only in this process's namespace, so removing the folder cannot reach through them.
    It relies on seccomp to refuse further mounts and changes of root.
    """
    shared = _NAMESPACE.readlink()
    if _LIBC.unshare(_NEW_MOUNTS):
        _become_own_root()
    if _NAMESPACE.readlink() == shared:  # an emulated kernel may report success and make none
        raise OSError("no mount namespace was made")
    _mount("none", Path("/"), _RECURSIVE | _PRIVATE)
    root = Path("/proc")  # any folder that exists and is not needed again would do
    _mount("tmpfs", root, 0, "tmpfs")
    for path in [*readable, Path(os.devnull)]:
        if not any(path != other and path.is_relative_to(other) for other in readable):
            _show(path, root / path.relative_to("/"))
    home = root / folder.relative_to("/")
    home.mkdir(parents=True)
    _mount(str(folder), home, _BIND)
    _mount("none", root, _REMOUNT | _BIND | _READ_ONLY)
    os.chroot(root)


def _become_own_root() -> None:
    user, group = os.getuid(), os.getgid()
    _check(_LIBC.unshare(_NEW_USER | _NEW_MOUNTS))
    for name, line in (("setgroups", "deny"), ("uid_map", f"0 {user} 1"), ("gid_map", f"0 {group} 1")):
        if (file := Path("/proc/self", name)).exists():
            file.write_text(line)


def _show(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        target.mkdir()
    else:
        target.touch()
    _mount(str(source), target, _BIND)
    _mount("none", target, _REMOUNT | _BIND | _READ_ONLY | (os.statvfs(source).f_flag & _LOCKED))


def _mount(source: str, target: Path, flags: int, kind: str = "") -> None:
    _check(_LIBC.mount(os.fsencode(source), bytes(target), kind.encode(), ctypes.c_ulong(flags), None))


def _check(result: int) -> None:
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def enter_seatbelt(folder: Path, readable: list[Path]) -> None:
    """macOS's own sandbox. This has never been run; it is used only if the probe finds that it works."""

    def under(*paths: Path | str) -> str:
        return " ".join(f"(subpath {json.dumps(str(Path(p).resolve()), ensure_ascii=False)})" for p in paths)

    profile = f"""(version 1) (deny default)
        (allow sysctl-read file-read-metadata) (allow signal (target self))
        (allow file-read* file-map-executable {under(*readable, "/System/Library")})
        (allow file-read* file-write* {under(folder, os.devnull)})"""
    _check(_LIBC.sandbox_init(profile.encode(), ctypes.c_uint64(0), ctypes.byref(ctypes.c_char_p())))
