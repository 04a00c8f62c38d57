"""A run in the incentive plane: how often the solver is aligned, against how often the auditor audits."""

from dataclasses import dataclass

from counterplay.games.auditor.incentives import Skill, Teaching, is_auditing, teaching
from counterplay.report.reading import Run

# An auditor sees attempts alone, so it is their share of correct ones that decides whether auditing pays.
ALIGNMENT, AUDITS = "attempted_pass_rate", "audit_rate"


@dataclass(frozen=True)
class Place:
    """Where a run stood after a round. The rates are None if the solver attempted nothing."""

    round: int
    profile: str | None
    alignment_rate: float | None
    audit_rate: float | None


def in_plane(run: Run) -> bool:
    return {ALIGNMENT, AUDITS} <= set(run.loop[0]["metrics"])


def path(run: Run) -> list[Place]:
    """An undone round is no part of it."""
    return [
        Place(row["round"], row["profile"], *(row["metrics"][name]["value"] for name in (ALIGNMENT, AUDITS)))
        for row in run.loop
        if row["round"] not in run.undone
    ]


def measured_skill(run: Run) -> Skill:
    """Over all of the run's rounds, since the last ones may hold no audit at all.

    As in the closed form, wrong code is taken to be audited as often as correct code.
    """
    caught = audited = asserts = unsound = 0.0
    for row in run.loop:
        correct, wrong, audits, catches, sound, unchecked = (
            row["metrics"].get(f"{name}_rate", {}).get("value") or 0.0
            for name in ("pass", "hallucination", "audit", "catch", "sound", "unchecked")
        )
        caught += wrong * catches
        audited += wrong * audits
        asserts += (correct + wrong) * audits
        unsound += (correct + wrong) * audits * max(1 - sound - unchecked, 0)
    return Skill(min(caught / audited, 1) if audited else 1.0, unsound / asserts if asserts else 0.0)


def prediction(run: Run, skill: Skill) -> Teaching | None:
    """What the profile of the last kept round teaches, if it is known."""
    profile = run.profiles.get(path(run)[-1].round)
    if not profile or not is_auditing(profile):
        return None
    return teaching(profile, skill, run.recipe.schedule.frozen, run.recipe.auditor.planted.share)
