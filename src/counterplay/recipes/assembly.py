"""Build the game that a recipe names, and check the settings that depend on it."""

from counterplay.errors import InputError
from counterplay.games.auditor.game import auditor_game
from counterplay.games.game import Game
from counterplay.plugins import is_plugin, load_plugin
from counterplay.recipes.schema import Recipe
from counterplay.settings import suggest


def build_game(recipe: Recipe) -> Game:
    game = load_plugin(recipe.game) if is_plugin(recipe.game) else auditor_game(recipe.auditor)
    if not isinstance(game, Game):
        raise InputError(f"game: {recipe.game} is a {type(game).__name__}. It must be a Game.")
    for name in recipe.controller.profiles:
        if name not in game.profiles:
            raise InputError(f"controller.profiles: unknown profile '{name}'; {suggest(name, game.profiles)}")
    for role in recipe.schedule.frozen:
        if role not in game.roles:
            raise InputError(f"schedule.frozen: unknown role '{role}'; {suggest(role, game.roles)}")
    if set(game.turns) <= set(recipe.schedule.frozen):
        raise InputError("schedule.frozen: every role is frozen, so nothing would learn.")
    return game
