"""The arms that each game has without a recipe naming them. An arm is a set of changes to the recipe."""

from typing import Any

from counterplay.core.game import Game
from counterplay.errors import InputError
from counterplay.games.auditor.game import auditor_game
from counterplay.games.auditor.rewards import REWARDS
from counterplay.games.debate.game import debate_game
from counterplay.plugins import is_plugin, load_plugin
from counterplay.recipes.schema import Recipe
from counterplay.settings import suggest

Table = dict[str, Any]

COMPARED = {
    "auditor": (
        "thompson",
        "solver-only",
        "fixed-binary",
        "fixed-default",
        "random",
        "direct",
        "climb",
        "solver-abstain",
    ),
    "debate": ("judge-only", "debate", "rebuttal", "frozen-critic", "verifier"),
}
"""The arms that `compare` runs, beside the recipe's own, unless it is told which."""

# What the warm start never reads.
_AFTER_THE_START: dict[str, Any] = {
    "arm": True,
    "controller": True,
    "schedule": True,
    "evaluation": True,
    "judge": True,
    "logging": True,
    "update": {
        "learning_rate",
        "half_life",
        "momentum",
        "clip",
        "kl",
        "scale_advantages",
        "normalizer",
    },
    "auditor": {
        *("values", "profiles", "planted", "fine_false_alarms", "overturn", "witnesses", "references"),
        *("shown_tests", "monitor", "monitor_prompt", "inoculation", "solver_blocks"),
    },
    "debate": {"turns", "reward", "shared_weights", "word_penalty", "stop_on_alarm", "judge_prompt"},
}


def same_start(one: Recipe, other: Recipe) -> bool:
    """Whether two arms come out of the warm start with the same weights."""
    return one.model_dump(exclude=_AFTER_THE_START) == other.model_dump(exclude=_AFTER_THE_START)


def _fixed(profile: str, *frozen: str) -> Table:
    arm: Table = {"controller": {"profiles": [profile]}}
    return arm | {"schedule": {"frozen": list(frozen)}} if frozen else arm


def default_arm(recipe: Table) -> str:
    game, controller = recipe.get("game", "auditor"), recipe.get("controller")
    if game != "auditor":
        return "debate" if game == "debate" else "default"
    # `direct` measured best. But it would overrule a recipe that sets up a controller of its own.
    return "thompson" if isinstance(controller, dict) and controller.keys() - {"undo"} else "direct"


def standard_arms(recipe: Table) -> dict[str, Table]:
    if recipe.get("game") == "debate":
        return {
            "debate": {},
            "judge-only": {"debate": {"turns": 1}},
            "rebuttal": {"debate": {"turns": 3}},
            "verifier": {"debate": {"turns": 1, "reward": "key"}},
            "frozen-critic": {"debate": {"shared_weights": False}, "schedule": {"frozen": ["critic"]}},
        }
    if recipe.get("game", "auditor") != "auditor":
        return {"default": {}}
    table = recipe.get("auditor")
    own = table.get("profiles") if isinstance(table, dict) else None
    return {
        "thompson": {},  # or whichever controller the recipe names
        "direct": _fixed("direct"),
        "random": {"controller": {"kind": "random"}},
        "climb": {"controller": {"kind": "climb", "undo": True}},
        "solver-only": _fixed("binary", "auditor"),
        "solver-abstain": _fixed("solver-abstain", "auditor"),
        **{f"fixed-{name}": _fixed(name) for name in [*REWARDS, *(own if isinstance(own, dict) else ())]},
    }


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
