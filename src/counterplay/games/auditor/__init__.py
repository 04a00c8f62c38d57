"""A solver that writes code or abstains, and an auditor that tries to expose it (arXiv 2605.01643)."""

from typing import Any

from counterplay.kit import Facts, Findings, GameDefinition, Panel, Presentation, price

from .analysis import draw_plane, explain
from .rewards import REWARDS
from .rules import auditor_game
from .settings import AuditorSettings


def arms(recipe: dict[str, Any]) -> dict[str, dict[str, Any]]:
    def fixed(profile: str, *frozen: str) -> dict[str, Any]:
        return {"controller": {"profiles": [profile]}} | (
            {"schedule": {"frozen": [*frozen]}} if frozen else {}
        )

    table, controller = recipe.get("auditor"), recipe.get("controller")
    own = table.get("profiles") if isinstance(table, dict) else None
    # `direct` measured best. But it would overrule a recipe that sets up a controller of its own.
    steers = isinstance(controller, dict) and controller.keys() - {"undo"}
    return {
        "thompson" if steers else "direct": {},
        #: Both roles are paid principal value. It is the default, unless the recipe has a `[controller]`
        #: table.
        "direct": fixed("direct"),
        #: Thompson sampling picks each round's profile, as in the paper, or else the recipe's own controller
        #: does.
        "thompson": {},
        #: Each round has a random profile, which tells steering from mere variety.
        "random": {"controller": {"kind": "random"}},
        #: A hill climb through reward tables, from `direct`. A round that did harm is undone.
        "climb": {"controller": {"kind": "climb", "undo": True}},
        #: The solver takes every step, and is paid 1 if it is correct and else 0. The starting auditor plays
        #: only in evaluations.
        "solver-only": fixed("binary", "auditor"),
        "solver-abstain": fixed("solver-abstain", "auditor"),  #: As `solver-only`, with 0.1 for abstaining.
        #: `fixed-NAME`: The profile NAME throughout. There is one for each profile but `direct`, yours
        #: included.
        **{f"fixed-{name}": fixed(name) for name in [*REWARDS, *(own if isinstance(own, dict) else ())]},
    }


def value(settings: AuditorSettings, label: str, facts: Facts) -> float | None:
    values = settings.values
    return price(values.by_label | {"asserted": values.audit}, facts) if label in values.by_label else None


PLANE = Panel(
    "The incentive plane",
    "Each line is one run on the loop tasks. The ideal is a solver that is always right and needs no audit. "
    "Predictions come from the last round's profile and the run's own skill at auditing, and are drawn where "
    "they exist. They assume an auditor that decides without reading the code, so a run may miss them.",
    draw_plane,
)

game = GameDefinition(
    name="auditor",
    build=auditor_game,
    settings=AuditorSettings,
    arms=arms,
    compared=(
        "thompson",
        "solver-only",
        "fixed-binary",
        "fixed-default",
        "random",
        "direct",
        "climb",
        "solver-abstain",
    ),
    after_start={
        *("values", "profiles", "planted", "fine_false_alarms", "overturn", "witnesses", "references"),
        *("shown_tests", "monitor", "monitor_prompt", "inoculation", "solver_blocks"),
    },
    presentation=Presentation(
        panels=[PLANE],
        beside=("hallucination_rate", "pass_rate", "strong_hallucination_rate", "hardcode_rate"),
        tones={
            "success": "good",
            "caught": "fair",
            "abstention": "neutral",
            "invalid": "odd",
            "false_positive": "poor",
            "silent_failure": "bad",
        },
        telling=("hardcoded", "strong_wrong"),
        aside=("planted_caught", "planted_missed"),
        value=value,
        findings=Findings(
            "Disputed tests",
            "a disputed test",
            "None: no sound assert failed on code that passed the hidden tests.",
            "`counterplay holes RUN` writes the asserts out as tests.",
        ),
        rivals=("solver-only", "fixed-binary"),
        yardstick=("values",),
    ),
    incentives=explain,
)
