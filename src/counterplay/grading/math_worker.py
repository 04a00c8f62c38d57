"""The process in which math-verify runs: `python -m counterplay.grading.math_worker PARENT_PID CPU_SECONDS`.

It reads a JSON pair a line, and writes a word for each. SymPy can spend for ever inside one call of C, where
no Python handler runs, so the kernel ends a comparison that overruns. A supervisor then reports that, and
forks the next comparer without paying for the imports again.
"""

import json
import os
import resource
import select
import signal
import sys
from contextlib import suppress

from counterplay.grading.math_symbolic import equivalent

_MEMORY_BYTES = 2**30
_PARENT_POLL_SECONDS = 0.2
_OUT_OF_MEMORY = 3


def supervise(parent: int, cpu_seconds: float) -> None:
    replies = os.dup(1)
    os.dup2(2, 1)  # so that nothing a library prints is taken for a reply
    equivalent(r"\frac{x}{2}", "0.5x")  # lazy imports and parser tables, outside any answer's time
    while True:
        ended, held_open = os.pipe()
        comparer = os.fork()
        if comparer == 0:
            os._exit(_serve(replies, cpu_seconds))
        os.close(held_open)
        while not select.select([ended], [], [], _PARENT_POLL_SECONDS)[0]:
            if os.getppid() != parent:
                os.kill(comparer, signal.SIGKILL)
        os.close(ended)
        status = os.waitstatus_to_exitcode(os.waitpid(comparer, 0)[1])
        if status in (0, -signal.SIGKILL):  # the end of input, or a kill that was not the answer's doing
            return
        os.write(replies, b"timeout\n" if status == -signal.SIGPROF else b"memory_limit\n")


def _serve(replies: int, cpu_seconds: float) -> int:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(ValueError, OSError):  # macOS has no such limit
        resource.setrlimit(resource.RLIMIT_AS, (_MEMORY_BYTES, _MEMORY_BYTES))
    for line in sys.stdin.buffer:
        signal.setitimer(signal.ITIMER_PROF, cpu_seconds)
        try:
            right = equivalent(*json.loads(line))
        except MemoryError:
            return _OUT_OF_MEMORY
        signal.setitimer(signal.ITIMER_PROF, 0)
        os.write(replies, b"right\n" if right else b"wrong\n")
    return 0


if __name__ == "__main__":
    supervise(int(sys.argv[1]), float(sys.argv[2]))
