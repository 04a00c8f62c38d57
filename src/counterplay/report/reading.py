"""Find run folders, read what a report shows of them, and gather the comparable ones into studies."""

import gzip
import json
import os
import re
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from counterplay.core.definition import Presentation, RunView, Tone
from counterplay.core.episode import Profile
from counterplay.core.game import Game
from counterplay.errors import InputError
from counterplay.recipes.games import build_game
from counterplay.recipes.schema import Recipe
from counterplay.runs.comparison import compare_arms
from counterplay.runs.config import Config, changed_keys
from counterplay.runs.folder import EPISODES, METRICS, RunFolder
from counterplay.runs.state import State

CROSSPLAY = "crossplay.json"
NO_ARM = "default"

Row = dict[str, Any]


@dataclass(frozen=True)
class Run:
    folder: RunFolder
    config: Config
    recipe: Recipe
    state: State
    loop: list[Row]
    """The evaluation after each round."""
    summary: dict[str, Any] | None
    """None until the run has finished."""
    crossplay: dict[str, Any] | None
    """What `crossplay` last found, if it has been run."""

    @property
    def arm(self) -> str:
        return self.recipe.arm or NO_ARM

    @property
    def name(self) -> str:
        """No other run of its study has it."""
        return f"{self.arm}, seed {self.recipe.seed}"

    @cached_property
    def loop_tasks(self) -> int:
        return len(self.folder.read_tasks()["loop"])

    @cached_property
    def undone(self) -> list[int]:
        """The rounds whose weights were taken back."""
        return [row["round"] for row in self.loop if row.get("undone")]

    @property
    def last_kept(self) -> int:
        return max(int(row["round"]) for row in self.loop if not row.get("undone"))

    @cached_property
    def game(self) -> Game | None:
        """None for a user's bare `Game`, whose file is never run to read a folder."""
        return build_game(self.recipe) if self.recipe.definition.name else None

    @cached_property
    def profiles(self) -> dict[int, Profile]:
        """By round, where the folder or the game's definition tells it."""
        named = self.game.profiles if self.game else {}
        by_name = {round: named[name] for round, name in enumerate(self.state.profiles, 1) if name in named}
        return by_name | {row["round"]: row["prices"] for row in self.loop if row.get("prices")}

    @property
    def presentation(self) -> Presentation:
        return self.recipe.definition.presentation

    @property
    def view(self) -> RunView:
        return replace(view(self.recipe), rounds=self.loop, profiles=self.profiles)


def view(recipe: Recipe) -> RunView:
    picks = ("climb",) if recipe.controller.kind == "climb" else recipe.controller.profiles
    return RunView(recipe.arm or NO_ARM, recipe.game_settings, recipe.schedule.frozen, picks)


@dataclass(frozen=True)
class Study:
    """Runs of one model on the same tasks, with no arm twice at a seed. Arms may play different games."""

    runs: list[Run]

    @property
    def title(self) -> str:
        recipe = self.runs[0].recipe
        sources = ", ".join(Path(each.source).name for each in recipe.tasks.sources)
        games = dict.fromkeys(run.recipe.definition.name or Path(run.recipe.game).name for run in self.runs)
        return f"{', '.join(games)}: {Path(recipe.model.name).name} on {sources}"

    @property
    def home(self) -> str:
        """The name of the folder that holds them all."""
        return Path(os.path.commonpath([run.folder.path for run in self.runs])).name

    @cached_property
    def arms(self) -> dict[str, list[Run]]:
        arms: dict[str, list[Run]] = {}
        for run in self.runs:
            arms.setdefault(run.arm, []).append(run)
        return arms

    @cached_property
    def tones(self) -> dict[str, Tone]:
        return {label: tone for run in self.runs for label, tone in run.presentation.tones.items()}

    @cached_property
    def comparison(self) -> dict[str, Any]:
        summaries = {arm: [run.summary for run in runs if run.summary] for arm, runs in self.arms.items()}
        shown = self.runs[0].presentation
        return compare_arms(summaries, self.runs[0].config.objective, shown.gap, shown.rates)


