"""The seccomp filter: the system calls that computing needs. Every other one fails with EPERM."""

import errno
import fcntl
import os
import resource
import socket
import termios
from contextlib import suppress
from functools import cache

from seccompy import Action, ArgCmp, CmpOp, Filter, supported, syscall_nr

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
_WRITING = os.O_ACCMODE | os.O_CREAT | os.O_TRUNC
_CLONE_THREAD = 0x10000
_SOCKET_TYPE = 0xF


@cache
def compile_filter(*, paths_confined: bool) -> Filter:
    """Unless another layer confines paths, files can be opened only for reading."""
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
