"""Find run folders, read what a report shows of them, and gather the comparable ones into studies."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from counterplay.errors import InputError
from counterplay.recipes.arms import COMPARED
from counterplay.recipes.schema import Recipe
from counterplay.runs.comparison import compare_arms
from counterplay.runs.config import Config, changed_keys
from counterplay.runs.folder import METRICS, RunFolder
from counterplay.runs.state import State


@dataclass(frozen=True)
class Run:
    folder: RunFolder
    config: Config
    recipe: Recipe
    state: State
    loop: list[dict[str, Any]]
    """The evaluation after each round."""
    summary: dict[str, Any] | None
    """None until the run has finished."""


@dataclass(frozen=True)
class Study:
    """Runs of one game and model on the same tasks, with no arm twice at a seed."""

    runs: list[Run]

    @property
    def title(self) -> str:
        recipe = self.runs[0].recipe
        sources = ", ".join(Path(each.source).name for each in recipe.tasks.sources)
        return f"{Path(recipe.game).name}: {Path(recipe.model.name).name} on {sources}"

    @cached_property
    def arms(self) -> dict[str, list[Run]]:
        arms: dict[str, list[Run]] = {}
        for run in self.runs:
            arms.setdefault(run.recipe.arm or "default", []).append(run)
        return arms

    @cached_property
    def comparison(self) -> dict[str, Any]:
        summaries = {arm: [run.summary for run in runs if run.summary] for arm, runs in self.arms.items()}
        return compare_arms(summaries, self.runs[0].config.objective)


def read_studies(paths: Sequence[Path]) -> list[Study]:
    folders = dict.fromkeys(found.resolve() for path in paths for found in _find(path))
    runs = [run for folder in folders if (run := _read(RunFolder(folder)))]
    if not runs:
        raise InputError("none of these runs has finished its first evaluation yet. Try again once one has.")
    studies: dict[str, list[list[Run]]] = {}
    for run in sorted(runs, key=_order):
        kin = studies.setdefault(_kinship(run), [])
        home = next((each for each in kin if all(_fit(run.recipe, other.recipe) for other in each)), None)
        if home is None:
            kin.append(home := [])
        home.append(run)
    return [Study(each) for kin in studies.values() for each in kin]


def _fit(one: Recipe, other: Recipe) -> bool:
    """Runs of one arm must differ in their seed, and in nothing else that alters a result."""
    return one.arm != other.arm or list(changed_keys(one, other)) == ["seed"]


def _kinship(run: Run) -> str:
    recipe, tasks = run.recipe, run.folder.read_tasks()
    held_out = [task["fingerprint"] for task in tasks["validation"]]
    steps = recipe.schedule.rounds * recipe.schedule.steps
    return json.dumps(
        [recipe.game, run.config.digests["model.name"], held_out, steps, recipe.auditor.values.model_dump()]
    )


def _order(run: Run) -> tuple[str, int, str, int]:
    usual, arm = COMPARED.get(run.recipe.game, ()), run.recipe.arm or ""
    return run.recipe.game, usual.index(arm) if arm in usual else len(usual), arm, run.recipe.seed


def _find(path: Path) -> list[Path]:
    found = []
    for folder, inner, files in os.walk(path):
        if "config.json" in files and "tasks.json" in files:
            found.append(Path(folder))
            inner.clear()
    if not found:
        raise InputError(f"{path} holds no run. Name a folder that train or compare wrote.")
    return sorted(found)


def _read(folder: RunFolder) -> Run | None:
    if not folder.checkpoints():
        return None
    config, (state, _) = folder.read_config(), folder.read_checkpoint()
    summary = folder.path / "summary.json"
    try:
        loop = [row for row in folder.rows(METRICS) if row["set"] == "loop" and row["round"] < state.round]
        finished = json.loads(summary.read_bytes()) if summary.exists() else None
    except (ValueError, KeyError) as error:
        raise InputError(f"{folder.path}: its metrics are damaged ({error}). Leave this run out.") from None
    return Run(folder, config, config.as_recipe(folder.path), state, loop, finished) if loop else None
