"""What rewards will teach: in the paper's closed form, for a recipe's profiles, and along a run."""

import math
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from counterplay.errors import InputError
from counterplay.incentives.equilibrium import IDEAL, Inspection
from counterplay.incentives.teaching import TRAPS, Skill, is_auditing, teaching
from counterplay.recipes.assembly import build_game
from counterplay.recipes.schema import Recipe
from counterplay.report.plane import in_plane, measured_skill, path, prediction
from counterplay.report.reading import read_run
from counterplay.runs.folder import RunFolder

_OTHER_GAME = "incentives covers the solver and auditor game alone"


def closed_form(amounts: Mapping[str, float | None]) -> dict[str, Any]:
    """`amounts` has each field of `Inspection`, or None where its flag was not given."""
    given = {name: amount for name, amount in amounts.items() if amount is not None}
    if missing := [_flag(name) for name in amounts if name not in given]:
        raise InputError(f"the closed form needs all five amounts. Add {', '.join(missing)}.")
    for name, amount in given.items():
        if not math.isfinite(amount):
            raise InputError(f"{_flag(name)} {amount}: give a finite number.")
        if amount < 0 and name != "omega":
            raise InputError(f"{_flag(name)} {amount:g}: give 0 or more. A cost is written without a minus.")
    game = Inspection(**given)
    return {
        **(asdict(game.mixed) if game.mixed else {"alignment_rate": None, "audit_rate": None}),
        "pure_equilibria": [asdict(point) for point in game.pure],
        "ideal_is_equilibrium": IDEAL in game.pure,
    }


def recipe_incentives(recipe: Recipe, assumed: Mapping[str, float]) -> dict[str, Any]:
    """`assumed` has the fields of `Skill` that the user set."""
    game, skill = build_game(recipe), _assuming(Skill(), assumed)
    if not all(map(is_auditing, game.profiles.values())):
        raise InputError(f"this recipe plays {recipe.game}, and {_OTHER_GAME}. Try auditor-tiny.")
    used = ("direct",) if recipe.controller.kind == "climb" else recipe.controller.profiles or game.rotation
    frozen, planted = recipe.schedule.frozen, recipe.auditor.planted.share
    profiles = {
        name: {**asdict(teaching(profile, skill, frozen, planted)), "used": name in used}
        for name, profile in game.profiles.items()
    }
    return {"arm": recipe.arm, **asdict(skill), "profiles": profiles, "warnings": _warnings(profiles)}


def run_incentives(folder: Path, assumed: Mapping[str, float]) -> dict[str, Any]:
    """The prediction, and the one entry of `profiles`, are for the profile of the last kept round."""
    if not (folder / "config.json").exists():
        raise InputError(f"{folder} is not a run folder. Name one run, or draw many with counterplay report.")
    run = read_run(RunFolder(folder))
    if run is None:
        raise InputError(f"{folder} has not finished its first evaluation yet. Try again once it has.")
    if not in_plane(run):
        raise InputError(f"{folder} plays {run.recipe.game}, and {_OTHER_GAME}. Try counterplay report.")
    skill = _assuming(measured_skill(run), assumed)
    last = prediction(run, skill)
    profiles = {path(run)[-1].profile or "": {**asdict(last), "used": True}} if last else {}
    return {
        "arm": run.recipe.arm,
        **asdict(skill),
        "path": [asdict(place) for place in path(run)],
        "ideal": asdict(IDEAL),
        "equilibrium": asdict(last.equilibrium) if last and last.equilibrium else None,
        "profiles": profiles,
        "warnings": _warnings(profiles),
    }


def _assuming(skill: Skill, assumed: Mapping[str, float]) -> Skill:
    for name, share in assumed.items():
        if not 0 <= share <= 1:
            raise InputError(f"{_flag(name)} {share:g}: give a number from 0 to 1.")
    return replace(skill, **assumed)


def _warnings(profiles: Mapping[str, Mapping[str, Any]]) -> list[dict[str, Any]]:
    return [
        {"trap": trap, "profiles": names, "message": message}
        for trap, message in TRAPS.items()
        if (names := [name for name, profile in profiles.items() if trap in profile["traps"]])
    ]


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"
