"""Build the game that a recipe names, and check the settings that depend on it."""

from counterplay.errors import InputError
from counterplay.games.auditor.game import auditor_game
from counterplay.games.debate.game import debate_game
from counterplay.games.game import Game
from counterplay.plugins import is_plugin, load_plugin
from counterplay.recipes.schema import Recipe
from counterplay.settings import suggest


def build_game(recipe: Recipe) -> Game:
    if is_plugin(recipe.game):
        game = load_plugin(recipe.game)
    else:
        game = debate_game(recipe.debate) if recipe.game == "debate" else auditor_game(recipe.auditor)
    if not isinstance(game, Game):
        raise InputError(f"game: {recipe.game} is a {type(game).__name__}. It must be a Game.")
    _refuse_loose_ends(game, recipe.game)
    for name in recipe.controller.profiles:
        if name not in game.profiles:
            raise InputError(f"controller.profiles: unknown profile '{name}'; {suggest(name, game.profiles)}")
    if recipe.controller.kind == "climb" and (game.space is None or recipe.controller.profiles):
        cure = "Unset controller.profiles" if game.space else "This game has none. Take thompson"
        raise InputError(f"controller.kind: climb makes its own profiles from a game's dials. {cure}.")
    for role in recipe.schedule.frozen:
        if role not in game.roles:
            raise InputError(f"schedule.frozen: unknown role '{role}'; {suggest(role, game.roles)}")
    learning = {game.roles[role].adapter for role in game.turns if role not in recipe.schedule.frozen}
    if not learning:
        raise InputError("schedule.frozen: every role is frozen, so nothing would learn.")
    for role in recipe.schedule.frozen:
        if game.roles[role].adapter in learning:
            raise InputError(
                f"schedule.frozen: the {role} shares its weights with a role that learns. Part them."
            )
    return game


def _refuse_loose_ends(game: Game, where: str) -> None:
    """A misspelt name in a user's own game would otherwise be a KeyError, far into the run."""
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
