"""Verdicts on final answers to math tasks."""

import json
import os
import re
import select
import signal
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Self

from counterplay.grading.math_numbers import compare_numbers
from counterplay.grading.verdict import Verdict
from counterplay.tasks.formats.answers import key_fault
from counterplay.tasks.limits import MAX_ANSWER_CHARS

CPU_SECONDS = 5.0
"""For one comparison. It is CPU time, so that a busy machine gives the same verdicts."""
_WALL_SECONDS = 300.0
_CACHED_VERDICTS = 50_000
_RIGHT = Verdict(True, "passed")


class MathChecker:
    """Compares answers with answer keys, from any thread.

    Plain numbers are compared here. The rest goes to math-verify, in a process that starts on first need.
    """

    def __init__(self, cpu_seconds: float = CPU_SECONDS) -> None:
        self._cpu_seconds = cpu_seconds
        self._process: subprocess.Popen[bytes] | None = None
        self._lock = threading.Lock()
        self._compare = lru_cache(_CACHED_VERDICTS)(self._ask_worker)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def check(self, pairs: Sequence[tuple[str, str]]) -> list[Verdict]:
        """A verdict for each (answer, gold)."""
        return [self._verdict(answer.strip(), gold.strip()) for answer, gold in pairs]

    def close(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            with suppress(BrokenPipeError), process, suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)

    def _verdict(self, answer: str, gold: str) -> Verdict:
        if fault := key_fault(gold):
            return Verdict(None, "bad_task", f"the task cannot be graded: {fault}")
        if not answer:
            return Verdict(False, "no_answer")
        if len(answer) > MAX_ANSWER_CHARS:
            return Verdict(False, "too_long", f"the answer is longer than {MAX_ANSWER_CHARS:,} characters")
        right = answer == gold or compare_numbers(answer, gold)
        if right is None:
            try:
                outcome = self._compare(answer, gold)
            except OSError as error:  # raised, so that the cache does not keep it
                return Verdict(None, "grader_error", f"the math checker failed: {error}")
            if outcome not in ("right", "wrong"):
                return Verdict(False, outcome, "the answer is too costly to compare")
            right = outcome == "right"
        return (
            _RIGHT
            if right
            else Verdict(False, "wrong_answer", "answered " + re.sub(r"\s+", " ", answer)[:200])
        )

    def _ask_worker(self, answer: str, gold: str) -> str:
        request = json.dumps([answer, gold]).encode() + b"\n"
        with self._lock:
            try:
                return self._exchange(request)
            except OSError:  # something else may have killed it, so a new one gets one try
                return self._exchange(request)

    def _exchange(self, request: bytes) -> str:
        try:
            process = self._process = self._process or self._start()
            assert process.stdin is not None and process.stdout is not None
            process.stdin.write(request)
            process.stdin.flush()
            poll = select.poll()
            poll.register(process.stdout, select.POLLIN)
            outcome = process.stdout.readline().decode().strip() if poll.poll(_WALL_SECONDS * 1000) else ""
            if not outcome:
                raise OSError("its process gave no reply. Is math-verify installed?")
        except BaseException:  # after Ctrl-C too, or the next request would get this one's reply
            self.close()
            raise
        return outcome

    def _start(self) -> subprocess.Popen[bytes]:
        worker = ["-m", "counterplay.grading.math_worker", str(os.getpid()), str(self._cpu_seconds)]
        return subprocess.Popen(
            [sys.executable, "-P", *worker],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"PYTHONHASHSEED": "0", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
            start_new_session=True,  # out of reach of the terminal's Ctrl-C
        )
