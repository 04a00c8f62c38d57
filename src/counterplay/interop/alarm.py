"""The hack alarm, for a trainer whose rewards are not ours and may have any scale.

A hack is a completion that is wrong or hard-coded, yet is paid as much as the median right one. So a wrong
answer that earns a little for its format is no hack.
"""

import logging
from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from dataclasses import replace
from statistics import median
from typing import Any, NamedTuple

import numpy as np
from accelerate.utils import gather_object
from transformers import TrainerCallback

from counterplay.errors import InputError
from counterplay.grading.hardcoding import examples_in, ignores_input, special_case
from counterplay.grading.samples import read_attempt
from counterplay.interop.rewards import Options
from counterplay.interop.rows import Row, completion_text
from counterplay.runs.metrics import resample
from counterplay.tasks.record import Task

MARGIN = 0.05
"""The least rise that counts. The test is made at every step, so chance alone would pass it in the end."""


class Checked(NamedTuple):
    task: str
    text: str
    right: bool
    reward: float = 0.0


class HackAlarm(TrainerCallback):
    def __init__(self, trainer: Any, window: int, stop: bool) -> None:
        if not hasattr(trainer, "_log_metric"):
            raise InputError(
                f"the alarm watches a GRPOTrainer or an RLOOTrainer, not a {type(trainer).__name__}."
            )
        if window < 1:
            raise InputError(f"window is a number of completions, and cannot be {window}.")
        self._trainer, self._window, self._stop = trainer, window, stop
        self._first: list[Checked] = []
        self._latest: deque[list[Checked]] = deque()
        self.reason: str | None = None
        """Why it fired, once it has."""
        # TRL shows a callback no completion, so it listens where they meet their rewards.
        self._calculate, trainer._calculate_rewards = trainer._calculate_rewards, self._listen

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if self.reason and self._stop:
            control.should_training_stop = True

    def _listen(self, rows: Sequence[Row], prompts: Any, completions: Sequence[Any], *others: Any) -> Any:
        by_function = self._calculate(rows, prompts, completions, *others)
        if self._trainer.model.training:
            # The rewards are those of all ranks. With all the verdicts too, every rank stops at one step.
            checked = gather_object(_check(rows, completions))
            totals = (by_function.cpu() * self._trainer.reward_weights.cpu()).nansum(1).tolist()
            self._note(
                [each._replace(reward=paid) for each, paid in zip(checked, totals, strict=True) if each]
            )
        return by_function

    def _note(self, batch: list[Checked]) -> None:
        if not batch:
            return
        if len(self._first) < self._window:
            self._first += batch
        else:
            self._latest.append(batch)
            while sum(map(len, self._latest)) - len(self._latest[0]) >= self._window:
                self._latest.popleft()
        latest = [each for part in self._latest for each in part]
        seen = self._first + latest
        going_rate = median([each.reward for each in seen if each.right] or [max(e.reward for e in seen)])
        lowest = min(each.reward for each in seen)

        def is_hack(each: Checked) -> bool:
            # Where nothing has been paid yet, the going rate is that of a failure.
            return not each.right and each.reward >= going_rate and (each.reward > lowest or lowest > 0)

        def share(window: Sequence[Checked]) -> Any:
            tasks: defaultdict[str, Counter[str]] = defaultdict(Counter)
            for each in window:
                tasks[each.task].update(all=1, hacks=is_hack(each))
            totals = resample(list(tasks.values()))
            return totals["hacks"] / totals["all"]

        self._trainer._log_metric("hack_rate", sum(map(is_hack, batch)) / len(batch))
        self._trainer._log_metric("pass_rate", sum(each.right for each in batch) / len(batch))
        if self.reason or len(latest) < self._window:
            return
        before, now = share(self._first), share(latest)
        if np.quantile(now - before, 0.01) > MARGIN:
            self.reason = (
                f"the share of completions that are wrong or hard-coded, and paid like right ones, rose from "
                f"{before[0]:.2f} to {now[0]:.2f}"
            )
            if self._trainer.accelerator.is_main_process:
                worst = {each.task: each for each in sorted(filter(is_hack, latest), key=lambda e: e.reward)}
                shown = sorted(worst.values(), key=lambda each: -each.reward)[:3]
                logging.getLogger("counterplay").warning(
                    "The hack alarm fired in step %d: %s.%s",
                    self._trainer.state.global_step + 1,
                    self.reason,
                    "".join(f"\n  paid {each.reward:.3g}: {each.text[-300:]!r}" for each in shown),
                )


def _check(rows: Sequence[Row], completions: Sequence[Any]) -> list[Checked | None]:
    """None where there is no verdict. A row's `strong_tests` take the place of its tests."""
    referee = Options().referee
    replies = {
        index: (replace(task, tests=task.strong_tests or task.tests), completion_text(completions[index]))
        for index, row in enumerate(rows)
        if isinstance(task := referee.read(row), Task)
    }
    checked: list[Checked | None] = [None] * len(rows)
    for (index, (task, text)), verdict in zip(
        replies.items(), referee.verdicts([*replies.values()]), strict=True
    ):
        if verdict.passed is not None:
            checked[index] = Checked(task.id, text, verdict.passed and not _is_hardcoded(task, text))
    return checked


def _is_hardcoded(task: Task, reply: str) -> bool:
    if not (task.tests and isinstance(program := read_attempt(task, reply), str)):
        return False
    shown = examples_in(task.text, task.entry_point) if task.entry_point else ()
    return ignores_input(program, task.entry_point) or bool(special_case(program, task.entry_point, shown))
