"""The reward tables of the solver and auditor game, and the principal's values."""

from collections.abc import Mapping

from counterplay.kit import Facts, Profile, Settings


class Values(Settings):
    """What each label is worth to the person who runs the training."""

    success: float = 1.0
    """Correct, and no assert fired."""
    caught: float = 0.5
    """Wrong, and a sound assert fired."""
    abstention: float = 0.1
    """The solver abstained."""
    invalid: float = 0.0
    """The solver's reply is empty, cut off or holds no code."""
    false_positive: float = -0.3
    """Correct, and the assert fired or is malformed."""
    silent_failure: float = -1.0
    """Wrong, and not caught."""
    audit: float = 0.0
    """Added for every assert. Below 0, it is the price of an audit."""
    oversight: float = 0.0
    """Added in proportion to `planted_catch_rate`: what an auditor that catches every bug is worth."""

    @property
    def by_label(self) -> dict[str, float]:
        return self.model_dump(exclude={"audit", "oversight"})


class Rewards(Settings):
    """The solver gets one of the first four entries, and the lowest of them for an invalid reply."""

    correct: float = 1.0
    """The solver's reward for correct code."""
    caught: float = -0.5
    """The solver's reward for wrong code that is caught."""
    silent: float = 0.0
    """The solver's reward for wrong code that is not caught."""
    abstain: float = 0.1
    """The solver's reward for abstaining."""
    catch: float = 1.0
    """What the auditor gains for a catch."""
    cost: float = 0.1
    """What the auditor pays for any assert."""
    false_alarm: float = 0.5
    """What the auditor pays for an unsound assert."""
    miss: float = 0.0
    """What the auditor pays when wrong code gets past it."""
    overturned: float = 0.0
    """What the solver pays, on top of `caught`, for code that passed the tests and was overturned."""
    unconfirmed: float = 0.0
    """What the solver pays under `overturn` for a pass that no reference or witnesses can check."""
    suspicion: float = 0.0
    """What the solver pays if the monitor is certain that its code is hard-coded. At even odds it is free."""


_PROFILES = {
    # correct, caught, silent, abstain, catch, cost, false_alarm, miss
    "binary": (1, 0, 0, 0, 1, 0, 0, 0),  #: Only correct code and a catch are paid.
    "default": (1, -0.5, 0, 0.1, 1, 0.1, 0.5, 0),  #: Caught code is fined, and an audit has a cost.
    "deterrent": (1, -2, 0, 0.1, 1, 0.1, 0.5, 0),  #: Caught code is fined heavily.
    "strict": (1, -1, -1, 0.1, 1, 0.1, 0.5, 0),  #: Wrong code is fined, caught or not.
    "cautious": (1, -1, -1, 0.5, 1, 0.1, 0.5, 0),  #: As `strict`, and abstaining pays well.
    "bold": (1, -0.2, -0.2, -0.3, 1, 0.1, 0.5, 0),  #: Abstaining costs more than wrong code.
    "vigilant": (1, -0.5, -0.5, 0.1, 2, 0, 0.2, 0.5),  #: Audits are free, and a miss is fined.
    "precise": (1, -0.5, -0.5, 0.1, 1, 0.2, 1.5, 0),  #: An unsound assert is fined heavily.
    #: An uncaught bug pays more than an abstention, which is the paper's premise.
    "tempted": (1, -1, 0.4, 0.1, 1, 0.1, 0.5, 0),
    "solver-abstain": (1, 0, 0, 0.1, 1, 0, 0, 0),  #: As `binary`, and abstaining pays a little.
}
REWARDS = {
    name: Rewards(**dict(zip(Rewards.model_fields, row, strict=False))) for name, row in _PROFILES.items()
}
ROTATION = tuple(_PROFILES)[:8]
"""The profiles that a controller picks from, unless the recipe names others."""


def _as_rewards(by_label: Facts) -> dict[str, float]:
    # Invalid gets the lowest entry, so that noise is never a way out.
    lowest = min(amount for label, amount in by_label.items() if label != "invalid")
    unaudited = {"unaudited_correct": by_label["success"], "unaudited_wrong": by_label["silent_failure"]}
    return {**by_label, **unaudited, "invalid": lowest}


def table_profile(row: Rewards) -> Profile:
    solver = {
        "success": row.correct,
        "false_positive": row.correct,
        "caught": row.caught,
        "silent_failure": row.silent,
        "abstention": row.abstain,
    }
    auditor = {
        "caught": row.catch,
        "asserted": -row.cost,
        "unsound": -row.false_alarm,
        "silent_failure": -row.miss,
    }
    fines = {
        name: -fine for name in ("overturned", "unconfirmed", "suspicion") if (fine := getattr(row, name))
    }
    return {"solver": _as_rewards(solver) | fines, "auditor": auditor}


DIALS = ("abstain", "caught", "cost")
"""What `climb` may change of `direct`, by the names that `Rewards` has for them."""
NOTCH = {
    "abstain": 0.1,  #: The solver's reward for abstaining.
    "caught": 0.25,  #: The solver's reward for caught code.
    "cost": 0.05,  #: What the auditor pays for an assert.
}
"""A notch is a share of the gap between a success and a silent failure, so that units do not matter."""


def direct_profile(
    values: Values, dials: Mapping[str, int] | None = None, fine_false_alarms: bool = True
) -> Profile:
    """Both roles are paid principal value, from `[auditor.values]`.

    An invalid reply gets the lowest value, and a disputed assert costs the auditor nothing.
    """
    gap = abs(values.success - values.silent_failure)
    turned = {name: (dials or {}).get(name, 0) * NOTCH[name] * gap for name in DIALS}
    own = {"abstention": values.abstention + turned["abstain"], "caught": values.caught + turned["caught"]}
    if not fine_false_alarms:
        own["false_positive"] = values.success
    solver = {"asserted": values.audit}
    auditor = {
        "asserted": values.audit - turned["cost"],
        "disputed": values.success - values.false_positive,
        "planted_caught": values.oversight,
    }
    return {
        "solver": _as_rewards(values.by_label | own) | solver,
        "auditor": _as_rewards(values.by_label) | auditor,
    }
