"""TensorBoard and Weights & Biases, each as a copy of `metrics.jsonl`."""

import json
import os
import secrets
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Protocol

from counterplay.errors import CounterplayError
from counterplay.recipes.schema import Recipe
from counterplay.runs.folder import RunFolder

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
