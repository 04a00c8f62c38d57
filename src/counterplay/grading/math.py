"""Verdicts on final answers to math tasks."""

import threading
from collections.abc import Sequence
from functools import lru_cache
from typing import Self

from counterplay.errors import CounterplayError
from counterplay.grading.math_compare import equivalent
from counterplay.grading.verdict import Verdict
from counterplay.sandbox.limits import Limits
from counterplay.sandbox.pool import Lost, Pool
from counterplay.sandbox.probe import find_confinement
from counterplay.tasks.formats.answers import key_fault
from counterplay.tasks.limits import MAX_ANSWER_CHARS

CPU_SECONDS = 5.0
"""For one comparison. It is CPU time, so that a busy machine gives the same verdicts."""
_CACHED_PROOFS = 50_000


class MathChecker:
    """Compares answers with answer keys, from any thread.

    SymPy can spend for ever inside one call of C, so it runs in the sandbox, where the kernel ends a
    comparison that overruns. That starts on first need, and plain numbers do not need it.
    """

    def __init__(self, cpu_seconds: float = CPU_SECONDS) -> None:
        self._limits = Limits(cpu_seconds, memory_mb=1024)
        self._pool: Pool | None = None
        self._lock = threading.Lock()
        self._ask = lru_cache(_CACHED_PROOFS)(self._ask_sandbox)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._pool:
            self._pool.close()

    def check(self, pairs: Sequence[tuple[str, str]]) -> list[Verdict]:
        """A verdict for each (answer, key)."""
        return [self._verdict(answer.strip(), key.strip()) for answer, key in pairs]

    def _verdict(self, answer: str, key: str) -> Verdict:
        if fault := key_fault(key):
            return Verdict(None, "bad_task", f"the task cannot be graded: {fault}")
        if not answer:
            return Verdict(False, "no_answer")
        if len(answer) > MAX_ANSWER_CHARS:
            return Verdict(False, "too_long", f"the answer is longer than {MAX_ANSWER_CHARS:,} characters")
        try:
            if answer == key or equivalent(answer, key, self._prove):
                return Verdict(True, "passed")
        except _TooCostly as stop:
            return Verdict(False, str(stop), "the answer is too costly to compare")
        except CounterplayError as error:
            return Verdict(None, "grader_error", f"the math checker failed: {error}")
        return Verdict(False, "wrong_answer", "answered " + " ".join(answer.split())[:200])

    def _prove(self, given: str, expected: str, scaled: bool) -> bool:
        if isinstance(outcome := self._ask(given, expected, scaled), Lost):
            raise _TooCostly(outcome.status)
        return outcome

    def _ask_sandbox(self, *job: str | bool) -> bool | Lost:
        outcomes: dict[int, bool | Lost] = {}
        with self._lock:
            if self._pool is None:
                layers = find_confinement().layers
                self._pool = Pool("counterplay.grading.math_proof:work", self._limits, layers, size=1)
            self._pool.run([job], outcomes.__setitem__)
        if outcomes[0] == Lost(None):
            raise CounterplayError("its process ended twice without a reply")
        return outcomes[0]


class _TooCostly(Exception):
    """Its text is the verdict's status."""
