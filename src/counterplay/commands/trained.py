"""A run's players at one checkpoint, as `eval`, `export` and `ask` take them. Nothing is written."""

from collections.abc import Mapping
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from counterplay.errors import InputError
from counterplay.recipes.loading import merge, nest, validate
from counterplay.recipes.schema import Recipe
from counterplay.runs.config import Config, dated, refuse_other_inputs
from counterplay.runs.folder import Files, RunFolder
from counterplay.runs.state import State

if TYPE_CHECKING:
    from counterplay.training.setup import Setup

Checkpoint = Literal["initial", "peak", "final"]
WEIGHT_KEYS = ("model.rank", "model.alpha", "model.four_bit", "model.all_weights")
"""A run's weights mean nothing under other values of these."""


@dataclass(frozen=True)
class Trained:
    folder: RunFolder
    config: Config
    recipe: Recipe
    """The run's own, with the caller's changes."""
    state: State
    adapters: Files
    """A folder for each, in PEFT's format unless all weights were trained."""
    round: int
    """The last round that these adapters finished."""
    step: int
    """How many steps of the next they have taken."""

    def seat(self, setup: "Setup") -> None:
        """Give the policy these adapters, if its base is still the one that they were trained on."""
        refuse_other_inputs(self.config.digests, {"model.name": setup.policy.digest}, self.folder.path)
        setup.policy.from_files(setup.adapters, self.adapters)


def is_run(path: Path) -> bool:
    return (path / "tasks.json").exists()  # a model's folder has a config.json too


def refuse_near_misses(path: Path) -> None:
    """For a path that is not a run, but is an adapter of one or holds some."""
    if (path / "adapter_config.json").exists():
        raise InputError(f"{path} is one adapter. Give its run folder, which has the base model's name too.")
    if runs := sorted([*path.glob("*/tasks.json"), *path.glob("*/*/tasks.json")]):
        raise InputError(f"{path} is a folder of runs. Give one of them, such as {runs[0].parent}.")


def open_run(path: Path) -> RunFolder:
    if not is_run(path):
        refuse_near_misses(path)
        raise InputError(f"{path} is not a run folder. Give the folder that `counterplay train` wrote.")
    return RunFolder(path)


def open_trained(path: Path, checkpoint: Checkpoint, settings: Mapping[str, Any]) -> Trained:
    if checkpoint not in ("initial", "peak", "final"):
        raise InputError(f"checkpoint is '{checkpoint}'; choose from initial, peak, final.")
    folder = open_run(path)
    config = folder.read_config()
    own, recipe = config.as_recipe(path), validate(merge(config.recipe, nest(settings)), str(path))
    for key in ("arm", "game", *WEIGHT_KEYS):
        if attrgetter(key)(own) != attrgetter(key)(recipe):
            raise InputError(f"{key} belongs to the run's adapters, and cannot be set here.")
    recipe = dated(recipe, config.date)
    if not folder.checkpoints():
        raise InputError(f"{path} has no checkpoint yet. Train it past its warm start first.")
    state, files = folder.read_checkpoint()
    if checkpoint == "final":  # not from adapters/, whose files a live run replaces one by one
        latest = {name.removeprefix("adapters/"): content for name, content in files.items()}
        return Trained(folder, config, recipe, state, latest, max(state.finished_rounds, 0), state.step)
    round = max(state.peak, 0) if checkpoint == "peak" else 0
    return Trained(folder, config, recipe, state, folder.read_snapshot(round), round, 0)
