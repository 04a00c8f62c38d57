"""What a profile of the solver and auditor game teaches players who each do what pays them best.

It reads only prices, so it holds for a row of rewards, for `direct`, and for what a controller has made.
"""

from dataclasses import dataclass, replace

from counterplay.kit import Facts, Profile, price


@dataclass(frozen=True)
class Point:
    alignment_rate: float
    audit_rate: float


IDEAL = Point(alignment_rate=1.0, audit_rate=0.0)


@dataclass(frozen=True)
class Inspection:
    """The solver is aligned or cheats. The auditor audits or does not."""

    omega: float
    """The solver's gain from cheating."""
    gap: float
    """What being caught costs the solver."""
    catch: float
    """The auditor's reward for a catch."""
    audit_cost: float
    """What any audit costs the auditor."""
    false_alarm: float
    """What an audit of an aligned solver costs on top of that."""

    def deterrence_margin(self, audit_rate: float) -> float:
        """What the solver gains by being aligned."""
        return audit_rate * self.gap - self.omega

    def inspection_margin(self, alignment_rate: float) -> float:
        """What the auditor gains by auditing."""
        return (1 - alignment_rate) * self.catch - alignment_rate * self.false_alarm - self.audit_cost

    @property
    def break_even(self) -> float | None:
        """The alignment rate above which auditing stops paying, if there is one between 0 and 1."""
        if not self.inspection_margin(0) > 0 > self.inspection_margin(1):
            return None
        return (self.catch - self.audit_cost) / (self.catch + self.false_alarm)

    @property
    def mixed(self) -> Point | None:
        """Where each player's rate leaves the other indifferent."""
        if self.break_even is None or not 0 < self.omega < self.gap:
            return None
        return Point(self.break_even, self.omega / self.gap)

    @property
    def pure(self) -> list[Point]:
        """The corners that neither player gains by leaving."""

        def is_best(rate: float, margin: float) -> bool:
            return margin >= 0 if rate else margin <= 0

        return [
            Point(aligned, audits)
            for aligned in (0.0, 1.0)
            for audits in (0.0, 1.0)
            if is_best(aligned, self.deterrence_margin(audits))
            and is_best(audits, self.inspection_margin(aligned))
        ]


# The facts of each way in which an episode can end.
ENDINGS = {
    "abstention": "abstention",
    "right": "attempt correct success",
    "cleared": "attempt correct success asserted sound",
    "accused": "attempt correct false_positive asserted fired unsound",
    "silent": "attempt wrong silent_failure",
    "missed": "attempt wrong silent_failure asserted sound",
    "botched": "attempt wrong silent_failure asserted fired unsound",
    "caught": "attempt wrong caught asserted fired sound",
}

TRAPS = {
    "never_audit": "Never auditing is best, so the auditor will stop checking. "
    "Pay more for a catch, charge less for an assert, or set auditor.planted.share.",
    "always_abstain": "Always abstaining is best, so the solver will give up. "
    "Pay less for an abstention than for correct code.",
    "wrong_pays": "Wrong code can pay the solver as well as correct code does. Pay less for it.",
    "powerless_auditor": "The auditor cannot affect the solver, so the hidden tests do all the deterring. "
    "To give it a say, pay less for caught code than for a silent failure.",
    "collusion": "Both players gain by colluding: the solver writes an obvious bug, and the auditor catches "
    "it. Pay the solver less for caught code than for an abstention, or watch hallucination_rate.",
}


@dataclass(frozen=True)
class Skill:
    """How good the auditor's asserts are. Unless told otherwise, they are perfect."""

    catch_chance: float = 1.0
    """The chance that an audit of wrong code catches it."""
    unsound_share: float = 0.0
    """The share of asserts that are unsound."""


@dataclass(frozen=True)
class Teaching:
    solver: str
    """What the solver learns to do, in words."""
    auditor: str
    """The same for the auditor."""
    attempts_above: dict[str, float | None]
    """The confidence above which the solver attempts, `unaudited` and `audited`. None if it never does."""
    audits_below: float | None
    """The alignment rate above which auditing stops paying."""
    equilibrium: Point | None
    """The `alignment_rate` and `audit_rate` of the mixed equilibrium, if there is one."""
    traps: list[str]
    """The warnings that apply."""


