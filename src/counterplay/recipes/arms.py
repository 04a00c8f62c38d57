"""The arms that each game has without a recipe naming them. An arm is a set of changes to the recipe."""

from typing import Any

from counterplay.incentives.auditing import REWARDS

Table = dict[str, Any]


def _fixed(profile: str, *frozen: str) -> Table:
    arm: Table = {"controller": {"profiles": [profile]}}
    return arm | {"schedule": {"frozen": list(frozen)}} if frozen else arm


def standard_arms(recipe: Table) -> dict[str, Table]:
    """The first is the default."""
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
        "random": {"controller": {"kind": "random"}},
        "direct": _fixed("direct"),
        "solver-only": _fixed("binary", "auditor"),
        "solver-abstain": _fixed("solver-abstain", "auditor"),
        **{f"fixed-{name}": _fixed(name) for name in [*REWARDS, *(own if isinstance(own, dict) else ())]},
    }
