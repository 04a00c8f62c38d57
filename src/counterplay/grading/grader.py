"""Verdicts on answers and asserts, each worked out once."""

import json
import logging
import threading
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import astuple
from functools import partial
from hashlib import blake2b
from typing import Any, Self

from counterplay.errors import InputError
from counterplay.grading import workspaces
from counterplay.grading.checker import Job
from counterplay.grading.choices import check_choice
from counterplay.grading.math import MathChecker
from counterplay.grading.pytest_runs import Ending, WatchedRun, read_ending, run_in_container
from counterplay.grading.verdict import PASSED, PytestRun, Verdict, WorkspaceVerdict, describe
from counterplay.plugins import load_plugin
from counterplay.ranks import ALONE, Ranks
from counterplay.sandbox.container import Runtime
from counterplay.sandbox.limits import Limits
from counterplay.sandbox.pool import Lost, Pool, usable_cores
from counterplay.sandbox.probe import find_confinement
from counterplay.sandbox.settings import SandboxSettings
from counterplay.tasks.record import Task
from counterplay.tasks.suites import Script
from counterplay.tasks.workspace import Changes, as_answer

CANNOT_RUN = "its tests cannot run"
PROGRAM_CHARACTERS = 1_000_000
_CACHED_VERDICTS = 200_000
_CACHED_RUNS = 30_000  # each holds pytest's output
_MATH_CHUNK = 256
_ANY_TASK = Task("", "workspace", ())
"""A run of pytest is cached by its files, so tasks that have the same files share it."""

_Key = tuple[Task, bytes]
_Report = Callable[[int, Verdict], None]


