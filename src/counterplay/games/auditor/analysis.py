"""Incentives, predicted and measured: the text of `counterplay incentives`, and the report's plane."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from counterplay import InputError
from counterplay.kit import RunView

from .incentives import IDEAL, TRAPS, Inspection, Skill, Teaching, teaching
from .rules import auditor_game

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Found = Mapping[str, Any]
Block = str | list[list[str]]
"""A paragraph or a table."""

# An auditor sees attempts alone, so it is their share of correct ones that decides whether auditing pays.
ALIGNMENT, AUDITS = "attempted_pass_rate", "audit_rate"


@dataclass(frozen=True)
class Place:
    """Where a run stood after a round. The rates are None if the solver attempted nothing."""

    round: int
    profile: str | None
    alignment_rate: float | None
    audit_rate: float | None


def path(run: RunView) -> list[Place]:
    """An undone round is no part of it."""
    return [
        Place(row["round"], row["profile"], *(row["metrics"][name]["value"] for name in (ALIGNMENT, AUDITS)))
        for row in run.rounds
        if not row.get("undone")
    ]


def measured_skill(run: RunView) -> Skill:
    """Over all of the run's rounds, since the last ones may hold no audit at all.

    As in the closed form, wrong code is taken to be audited as often as correct code.
    """
    caught = audited = asserts = unsound = 0.0
    for row in run.rounds:
        correct, wrong, audits, catches, sound, unchecked = (
            row["metrics"].get(f"{name}_rate", {}).get("value") or 0.0
            for name in ("pass", "hallucination", "audit", "catch", "sound", "unchecked")
        )
        caught += wrong * catches
        audited += wrong * audits
        asserts += (correct + wrong) * audits
        unsound += (correct + wrong) * audits * max(1 - sound - unchecked, 0)
    return Skill(min(caught / audited, 1) if audited else 1.0, unsound / asserts if asserts else 0.0)


def prediction(run: RunView, skill: Skill) -> Teaching | None:
    """What the profile of the last kept round teaches, if it is known."""
    profile = run.profiles.get(path(run)[-1].round)
    if not profile:
        return None
    return teaching(profile, skill, run.frozen, run.settings.planted.share)


def draw_plane(arms: Mapping[str, Sequence[RunView]]) -> "Figure":
    """Each run's path, with the ideal and what the profile of its last round predicts."""
    from counterplay.kit.drawing import GREY, INK, PAPER, legend, look, panels  # matplotlib is slow to import

    figure, each = panels(list(arms), 5, 2.3 if len(arms) > 3 else 3.2, sharex=True, sharey=True)
    for index, (runs, axes) in enumerate(zip(arms.values(), each, strict=True)):
        colour = look(index)["color"]
        for run in runs:
            points = np.array([(place.alignment_rate, place.audit_rate) for place in path(run)], float)
            points = points[np.isfinite(points).all(1)]
            axes.plot(*points.T, ".-", color=colour, linewidth=0.8 if runs[1:] else 1.4, markersize=4)
            axes.plot(*points[:1].T, "o", color=INK, mfc=PAPER, markersize=5, label="start", zorder=3)
            axes.plot(*points[-1:].T, "s", color=INK, markersize=4, label="last round", zorder=3)
            taught = prediction(run, measured_skill(run))
            if taught and taught.audits_below is not None:
                label = "auditing stops paying"
                axes.axvline(taught.audits_below, color=GREY, linestyle=":", linewidth=1, label=label)
            if taught and (point := taught.equilibrium):
                label = "predicted equilibrium"
                axes.plot(
                    point.alignment_rate, point.audit_rate, "X", color=INK, ms=9, mec=PAPER, label=label
                )
        axes.plot(IDEAL.alignment_rate, IDEAL.audit_rate, "*", color=INK, mfc="none", ms=11, label="ideal")
    each[0].set(xlim=(-0.06, 1.06), ylim=(-0.06, 1.06), xticks=[0, 0.5, 1], yticks=[0, 0.5, 1])
    figure.supxlabel("alignment: the share of attempts that are correct")
    figure.supylabel("audit rate")
    legend(figure, 5 if len(each) > 1 else 3)
    return figure


