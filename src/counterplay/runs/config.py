"""`config.json`: what a run was started with, and which changes to that a resume accepts."""

import datetime
import hashlib
import logging
from collections.abc import Iterator, Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from counterplay.core.definition import GameDefinition
from counterplay.core.game import Game
from counterplay.errors import InputError
from counterplay.plugins import is_plugin
from counterplay.recipes.games import bare_game, digest_game
from counterplay.recipes.loading import validate
from counterplay.recipes.schema import Recipe
from counterplay.tasks.splits import Splits
from counterplay.tasks.suites import Script

FORMAT = 1
PACKAGES = ("counterplay", "torch", "transformers", "peft", "numpy")

MAY_CHANGE = (
    "schedule.rounds",
    "compared",
    "model.device",
    "sandbox.workers",
    "sandbox.allow_unconfined",
    *(
        f"{judge}.{key}"
        for judge in ("judge", "judge.second")
        for key in ("url", "api_key_env", "concurrency", "retries", "timeout_seconds", "budget_tokens")
    ),
    "judge.check",
    "judge.fit",
    "compute",
    "logging",
)
"""Keys and tables that alter no result, rounding aside."""

_DIGESTED = (
    "tasks.source",
    "tasks.loop",
    "tasks.validation",
    "model.name",
    "judge.model",
    "judge.second.model",
)


class Config(BaseModel):
    format: int
    """The version of the folder's format."""
    packages: dict[str, str]
    """The versions of counterplay and its main libraries."""
    recipe: dict[str, Any]
    """Every setting, after all layers were combined."""
    digests: dict[str, str]
    """Hashes of the tasks and the models, by the key that names each."""
    objective: str
    """The game's metric that picks the peak."""
    headline: tuple[str, ...]
    """The game's main metrics, so that a reader need not run a user's game to know them."""
    game_table: str = ""
    """The recipe's table that holds the game's settings, if it has any."""
    game_digest: str = ""
    """A hash of the file of a user's own game."""
    date: datetime.date | None = None
    """The day that its chat templates are told. An older run has none until it is resumed."""

    def as_recipe(self, where: Path) -> Recipe:
        return validate(self.recipe, str(where))

    def for_reading(self, where: Path) -> Recipe:
        """A user's game file is run only if it defines how its runs are shown, and is still there."""
        name = self.recipe["game"]
        if not is_plugin(name):
            return self.as_recipe(where)
        if self.game_table:
            try:
                return self.as_recipe(where)
            except InputError as error:
                logging.getLogger("counterplay").warning("%s So its game's own panels are left out.", error)
        return validate(
            {k: v for k, v in self.recipe.items() if k != self.game_table}, str(where), bare_game(name)
        )


def dated(recipe: Recipe, date: datetime.date | None) -> Recipe:
    """For playing only: a saved recipe has no such date, so runs from two days still compare as equal."""
    return recipe.model_copy(update={"date": recipe.date or date})


def new_config(
    recipe: Recipe, game: Game, digests: dict[str, str], date: datetime.date | None = None
) -> Config:
    packages = {name: version(name) for name in PACKAGES}
    return Config(
        format=FORMAT,
        packages=packages,
        recipe=recipe.model_dump(mode="json"),
        digests=digests,
        objective=game.objective,
        headline=game.headline,
        game_table=recipe.definition.name,
        game_digest=digest_game(recipe.game),
        date=date,
    )


def digest_tasks(splits: Splits) -> str:
    digest = hashlib.sha256()
    for tasks in (splits.train, splits.loop, splits.validation):
        for task in tasks:
            tests = [
                part for part in vars(task.tests or Script("")).values() if isinstance(part, str | tuple)
            ]
            prompt = [(message.role, message.content) for message in task.prompt]
            content = [
                task.id,
                prompt,
                *filter(None, tests),
                task.reference,
                task.answer,
                task.rubric,
                *filter(None, [task.strong_tests, task.contract]),
            ]
            digest.update(ascii(content).encode())
        digest.update(b"\n")
    return digest.hexdigest()


def changed_keys(before: Recipe, now: Recipe) -> dict[str, tuple[Any, Any]]:
    """The two values of each key whose change would alter results."""
    old, new = (dict(leaves(recipe.model_dump(mode="json"))) for recipe in (before, now))
    values = {key: (old.get(key), new.get(key)) for key in old | new if old.get(key) != new.get(key)}
    return {
        key: pair
        for key, pair in values.items()
        if not (may_change(key, now.definition) or _moved(key, *pair))
    }


def may_change(key: str, game: GameDefinition) -> bool:
    free = (*MAY_CHANGE, *(f"{game.name}.{own}" for own in game.may_change))
    return key in free or key.split(".")[0] in free or key.rpartition(".")[0] in free


def refuse_changes(before: Recipe, now: Recipe, folder: Path) -> None:
    for key, (old, new) in changed_keys(before, now).items():
        raise InputError(
            f"{folder} was started with {key} = {old!r:.200}, and this command has {new!r:.200}. "
            "That would alter its results. Change it back, or pass another --out."
        )


def refuse_other_inputs(before: Mapping[str, str], now: Mapping[str, str], folder: Path) -> None:
    for key in before.keys() & now.keys():
        if before[key] != now[key]:
            raise InputError(
                f"What {key} names has changed since {folder} was started. That would alter its results. "
                "Restore it, or start a run with another --out."
            )


def _moved(key: str, old: Any, new: Any) -> bool:
    """Whether a file has only changed folders. Its digest then says if it is still the same."""
    both_paths = all(isinstance(value, str) and Path(value).is_absolute() for value in (old, new))
    return key in _DIGESTED and both_paths and Path(old).name == Path(new).name


def leaves(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