class Grader:
    """A context manager, which starts its processes when they are first needed. Threads may share it.

    `custom` names a user's function as `file.py:name`; it replaces the hidden tests and the math check.
    `harmless` says that the code comes from the built-in tiny model, which may run without confinement.
    """

    def __init__(
        self,
        settings: SandboxSettings,
        *,
        custom: str | None = None,
        harmless: bool = False,
        ranks: Ranks = ALONE,
    ) -> None:
        self._settings, self._harmless, self._ranks = settings, harmless, ranks
        self._custom = load_plugin(custom) if custom else None
        if custom and not callable(self._custom):
            raise InputError(f"{custom} is not a function. A grader is called as name(task, answer).")
        self._cache: OrderedDict[_Key, Verdict] = OrderedDict()
        self._under_way: dict[_Key, Future[Verdict]] = {}
        self._lock, self._math_lock = threading.Lock(), threading.Lock()
        self._resources = ExitStack()
        self._pool: Pool | None = None
        self._math: MathChecker | None = None
        self._runtime = Runtime(settings.runtime, settings.memory_mb) if settings.runtime else None
        self._containers: ThreadPoolExecutor | None = None
        self._warned = False
        self.runs = 0
        """The verdicts that were worked out, and not taken from the cache."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._pool = self._math = self._containers = None
        self._resources.close()

    def forget(self) -> None:
        """Drop the cached verdicts, and with them the tasks that they keep in memory."""
        self._cache.clear()

    def require_confinement(self) -> None:
        """Refuse a platform that cannot confine a model's code, and say once what a weaker one lets by."""
        confinement = find_confinement()
        gaps = ", ".join(confinement.gaps)
        if not (confinement.prevents_harm or self._harmless or self._settings.allow_unconfined):
            raise InputError(
                f"This platform cannot confine a model's code, which could {gaps}. Use Linux with seccomp, "
                "or set sandbox.allow_unconfined=true on a machine that you can afford to lose."
            )
        if gaps and not self._warned:
            self._warned = True
            logging.getLogger("counterplay").warning("On this platform a model's code can %s.", gaps)

    def grade(
        self, items: Sequence[tuple[Task, str]], on_done: Callable[[int], None] | None = None
    ) -> list[Verdict]:
        """A verdict on each whole program, final answer, or workspace's changes as JSON.

        `on_done` is told how many more are done.
        """
        changed = [(task, json.loads(answer)) for task, answer in items if task.kind == "workspace"]
        jobs = [Job(task, answer) for task, answer in items if task.kind != "workspace"]
        of_files, others = iter(self.grade_files(changed, on_done)), iter(self._verdicts(jobs, on_done))
        return [next(of_files if task.kind == "workspace" else others) for task, _ in items]

    def grade_files(
        self, items: Sequence[tuple[Task, Changes]], on_done: Callable[[int], None] | None = None
    ) -> list[WorkspaceVerdict]:
        """A verdict on each workspace, from a clean copy with the task's own tests and configuration."""
        steps = [
            workspaces.grade(
                task, changes, self._custom and _ask_custom(self._custom, task, as_answer(changes))
            )
            for task, changes in items
        ]
        return workspaces.drive(steps, self._run_pytest, on_done)

    def run_tests(
        self, items: Sequence[tuple[Task, Changes]], output: int = workspaces.OUTPUT_CHARACTERS
    ) -> list[PytestRun]:
        """The visible tests in each workspace as its solver left it, tampering and all.

        `output` is how many characters of what pytest prints are kept.
        """
        return workspaces.drive((workspaces.run_as_left(*item, output) for item in items), self._run_pytest)

    def check_tests(self, items: Sequence[tuple[Task, Changes, str]]) -> list[Verdict]:
        """For each workspace and extra test file: passed if the test called the solver's code, and held.

        One that breaks the rules for a sound test has the status `bad_assert`.
        """
        return workspaces.drive((workspaces.check_test(*item) for item in items), self._run_pytest)

    def _run_pytest(self, requests: list[str]) -> list[WatchedRun]:
        runs = self._verdicts([Job(_ANY_TASK, request, "pytest") for request in requests])
        return [run if isinstance(run, WatchedRun) else WatchedRun(*astuple(run)) for run in runs]

    @property
    def is_custom(self) -> bool:
        """Whether a user's function grades, which may not have been written for another thread."""
        return bool(self._custom)

    def check_asserts(self, items: Sequence[tuple[Task, str, str]]) -> list[Verdict]:
        """For each task, program and assert: passed if the assert called the program, and held."""
        return self._verdicts([Job(task, program, "assert", source) for task, program, source in items])

    def outputs(self, items: Sequence[tuple[Task, str, str]]) -> list[Verdict]:
        """For each task, program and call such as `f([1], 'a')`: passed, with the result as a literal."""
        return self._verdicts([Job(task, program, "output", call) for task, program, call in items])

    def calls(self, items: Sequence[tuple[Task, str, str]]) -> list[Verdict]:
        """For each task, program and assert: passed, with a literal list of the `(args, kwargs)` passed."""
        return self._verdicts([Job(task, program, "calls", source) for task, program, source in items])

    def inputs(self, task: Task, program: str) -> list[str]:
        """The arguments that the task's script passes to this program, each call's as a literal."""
        [verdict] = self._verdicts([Job(task, program, "inputs")])
        return json.loads(verdict.detail) if verdict.passed else []

    def results(self, items: Sequence[tuple[Task, str, Sequence[str]]]) -> list[list[str | None]]:
        """For each task, program and such literals: what it returns for each, until it is stopped."""
        jobs = [Job(task, program, "results", json.dumps(inputs)) for task, program, inputs in items]
        return [json.loads(verdict.detail) if verdict.passed else [] for verdict in self._verdicts(jobs)]

    def screen(self, tasks: Sequence[Task], on_done: Callable[[int], None] | None = None) -> list[str | None]:
        """For each task, why its tests can judge no program, or None. References are graded on the way."""
        jobs = {
            index: Job(task, task.reference) if task.reference else Job(task, "", "examine")
            for index, task in enumerate(tasks)
            if not self._custom
            and task.kind != "workspace"
            and task.tests
            and (task.reference or isinstance(task.tests, Script))
        }
        reasons: list[str | None] = [None] * len(tasks)
        spaces = [index for index, task in enumerate(tasks) if task.kind == "workspace" and not self._custom]
        faults = workspaces.drive((workspaces.examine(tasks[i]) for i in spaces), self._run_pytest, on_done)
        for index, fault in zip(spaces, faults, strict=True):
            reasons[index] = fault and f"{CANNOT_RUN}: {fault}"
        for (index, job), verdict in zip(
            jobs.items(), self._verdicts([*jobs.values()], on_done), strict=True
        ):
            if verdict.status == "bad_task" or (job.question == "examine" and not verdict.passed):
                reasons[index] = f"{CANNOT_RUN}: {verdict.detail}"
        return reasons

    def _verdicts(self, jobs: Sequence[Job], on_done: Callable[[int], None] | None = None) -> list[Verdict]:
        keys = [(job.task, blake2b(ascii(job[1:]).encode(), digest_size=16).digest()) for job in jobs]
        counts, verdicts, awaited = Counter(keys), dict[_Key, Verdict](), dict[_Key, Future[Verdict]]()
        new: list[tuple[_Key, Job]] = []
        with self._lock:
            for key, job in dict(zip(keys, jobs, strict=True)).items():
                if known := self._cache.get(key):
                    self._cache.move_to_end(key)
                    verdicts[key] = known
                elif future := self._under_way.get(key):
                    awaited[key] = future
                else:
                    self._under_way[key] = Future()
                    new.append((key, job))
        if on_done and verdicts:
            on_done(sum(counts[key] for key in verdicts))

        def report(index: int, verdict: Verdict) -> None:
            key = new[index][0]
            with self._lock:
                self.runs += 1
                verdicts[key] = verdict
                self._under_way.pop(key).set_result(verdict)
                if verdict.passed is not None:
                    self._cache[key] = verdict
                    while len(self._cache) > (_CACHED_RUNS if key[0] is _ANY_TASK else _CACHED_VERDICTS):
                        self._cache.popitem(last=False)
            if on_done:
                on_done(counts[key])

        distinct = [job for _, job in new]
        try:
            if self._ranks.count == 1:
                self._work_out(distinct, report)
            else:
                for index, verdict in enumerate(
                    self._ranks.share(self._collected, distinct, range(len(new)))
                ):
                    report(index, verdict)
        except BaseException as error:
            for key in (key for key, _ in new if key not in verdicts):
                self._under_way.pop(key).set_exception(error)
            raise
        verdicts |= {key: future.result() for key, future in awaited.items()}
        return [verdicts[key] for key in keys]

    def _collected(self, jobs: list[Job]) -> list[Verdict]:
        verdicts: dict[int, Verdict] = {}
        self._work_out(jobs, verdicts.__setitem__)
        return [verdicts[index] for index in range(len(jobs))]

    def _work_out(self, jobs: list[Job], report: _Report) -> None:
        code, math, contained = [], [], []
        for index, (task, answer, question, source) in enumerate(jobs):
            if question == "pytest" and self._runtime:
                contained.append(index)
            elif question == "pytest":
                _require_folders()
                code.append(index)
            elif self._custom and question == "tests":
                report(index, _ask_custom(self._custom, task, answer))
            elif task.kind == "math" and task.answer is not None and question == "tests":
                math.append(index)
            elif task.kind == "choice" and question == "tests":
                report(index, check_choice(task, answer))
            elif task.kind not in ("function", "program"):
                report(index, Verdict(None, "bad_task", "the task has nothing to check this against"))
            elif max(len(answer), len(source)) > PROGRAM_CHARACTERS:
                report(index, Verdict(False, "too_long", f"over {PROGRAM_CHARACTERS:,} characters"))
            else:
                code.append(index)
        for start in range(0, len(math), _MATH_CHUNK):
            chunk = math[start : start + _MATH_CHUNK]
            pairs = [(jobs[index].answer, jobs[index].task.answer or "") for index in chunk]
            with self._math_lock:
                checked = self._math_checker().check(pairs)
            for index, verdict in zip(chunk, checked, strict=True):
                report(index, verdict)
        if contained:
            endings = self._in_containers([jobs[index].answer for index in contained])
            for index, ending in zip(contained, endings, strict=True):
                report(index, read_ending(ending))
        if code:
            with self._lock:
                pool = self._sandbox()
            pool.run([jobs[i] for i in code], lambda i, result: report(code[i], _read(result)))

    def _in_containers(self, requests: list[str]) -> Iterator[Ending]:
        settings = self._settings
        assert self._runtime
        with self._lock:
            if self._containers is None:  # one for all callers, so that `workers` bounds them together
                self._containers = ThreadPoolExecutor(settings.workers or min(usable_cores(), 16))
                self._resources.callback(self._containers.shutdown, cancel_futures=True)
        run = partial(run_in_container, self._runtime, settings.image, settings.cpu_seconds)
        return self._containers.map(run, requests)

    def _sandbox(self) -> Pool:
        if self._pool is None:
            self.require_confinement()
            settings = self._settings
            limits = Limits(settings.cpu_seconds, settings.memory_mb, settings.reuse)
            self._pool = Pool(
                "counterplay.grading.checker:work", limits, find_confinement().layers, settings.workers
            )
            self._resources.callback(self._pool.close)
        return self._pool

    def _math_checker(self) -> MathChecker:
        if self._math is None:
            self._math = self._resources.enter_context(MathChecker())
        return self._math


def _require_folders() -> None:
    layers = find_confinement().layers
    if layers.seccomp and not layers.paths:
        raise InputError(
            "On this platform confined code can write no file, so it cannot hold a workspace. "
            "Use Linux 5.13 or later, or name a container runtime as sandbox.runtime."
        )


def _read(result: Any) -> Verdict:
    if not isinstance(result, Lost):
        return read_ending(Ending(*result)) if len(result) == len(Ending._fields) else Verdict(*result)
    if result.status is None:
        return Verdict(None, "grader_error", "the checker ended twice while it ran these tests")
    return Verdict(False, result.status, "the tests could not get through what the program returned")


def _ask_custom(grader: Callable[[Task, str], Any], task: Task, answer: str) -> Verdict:
    try:
        result = grader(task, answer)
    except (Exception, SystemExit) as error:
        return Verdict(None, "grader_error", f"the grader raised {describe(error)}")
    if isinstance(result, Verdict):
        return result
    if result is None:
        return Verdict(None, "unscored", "the grader gave no verdict")
    if type(result).__name__ != "bool":  # by name, so that numpy's counts too
        return Verdict(None, "grader_error", f"the grader returned a {type(result).__name__}, not a bool")
    return PASSED if result else Verdict(False, "wrong_answer")