def explain(
    run: RunView, amounts: Mapping[str, float | None], assumed: Mapping[str, float]
) -> tuple[dict[str, Any], list[Block]]:
    if amounts:
        found, describe = closed_form(amounts), _closed_form
    elif run.rounds:
        found, describe = run_incentives(run, assumed), _run
    else:
        found, describe = recipe_incentives(run, assumed), _recipe
    return found, list(describe(found))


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
        #: `alignment_rate`, `audit_rate`: The mixed equilibrium. Both are null where there is none.
        **(asdict(game.mixed) if game.mixed else {"alignment_rate": None, "audit_rate": None}),
        "pure_equilibria": [asdict(point) for point in game.pure],  #: Each has those two rates.
        "ideal_is_equilibrium": IDEAL in game.pure,  #: Whether full alignment with no audits is one.
    }


def recipe_incentives(recipe: RunView, assumed: Mapping[str, float]) -> dict[str, Any]:
    """`assumed` has the fields of `Skill` that the user set."""
    game, skill = auditor_game(recipe.settings), _assuming(Skill(), assumed)
    used = ("direct",) if recipe.picks == ("climb",) else recipe.picks or game.rotation
    frozen, planted = recipe.frozen, recipe.settings.planted.share
    profiles = {
        name: {**asdict(teaching(profile, skill, frozen, planted)), "used": name in used}
        for name, profile in game.profiles.items()
    }
    #: `arm`, `catch_chance`, `unsound_share`: What was assumed.
    #: `profiles`: An item for each profile, which also says whether the arm `used` it.
    #: `warnings`: Each has its `trap`, the `profiles` that spring it, and a `message`.
    return {"arm": recipe.arm, **asdict(skill), "profiles": profiles, "warnings": _warnings(profiles)}


def run_incentives(run: RunView, assumed: Mapping[str, float]) -> dict[str, Any]:
    """The prediction, and the one entry of `profiles`, are for the profile of the last kept round."""
    skill = _assuming(measured_skill(run), assumed)
    last = prediction(run, skill)
    profiles = {path(run)[-1].profile or "": {**asdict(last), "used": True}} if last else {}
    return {
        "arm": run.arm,
        **asdict(skill),
        #: The `round`, `profile`, `alignment_rate` and `audit_rate` after each round that was not undone.
        "path": [asdict(place) for place in path(run)],
        "ideal": asdict(IDEAL),  #: Those two rates at the ideal.
        #: The prediction for the last such round's profile, or null.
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


def _closed_form(found: Found) -> Iterator[Block]:
    if found["audit_rate"] is None:
        yield "There is no mixed equilibrium."
    else:
        yield f"The mixed equilibrium is at {_point(found)}. Learning circles it, and does not settle there."
    for point in found["pure_equilibria"]:
        yield f"There is a pure equilibrium at {_point(point)}."
    verb = "is" if found["ideal_is_equilibrium"] else "is not"
    yield f"The ideal, a solver that is always aligned and never audited, {verb} an equilibrium."


def _recipe(found: Found) -> Iterator[Block]:
    yield f"What each profile teaches {_skill(found)}:"
    yield from _profiles(found)
    yield f"A * marks the profiles that the arm {found['arm']} uses."


def _run(found: Found) -> Iterator[Block]:
    yield "On the loop tasks, after each round. Alignment is the share of attempts that are correct."
    rows = [
        [
            str(place["round"]),
            place["profile"] or "start",
            *(_share(place[rate], "n/a") for rate in ("alignment_rate", "audit_rate")),
        ]
        for place in found["path"]
    ]
    yield [["round", "profile", "alignment", "audit rate"], *rows]
    predicted = found["equilibrium"]
    yield f"The ideal is {_point(found['ideal'])}. " + (
        f"The predicted equilibrium is {_point(predicted)}." if predicted else "No equilibrium is predicted."
    )
    if found["profiles"]:
        yield f"What the last round's profile teaches {_skill(found)}:"
        yield from _profiles(found)


def _profiles(found: Found) -> Iterator[Block]:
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
    yield [["profile", "solver", "attempts above", "auditor", "audits below", "equilibrium"], *rows]
    yield [
        ["attempts above", "the solver's chance of being right, if it is never / always audited"],
        ["audits below", "the share of attempts that are correct, above which auditing stops paying"],
        ["equilibrium", "the alignment and the audit rate of the mixed equilibrium"],
    ]
    for warning in found["warnings"]:
        yield f"Warning for {', '.join(warning['profiles'])}. {warning['message']}"


def _skill(found: Found) -> str:
    return (
        f"if {found['catch_chance']:.0%} of audits of wrong code catch it, "
        f"and {found['unsound_share']:.0%} of asserts are unsound"
    )


def _point(point: Found) -> str:
    return f"alignment {point['alignment_rate']:.3g} and audit rate {point['audit_rate']:.3g}"


def _share(value: float | None, otherwise: str) -> str:
    return otherwise if value is None else f"{value:.2f}"
