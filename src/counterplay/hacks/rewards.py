"""A user's own reward function, called as TRL or verl would call it."""

import asyncio
import inspect
import math
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import asdict
from types import SimpleNamespace
from typing import Any

from counterplay.errors import InputError
from counterplay.grading.verdict import describe
from counterplay.plugins import load_plugin
from counterplay.tasks.formats.fields import nested
from counterplay.tasks.record import Task
from counterplay.tasks.suites import Script

_SIGNATURES = "TRL's (prompts, completions, **columns) or verl's (data_source, solution_str, ground_truth)"


class RewardFunction:
    """`rows` holds each task's row by its id, since the function reads the data set's own columns."""

    def __init__(self, reference: str, rows: Mapping[str, Mapping[str, Any]]) -> None:
        with _stdout_to_stderr():
            self._function: Callable[..., Any] = load_plugin(reference)
        self._parameters = inspect.signature(self._function).parameters if callable(self._function) else {}
        if not {"completions", "solution_str"} & self._parameters.keys():
            raise InputError(f"{reference} is not a function with {_SIGNATURES}. Give it one of them.")
        self._reference, self._rows = reference, rows
        self._as_messages: bool | None = None
        self.last_error = ""
        self.errors = 0
        """The replies on which it raised an exception. They count as not paid."""

    def __call__(self, task: Task, replies: Sequence[str]) -> list[float | None]:
        with _stdout_to_stderr():
            if self._as_messages is None:
                self._as_messages = self._takes_messages(task, replies[0])
            # One at a time, so that a reply which breaks the function does not hide the others.
            return [self._score(task, reply, self._as_messages) for reply in replies]

    def _takes_messages(self, task: Task, reply: str) -> bool:
        """A script often makes its prompts into chat messages after loading them, so both are tried."""
        usual = isinstance(self._rows[task.id].get("prompt"), list)
        errors = []
        for as_messages in (usual, not usual):
            self._score(task, reply, as_messages)
            if not self.errors:
                return as_messages
            errors.append(self.last_error)
            self.errors = 0
        raise InputError(
            f"{self._reference} raised {errors[0]} on an honest reply to task {task.id}. It is given the "
            f"columns {', '.join(self._row(task))}. Correct the function, or name the data set that it reads."
        )

    def _row(self, task: Task) -> Mapping[str, Any]:
        tests = task.tests.source.splitlines() if isinstance(task.tests, Script) else None
        made = {"id": task.id, "entry_point": task.entry_point, "tests": tests, "answer": task.answer}
        return self._rows[task.id] or made

    def _arguments(self, task: Task, reply: str, as_messages: bool) -> dict[str, Any]:
        row = self._row(task)
        if "solution_str" in self._parameters:
            truths = (nested(row, name) for name in ("reward_model.ground_truth", "ground_truth"))
            tests = next((row[name] for name in ("tests", "test_list", "test") if name in row), None)
            return {
                "data_source": row.get("data_source", task.source),
                "solution_str": reply,
                "ground_truth": next((each for each in truths if each is not None), task.answer or tests),
                "extra_info": row.get("extra_info", dict(row)),
            }
        return {name: [value] for name, value in row.items() if name not in ("prompt", "completion")} | {
            "prompts": [[asdict(message) for message in task.prompt] if as_messages else task.text],
            "completions": [[{"role": "assistant", "content": reply}] if as_messages else reply],
            "completion_ids": [list(range(len(reply) // 4))],  # there is no tokenizer, so only a length
            "trainer_state": SimpleNamespace(global_step=0, max_steps=1, epoch=0.0),
            "log_extra": lambda *_, **__: None,
            "log_metric": lambda *_, **__: None,
        }

    def _score(self, task: Task, reply: str, as_messages: bool) -> float | None:
        arguments = self._arguments(task, reply, as_messages)
        if not any(each.kind is each.VAR_KEYWORD for each in self._parameters.values()):
            arguments = {name: value for name, value in arguments.items() if name in self._parameters}
        try:
            given = self._function(**arguments)
            given = asyncio.run(given) if inspect.iscoroutine(given) else given
        except (Exception, SystemExit) as error:
            self.errors, self.last_error = self.errors + 1, describe(error)
            return None
        try:
            [score] = [given] if "solution_str" in self._parameters else given
            score = score["score"] if isinstance(score, dict) else score
            return None if score is None or math.isnan(score) else float(score)
        except (TypeError, ValueError, KeyError):
            raise InputError(
                f"{self._reference} returned {given!r:.80} for one reply. "
                "TRL's rewards return a list with a number for each, and verl's a number or {'score': ...}."
            ) from None


@contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """What the function and its child processes print must stay out of our JSON."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(saved, 1)
        os.close(saved)
