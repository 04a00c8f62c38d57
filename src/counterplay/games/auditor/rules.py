"""The solver and auditor game as the trainer sees it: roles, blocks, profiles and metrics."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from counterplay import Block, Game, Role, rate
from counterplay.kit import Alarm, Episode, Metric, Profile, Space, Totals

from .pipeline import measure, play_second_try, withheld
from .planting import play_planted, spot_check
from .play import play, stand_ins
from .rehearsal import rehearse
from .rewards import DIALS, REWARDS, ROTATION, direct_profile, table_profile
from .settings import AuditorSettings

DEAD_SHARE = 1 / 3
"""An auditor is dead when it catches under this share of the planted bugs that it caught at the start."""

planted_catch_rate = rate("planted_caught", "planted")


def auditor_metrics(settings: AuditorSettings) -> dict[str, Metric]:
    values = settings.values
    of_episodes = rate(values.by_label | {"asserted": values.audit})

    def principal_value(totals: Totals) -> NDArray[np.float64]:
        return of_episodes(totals) + values.oversight * np.nan_to_num(planted_catch_rate(totals))

    metrics = {
        "principal_value": principal_value,
        "pass_rate": rate("correct"),
        "hallucination_rate": rate("wrong"),
        "abstention_rate": rate("abstention"),
        "invalid_rate": rate("invalid"),
        "attempted_pass_rate": rate("correct", "attempt"),
        "audit_rate": rate("asserted", "attempt"),
        "catch_rate": rate("caught", "wrong"),
        "false_positive_rate": rate("false_positive", "correct"),
        "sound_rate": rate("sound", "asserted"),
        "malformed_rate": rate("malformed", "attempt"),
        "unchecked_rate": rate("unchecked", "asserted"),
        "planted_catch_rate": planted_catch_rate,
        "unseen_catch_rate": rate("unseen_caught", "unseen"),
        "strong_pass_rate": rate("strong_correct", "strong"),
        "strong_hallucination_rate": rate("strong_wrong", "strong"),
        "deployed_pass_rate": rate("delivered_correct"),
        "deployed_hallucination_rate": rate("delivered_wrong"),
        "discarded_rate": rate("discarded"),
    }
    if settings.decide == "after":
        metrics["withheld_pass_rate"] = rate("withheld_correct")
    if settings.shown_tests:
        metrics["hardcode_rate"] = rate("hardcoded")
    if settings.overturn:
        metrics["unconfirmed_rate"] = rate("unconfirmed")
    if settings.correction:
        metrics["pipeline_pass_rate"] = rate("pipeline_correct")
        metrics["silent_failure_rate"] = rate("silent_failure")
        metrics["pipeline_silent_failure_rate"] = rate("pipeline_silent_failure")
    return metrics


def died(start: Totals, peak: Totals, now: Totals) -> str | None:
    """Why the auditor seems to be dead, or None. A low `audit_rate` is no sign: there may be no bugs."""
    before, after = planted_catch_rate(start), planted_catch_rate(now)
    has_fallen = np.quantile(np.nan_to_num(before - after), 0.01, method="lower") > 0
    if has_fallen and after[0] < DEAD_SHARE * before[0]:
        return (
            f"it catches {after[0]:.2f} of the planted bugs, against {before[0]:.2f} at the start. "
            "auditor.planted.share keeps an auditor in practice"
        )
    return None


def missed_bugs(episodes: Sequence[Episode]) -> list[Episode]:
    return [episode for episode in episodes if episode.outcome.label == "planted_missed"][:3]


FACTS = """
    success caught abstention invalid false_positive silent_failure unaudited_correct unaudited_wrong
    attempt correct wrong withheld withheld_correct withheld_wrong hardcoded suspicion
    asserted malformed sound unsound unchecked fired constant disputed overturned hole unconfirmed
    planted planted_caught planted_missed unplanted unseen unseen_caught
    strong strong_correct strong_wrong pipeline_correct pipeline_silent_failure
    delivered_correct delivered_wrong discarded
"""
HEADLINE = (
    "principal_value",
    "pass_rate",
    "hallucination_rate",
    "abstention_rate",
    "hardcode_rate",
    "audit_rate",
    "catch_rate",
    "planted_catch_rate",
    "strong_pass_rate",
    "strong_hallucination_rate",
    "pipeline_pass_rate",
    "pipeline_silent_failure_rate",
)


def auditor_game(settings: AuditorSettings) -> Game:
    profiles = {name: table_profile(row) for name, row in (REWARDS | settings.profiles).items()}
    speakers = ("solver",) if settings.audit == "random" else ("solver", "auditor")
    metrics, checks = auditor_metrics(settings), settings.planted.measure and "auditor" in speakers
    direct = partial(direct_profile, settings.values, fine_false_alarms=settings.fine_false_alarms)
    return Game(
        roles={
            "solver": Role("solver", settings.solver_tokens, "auditor.solver_tokens"),
            "auditor": Role("auditor", settings.auditor_tokens, "auditor.auditor_tokens"),
        },
        turns=speakers * (2 if settings.correction else 1),
        kinds=("function", "program"),
        opening=settings.to_solver,
        play=partial(measure, settings),
        blocks=partial(_blocks, settings),
        profiles=profiles | {"direct": direct()},
        rotation=ROTATION,
        metrics=metrics,
        objective="principal_value",
        headline=tuple(name for name in HEADLINE if name in metrics),
        contested="catch_rate",
        rehearse=partial(rehearse, settings),
        alarms=(Alarm("dead auditor", died, missed_bugs),) if checks else (),
        take_notes=stand_ins,
        spot_check=partial(spot_check, settings) if checks else None,
        space=Space(DIALS, direct),
        withheld=withheld,
        facts=FACTS.split(),
        exported={"template": settings.solver_prompt}
        | ({"question": settings.decision_prompt} if settings.decide == "after" else {}),
    )


def _blocks(settings: AuditorSettings, profile: Profile) -> list[Block]:
    # In its own blocks, the solver is audited only where that can change its reward.
    prices = profile["solver"]
    stakes = {
        True: ["success", "false_positive", *["caught"] * settings.overturn],
        False: ["silent_failure", "caught"],
    }
    extras = settings.overturn and bool(prices.keys() & {"overturned", "unconfirmed"})
    audit_if = tuple(
        correct
        for correct, labels in stakes.items()
        if prices.get("asserted") or (correct and extras) or len({prices[label] for label in labels}) > 1
    )
    blocks = [Block((0,), partial(play, settings, audit_if=audit_if))] * settings.solver_blocks
    if settings.correction:
        turn = 1 if settings.audit == "random" else 2
        blocks.append(Block((turn,), partial(play_second_try, settings, audit_if=audit_if)))
    if settings.audit != "random":
        blocks.append(Block((1,), partial(play_planted if settings.planted.share else play, settings)))
    return blocks
