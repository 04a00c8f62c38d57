"""Find a game by its name, and check a recipe's settings against it. Nothing here knows any one game."""

import hashlib
import pkgutil
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from pydantic import Field, create_model

from counterplay.core.definition import GameDefinition
from counterplay.core.fields import GAME, JUDGE
from counterplay.core.game import Game, check_declared_facts
from counterplay.core.metrics import Statistic
from counterplay.errors import InputError
from counterplay.plugins import is_plugin, load_plugin
from counterplay.recipes.schema import Recipe
from counterplay.settings import suggest

GAMES = Path(__file__).parents[1] / "games"

# What the warm start never reads.
_AFTER_THE_START: dict[str, Any] = {
    **dict.fromkeys(("arm", "controller", "schedule", "evaluation", "judge", "logging"), True),
    "update": {"learning_rate", "half_life", "momentum", "clip", "kl", "scale_advantages", "normalizer"},
}


@cache
def shipped_games() -> dict[str, GameDefinition]:
    names = (each.name for each in pkgutil.iter_modules([str(GAMES)]))
    return {name: import_module(f"counterplay.games.{name}").game for name in names}


def find_game(name: object) -> GameDefinition:
    if not (isinstance(name, str) and is_plugin(name)):
        if not isinstance(name, str) or name not in shipped_games():
            raise InputError(f"game: unknown game {name!r:.80}; {suggest(str(name), shipped_games())}")
        return shipped_games()[name]
    found = load_plugin(name)
    if isinstance(found, Game):
        return bare_game(name)
    if not isinstance(found, GameDefinition):
        raise InputError(f"game: {name} is a {type(found).__name__}. It must be a Game or a GameDefinition.")
    if (
        not found.name.isidentifier()
        or hasattr(Recipe, found.name)
        or found.name in (*Recipe.model_fields, "arms")
    ):
        raise InputError(f"game: {name} cannot have a table named '{found.name}'. Give it another name.")
    return found


def bare_game(name: str) -> GameDefinition:
    """A user's `Game`, which has no table of settings. Its file is not run until the game is built."""
    return GameDefinition("", lambda _: load_plugin(name))


def schema_with(game: GameDefinition | None = None) -> type[Recipe]:
    """The recipe's schema, with a table for each shipped game and for this one."""
    if game is None:
        game = find_game(Recipe.model_fields["game"].default)
    if game in shipped_games().values():
        return _shipped_schema(game.name)
    return _schema(game)


@cache
def _shipped_schema(name: str) -> type[Recipe]:
    return _schema(shipped_games()[name])


def _schema(game: GameDefinition) -> type[Recipe]:
    tables: dict[str, Any] = {
        each.name: (each.settings, Field({}, validate_default=True))
        for each in (*shipped_games().values(), game)
        if each.name
    }
    schema: type[Recipe] = create_model("Recipe", __base__=Recipe, **tables)
    schema.definition = game
    return schema


def same_start(one: Recipe, other: Recipe) -> bool:
    """Whether two arms come out of the warm start with the same weights."""
    unread = _AFTER_THE_START | {one.definition.name: set(one.definition.after_start)}
    return one.model_dump(exclude=unread) == other.model_dump(exclude=unread)


def digest_game(name: str) -> str:
    """Of a user's game file or, if that is a package's `__init__.py`, of all its Python. Else empty."""
    if not is_plugin(name):
        return ""
    path = Path(name.rpartition(":")[0])
    files = sorted(path.parent.rglob("*.py")) if path.name == "__init__.py" else [path]
    return hashlib.sha256(b"\0".join(file.read_bytes() for file in files)).hexdigest()


def build_game(recipe: Recipe) -> Game:
    game = recipe.definition.build(recipe.game_settings)
    if not isinstance(game, Game):
        raise InputError(f"game: {recipe.game} builds a {type(game).__name__}. It must be a Game.")
    where, controller, frozen = recipe.game, recipe.controller, recipe.schedule.frozen
    # A misspelt name would otherwise be a KeyError, far into the run.
    for field, names, home, known in (
        ("turns", game.turns, "roles", game.roles),
        ("rotation", game.rotation, "profiles", game.profiles),
        ("objective", [game.objective], "metrics", game.metrics),
        ("headline", game.headline, "metrics", game.metrics),
    ):
        for name in names:
            if name not in known:
                raise InputError(f"{where}: {field} has '{name}', which {home} lacks; {suggest(name, known)}")
    if not (game.turns and game.rotation):
        raise InputError(f"{where}: turns and rotation each need one name at least.")
    check_declared_facts(game, where)

    spoken_for = tuple(name for name, value in recipe.template.items() if isinstance(value, dict))
    if JUDGE in spoken_for and JUDGE not in game.roles:
        raise InputError("template.judge: the judge has its own table. Write judge.template.")
    for key, kind, names, choices in (
        ("controller.profiles", "profile", controller.profiles, [*game.profiles]),
        ("schedule.frozen", "role", frozen, [*game.roles]),
        ("template", "role", spoken_for, [*game.roles]),
        ("show", "role", (*recipe.show,), [*game.roles, JUDGE, GAME]),
    ):
        for name in names:
            if name not in choices:
                raise InputError(f"{key}: unknown {kind} '{name}'; {suggest(name, choices)}")
    if controller.kind == "climb" and (game.space is None or controller.profiles):
        cure = "Unset controller.profiles" if game.space else "This game has none. Take thompson"
        raise InputError(f"controller.kind: climb makes its own profiles from a game's dials. {cure}.")
    if controller.undo and isinstance(game.metrics[game.objective], Statistic):
        raise InputError("controller.undo needs an objective that is made of facts, as a rate is. Unset it.")
    learning = {game.roles[role].adapter for role in game.turns if role not in frozen}
    if not learning:
        raise InputError("schedule.frozen: every role is frozen, so nothing would learn.")
    for role in frozen:
        if game.roles[role].adapter in learning:
            raise InputError(
                f"schedule.frozen: the {role} shares its weights with a role that learns. Part them."
            )
    return game
