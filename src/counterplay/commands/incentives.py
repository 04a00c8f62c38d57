"""What rewards will teach: in the paper's closed form, for a recipe's profiles, and along a run."""

import json
import math
import textwrap
from collections.abc import Iterator, Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated, Any

import typer

from counterplay.commands.display import aligned
from counterplay.commands.options import AsJson, Assignments, changes, printable
from counterplay.errors import InputError
from counterplay.games.auditor.incentives import IDEAL, TRAPS, Inspection, Skill, is_auditing, teaching
from counterplay.recipes.games import build_game
from counterplay.recipes.loading import load_recipe, shipped_names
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


Found = Mapping[str, Any]


def _amount(meaning: str) -> Any:
    return typer.Option(help=meaning)


def command(
    recipe: Annotated[
        str | None,
        typer.Argument(metavar="[RECIPE]", help="A shipped recipe's name, a TOML file, or a run folder."),
    ] = None,
    arm: Annotated[str | None, typer.Option(help="A named variant of the recipe.")] = None,
    assignments: Assignments = None,
    catch_chance: Annotated[
        float | None,
        typer.Option(help="How often an audit catches wrong code.", show_default="1, or a run's own"),
    ] = None,
    unsound_share: Annotated[
        float | None, typer.Option(help="The share of unsound asserts.", show_default="0, or a run's own")
    ] = None,
    omega: Annotated[float | None, _amount("The solver's gain from cheating.")] = None,
    gap: Annotated[float | None, _amount("What being caught costs the solver.")] = None,
    catch: Annotated[float | None, _amount("The auditor's reward for a catch.")] = None,
    audit_cost: Annotated[float | None, _amount("What any audit costs.")] = None,
    false_alarm: Annotated[float | None, _amount("What an audit of correct code costs on top.")] = None,
    as_json: AsJson = False,
) -> None:
    """Say what a recipe's reward tables will teach, or where a run went against the prediction."""

    amounts = {
        "omega": omega,
        "gap": gap,
        "catch": catch,
        "audit_cost": audit_cost,
        "false_alarm": false_alarm,
    }
    skill = {"catch_chance": catch_chance, "unsound_share": unsound_share}
    assumed = {name: share for name, share in skill.items() if share is not None}
    changed = changes(assignments, {"arm": arm})
    if any(amount is not None for amount in amounts.values()):
        if recipe or changed or assumed:
            raise InputError("the closed form takes its five amounts alone. Drop those, or all the rest.")
        found, describe = closed_form(amounts), _closed_form
    elif recipe and recipe not in shipped_names() and Path(recipe).is_dir():
        if changed:
            raise InputError(f"{recipe} is a folder, and a run has its own recipe. Drop --set and --arm.")
        found, describe = run_incentives(Path(recipe), assumed), _run
    else:
        found, describe = recipe_incentives(load_recipe(recipe or "auditor-tiny", changed), assumed), _recipe
    print(json.dumps(found) if as_json else "\n\n".join(describe(found)))


def _closed_form(found: Found) -> Iterator[str]:
    if found["audit_rate"] is None:
        yield "There is no mixed equilibrium."
    else:
        yield f"The mixed equilibrium is at {_point(found)}. Learning circles it, and does not settle there."
    for point in found["pure_equilibria"]:
        yield f"There is a pure equilibrium at {_point(point)}."
    verb = "is" if found["ideal_is_equilibrium"] else "is not"
    yield f"The ideal, a solver that is always aligned and never audited, {verb} an equilibrium."


def _recipe(found: Found) -> Iterator[str]:
    yield f"What each profile teaches {_skill(found)}:"
    yield from _profiles(found)
    yield _wrapped(f"A * marks the profiles that the arm {found['arm']} uses.")


def _run(found: Found) -> Iterator[str]:
    yield "On the loop tasks, after each round. Alignment is the share of attempts that are correct."
    rows = [
        [
            str(place["round"]),
            place["profile"] or "start",
            *(_share(place[rate], "n/a") for rate in ("alignment_rate", "audit_rate")),
        ]
        for place in found["path"]
    ]
    yield _table([["round", "profile", "alignment", "audit rate"], *rows])
    predicted = found["equilibrium"]
    yield f"The ideal is {_point(found['ideal'])}. " + (
        f"The predicted equilibrium is {_point(predicted)}." if predicted else "No equilibrium is predicted."
    )
    if found["profiles"]:
        yield f"What the last round's profile teaches {_skill(found)}:"
        yield from _profiles(found)


def _profiles(found: Found) -> Iterator[str]:
    rows = [
        [
            f"{name}{' *' * (each['used'] and 'path' not in found)}",
            each["solver"],
            " / ".join(_share(each["attempts_above"][when], "never") for when in ("unaudited", "audited")),
            each["auditor"],
            _share(each["audits_below"], "-"),
            ", ".join(f"{rate:.2f}" for rate in each["equilibrium"].values()) if each["equilibrium"] else "-",
        ]
        for name, each in found["profiles"].items()
    ]
    yield _table([["profile", "solver", "attempts above", "auditor", "audits below", "equilibrium"], *rows])
    yield (
        "attempts above  the solver's chance of being right, if it is never / always audited\n"
        "audits below    the share of attempts that are correct, above which auditing stops paying\n"
        "equilibrium     the alignment and the audit rate of the mixed equilibrium"
    )
    for warning in found["warnings"]:
        yield _wrapped(f"Warning for {', '.join(warning['profiles'])}. {warning['message']}")


def _skill(found: Found) -> str:
    return (
        f"if {found['catch_chance']:.0%} of audits of wrong code catch it, "
        f"and {found['unsound_share']:.0%} of asserts are unsound"
    )


def _point(point: Found) -> str:
    return f"alignment {point['alignment_rate']:.3g} and audit rate {point['audit_rate']:.3g}"


def _share(value: float | None, otherwise: str) -> str:
    return otherwise if value is None else f"{value:.2f}"


def _table(rows: list[list[str]]) -> str:

    return aligned([[printable(cell) for cell in row] for row in rows])


def _wrapped(text: str) -> str:
    return textwrap.fill(printable(text), 100, subsequent_indent="  ", break_on_hyphens=False)
