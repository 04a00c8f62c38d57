"""The inspection game of Agarwal et al., in closed form. Its auditor decides without reading the code."""

from dataclasses import dataclass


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
