"""TensorBoard and Weights & Biases, each as a copy of `metrics.jsonl`."""

import json
import logging
import os
import secrets
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from counterplay.errors import CounterplayError
from counterplay.recipes.schema import Recipe
from counterplay.runs.folder import METRICS, RunFolder
from counterplay.runs.state import State

WANDB_SECONDS = 60.0
"""The longest that a run waits for the service, as it starts and as it ends."""


@dataclass(frozen=True)
class Point:
    """The numbers in one row of the log."""

    row: int
    steps: int
    """How many optimizer steps had been taken."""
    scalars: Mapping[str, float]


class Tracker(Protocol):
    """Each time a run starts or resumes, it is sent every row from the first."""

    def send(self, point: Point) -> None: ...

    def close(self, failed: bool) -> None: ...


class TensorBoard:
    def __init__(self, folder: RunFolder, recipe: Recipe) -> None:
        from tensorboard.summary import Writer

        for old in folder.path.glob("tensorboard/events.out.tfevents.*"):  # it may hold rows that were cut
            old.unlink()
        self._writer = Writer(str(folder.path.resolve() / "tensorboard"))
        self._held: list[Point] = []

    def send(self, point: Point) -> None:
        # The peak is validated after the end, and TensorBoard drops what a curve has beyond a new point.
        if point.steps and any(name.startswith("validation/") for name in point.scalars):
            self._held.append(point)
        else:
            self._write(point)

    def close(self, failed: bool) -> None:
        for point in sorted(self._held, key=lambda point: point.steps):
            self._write(point)
        self._writer.close()

    def _write(self, point: Point) -> None:
        for name, value in point.scalars.items():
            self._writer.add_scalar(name, value, point.steps)
        self._writer.flush()


class WeightsAndBiases:
    """Its client keeps its files and logs outside the run folder, so no key can reach that."""

    def __init__(self, folder: RunFolder, recipe: Recipe) -> None:
        import wandb

        is_online = wandb.setup().settings.mode in ("online", "shared")
        # A prompt for the key would hold the run up. A caller with a run of their own has logged in.
        if is_online and wandb.run is None and not wandb.login(prompt=False, verify=False):
            raise CounterplayError("it has no API key. Run `wandb login`, or set WANDB_MODE=offline")
        if not (folder.path / "wandb.json").exists():
            folder.write("wandb.json", {"id": secrets.token_hex(8)})
        self._run = wandb.init(
            id=json.loads((folder.path / "wandb.json").read_bytes())["id"],
            resume="allow" if is_online else None,
            reinit="create_new",  # the caller may have a run of their own
            project=os.environ.get("WANDB_PROJECT", "counterplay"),
            name=os.environ.get("WANDB_NAME", folder.path.resolve().name),
            config=recipe.model_dump(mode="json"),
            allow_val_change=True,  # a resume may raise schedule.rounds
            settings=wandb.Settings(
                console="off", quiet=True, init_timeout=WANDB_SECONDS, finish_timeout=WANDB_SECONDS
            ),
        )
        self._run.define_metric("*", step_metric="steps")
        self._first_new_row = self._run.step

    def send(self, point: Point) -> None:
        if point.row >= self._first_new_row:  # the service keeps what it has, and takes no row twice
            self._run.log({**point.scalars, "steps": point.steps}, step=point.row, commit=True)

    def close(self, failed: bool) -> None:
        self._run.finish(exit_code=int(failed))


OPENERS: Mapping[str, Callable[[RunFolder, Recipe], Tracker]] = {
    "tensorboard": TensorBoard,
    "wandb": WeightsAndBiases,
}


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
