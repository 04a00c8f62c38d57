"""The arms that each game has without a recipe naming them. An arm is a set of changes to the recipe."""

from typing import Any

from counterplay.incentives.auditing import REWARDS
from counterplay.recipes.schema import Recipe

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