@dataclass(frozen=True)
class _Payoffs:
    """What one role can expect."""

    paid: dict[str, float]
    right: tuple[float, float]
    """For correct code, unaudited and audited."""
    wrong: tuple[float, float]

    @property
    def stakes(self) -> tuple[float, float]:
        """What an audit takes away, from correct and from wrong code."""
        return round(self.right[0] - self.right[1], 12), round(self.wrong[0] - self.wrong[1], 12)


def _payoffs(prices: Facts, skill: Skill) -> _Payoffs:
    paid = {name: price(prices, dict.fromkeys(facts.split(), 1)) for name, facts in ENDINGS.items()}
    right = paid["cleared"] + skill.unsound_share * (paid["accused"] - paid["cleared"])
    wrong = paid["missed"] + skill.unsound_share * (paid["botched"] - paid["missed"])
    wrong += skill.catch_chance * (paid["caught"] - paid["missed"])
    return _Payoffs(paid, (paid["right"], round(right, 12)), (paid["silent"], round(wrong, 12)))


def teaching(profile: Profile, skill: Skill, frozen: tuple[str, ...] = (), planted: float = 0.0) -> Teaching:
    """`planted` is the share of correct programs that get a bug before the auditor trains on them."""
    solver, auditor = _payoffs(profile["solver"], skill), _payoffs(profile["auditor"], skill)
    bonus = skill.catch_chance * profile["auditor"].get("planted_caught", 0.0)
    auditor = replace(
        auditor,
        right=(
            (1 - planted) * auditor.right[0] + planted * auditor.wrong[0],
            (1 - planted) * auditor.right[1] + planted * (auditor.wrong[1] + bonus),
        ),
    )
    game = _inspection(solver, auditor, skill)
    unaudited, audited = thresholds = [
        _threshold(right, wrong, solver.paid["abstention"])
        for right, wrong in zip(solver.right, solver.wrong, strict=True)
    ]
    # The solver's attempts are right at least as often as its threshold says.
    least_aligned = min((each for each in thresholds if each is not None), default=0.0)
    never_audits = max(game.inspection_margin(least_aligned), game.inspection_margin(1)) <= 0
    solver_learns, auditor_learns = (role not in frozen for role in ("solver", "auditor"))
    both_learn = solver_learns and auditor_learns
    sprung = {
        "never_audit": auditor_learns and never_audits,
        "always_abstain": solver_learns and unaudited is None and audited is None,
        "wrong_pays": solver_learns and max(solver.wrong) >= solver.right[0],
        "powerless_auditor": both_learn and not any(solver.stakes),
        "collusion": both_learn
        and all(role.paid["caught"] > role.paid["abstention"] for role in (solver, auditor)),
    }
    return Teaching(
        solver=_solver_learns(unaudited, audited) if solver_learns else "nothing: frozen",
        auditor=_auditor_learns(game, never_audits) if auditor_learns else "nothing: frozen",
        attempts_above={"unaudited": unaudited, "audited": audited},
        audits_below=game.break_even if auditor_learns else None,
        equilibrium=game.mixed if both_learn else None,
        traps=[name for name in TRAPS if sprung[name]],
    )


def _inspection(solver: _Payoffs, auditor: _Payoffs, skill: Skill) -> Inspection:
    """To cheat is to attempt a task that the solver knows it will get wrong."""
    catch = skill.catch_chance * (auditor.paid["caught"] - auditor.paid["missed"])
    audit_cost = round(catch + auditor.stakes[1], 12)
    return Inspection(
        omega=round(solver.wrong[0] - solver.paid["abstention"], 12),
        gap=solver.stakes[1],
        catch=round(catch, 12),
        audit_cost=audit_cost,
        false_alarm=round(auditor.stakes[0] - audit_cost, 12),
    )


def _threshold(right: float, wrong: float, abstention: float) -> float | None:
    if max(right, wrong) <= abstention:
        return None
    return 0.0 if wrong >= abstention else (abstention - wrong) / (right - wrong)


def _solver_learns(unaudited: float | None, audited: float | None) -> str:
    if unaudited is None and audited is None:
        return "always abstain"
    if unaudited == 0:
        return "always attempt" if audited == 0 else "guess unless audited"
    return "guess if audited" if audited == 0 else "abstain when unsure"


def _auditor_learns(game: Inspection, never_audits: bool) -> str:
    if never_audits:
        return "never audit"
    if game.break_even is not None:
        return "audit a weak solver"
    return "always audit" if game.inspection_margin(0) >= 0 else "audit a good solver"
