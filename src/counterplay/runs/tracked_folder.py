"""A run folder whose metrics also go to the recipe's trackers. A tracker's failure never stops the run."""

import logging
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from counterplay.recipes.schema import Recipe
from counterplay.runs.folder import METRICS, RunFolder
from counterplay.runs.state import State
from counterplay.runs.trackers import OPENERS, Point, Tracker


class TrackedFolder(RunFolder):
    def __init__(self, path: Path, recipe: Recipe) -> None:
        super().__init__(path)
        self._recipe = recipe
        self._trackers: dict[str, Tracker] = {}
        self._rows_sent = 0

    @contextmanager
    def claimed(self) -> Iterator[None]:
        with super().claimed():
            try:
                yield
            except BaseException:
                self._close(failed=True)
                raise
            self._close(failed=False)

    def rewind(self, state: State) -> None:
        """The trackers start here, once the log holds nothing that will be played again."""
        super().rewind(state)
        self._close(failed=False)
        for name in self._recipe.logging.trackers:
            with self._dropped_on_failure(name):
                self._trackers[name] = OPENERS[name](self, self._recipe)
        self._rows_sent = 0
        self._send(self.rows(METRICS) if self._trackers else ())

    def append(self, log: str, rows: Iterable[Mapping[str, Any]]) -> int:
        rows = list(rows)
        length = super().append(log, rows)
        self._send(rows if log == METRICS else ())
        return length

    def _send(self, rows: Iterable[Mapping[str, Any]]) -> None:
        for row in rows:
            for name, tracker in list(self._trackers.items()):
                with self._dropped_on_failure(name):
                    tracker.send(_point(self._rows_sent, row, self._recipe.schedule.steps))
            self._rows_sent += 1

    def _close(self, failed: bool) -> None:
        while self._trackers:
            name, tracker = self._trackers.popitem()
            with self._dropped_on_failure(name):
                tracker.close(failed)

    @contextmanager
    def _dropped_on_failure(self, name: str) -> Iterator[None]:
        try:
            yield
        except (Exception, SystemExit) as error:
            if tracker := self._trackers.pop(name, None):
                with suppress(Exception):
                    tracker.close(failed=True)
            cause = str(error).strip().rstrip(".") or type(error).__name__
            if isinstance(error, ImportError):
                cause += f". Install it with `pip install {name}`"
            elif key := os.environ.get("WANDB_API_KEY", "").strip():  # stderr may be a file in the run folder
                cause = cause.replace(key, "[the key]")
            logging.getLogger("counterplay").warning(
                "The run goes on without %s: %s. The same command, run later, sends what it missed.",
                name,
                cause,
            )


def _point(number: int, row: Mapping[str, Any], steps_in_round: int) -> Point:
    if row["set"] == "train":
        steps = (row["round"] - 1) * steps_in_round + row["step"] + 1
        numbers = {key: value for key, value in row.items() if key not in ("step", "facts")}
    else:
        steps = row["round"] * steps_in_round
        numbers = {name: metric["value"] for name, metric in row["metrics"].items()}
    return Point(number, steps, dict(_scalars(row["set"], numbers)))


def _scalars(name: str, value: Any) -> Iterator[tuple[str, float]]:
    if isinstance(value, Mapping):
        for key, inner in value.items():
            yield from _scalars(f"{name}/{key}", inner)
    elif isinstance(value, int | float):
        yield name, float(value)