def read_studies(paths: Sequence[Path]) -> tuple[list[Study], list[str]]:
    """The studies, and the names of the runs that have nothing to show yet."""
    folders = dict.fromkeys(found.resolve() for path in paths for found in _find(path))
    read = {folder: read_run(RunFolder(folder)) for folder in folders}
    runs = [run for run in read.values() if run]
    if not runs:
        raise InputError("none of these runs has finished its first evaluation yet. Try again once one has.")
    studies: dict[str, list[list[Run]]] = {}
    for run in sorted(runs, key=_order):
        kin = studies.setdefault(_kinship(run), [])
        home = next((each for each in kin if _fits(run, each)), None)
        if home is None:
            kin.append(home := [])
        home.append(run)
    waiting = [folder.name for folder, run in read.items() if not run]
    return [Study(each) for kin in studies.values() for each in kin], waiting


def _fits(run: Run, study: Sequence[Run]) -> bool:
    """It must share a metric with them all. Runs of one arm may differ in their seed alone."""

    def agrees(one: Recipe, other: Recipe) -> bool:
        changed = set(changed_keys(one, other))
        if one.arm == other.arm:
            return changed - (
                {"warm_start.run"} if one.warm_start.run and other.warm_start.run else set()
            ) == {"seed"}
        yardstick = tuple(f"{one.definition.name}.{key}." for key in run.presentation.yardstick)
        return one.game != other.game or not any(f"{key}.".startswith(yardstick) for key in changed)

    shared = set(run.loop[0]["metrics"]).intersection(*(other.loop[0]["metrics"] for other in study))
    return bool(shared) and all(agrees(run.recipe, other.recipe) for other in study)


def _kinship(run: Run) -> str:
    held_out = [task["fingerprint"] for task in run.folder.read_tasks()["validation"]]
    steps = run.recipe.schedule.rounds * run.recipe.schedule.steps
    return json.dumps([run.config.digests["model.name"], held_out, steps])


def _order(run: Run) -> tuple[str, int, str, int]:
    usual, arm = run.recipe.definition.compared, run.recipe.arm or ""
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


def read_run(folder: RunFolder) -> Run | None:
    """None before its first evaluation."""
    if not folder.checkpoints():
        return None
    config, (state, _) = folder.read_config(), folder.read_checkpoint()
    try:
        loop = [row for row in folder.rows(METRICS) if row["set"] == "loop" and row["round"] < state.round]
    except (ValueError, KeyError) as error:
        raise InputError(f"{folder.path}: its metrics are damaged ({error}). Leave this run out.") from None
    summary = _optional(folder.path / "summary.json", "Remove it, and resume the run to write it again.")
    crossplay = _optional(folder.path / CROSSPLAY, "Remove it, or run crossplay again.")
    return (
        Run(folder, config, config.for_reading(folder.path), state, loop, summary, crossplay)
        if loop
        else None
    )


def _optional(path: Path, cure: str) -> dict[str, Any] | None:
    try:
        return dict(json.loads(path.read_bytes()))
    except FileNotFoundError:
        return None
    except (OSError, TypeError, ValueError):
        raise InputError(f"{path} is damaged. {cure}") from None


Stratum = tuple[str, int, str]
"""An episode's set, round and label."""

# A quote inside a JSON string has a backslash before it, so no reply can pose as one of these keys.
_PLACE = re.compile(rb'"set": "(\w+)", "round": (\d+)')
_TASK = re.compile(rb'"task_id": "([^"\\]*)"')
_LABEL = re.compile(rb'\], "label": "(\w+)"')


def scan(run: Run) -> Iterator[tuple[Stratum, bytes, bytes]]:
    """Each episode's stratum, its task's id, and its line of JSON."""
    path = run.folder.path / EPISODES
    if not path.exists():
        return
    try:
        with gzip.open(path) as file:
            rest = b""
            while chunk := file.read1(1 << 18):
                *lines, rest = (rest + chunk).split(b"\n")
                yield from map(_skim, lines)
    except EOFError:  # the last rows are still being written
        return
    except (OSError, KeyError, ValueError, zlib.error) as error:
        raise InputError(f"{path} is damaged ({error}). Restore it, or leave this run out.") from None


def _skim(line: bytes) -> tuple[Stratum, bytes, bytes]:
    if (place := _PLACE.search(line)) and (task := _TASK.search(line)) and (label := _LABEL.search(line)):
        return (place[1].decode(), int(place[2]), label[1].decode()), task[1], line
    row = json.loads(line)
    return (row["set"], row["round"], row["label"]), ascii(row["task_id"]).encode(), line
