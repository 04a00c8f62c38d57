"""The solver and auditor game as the trainer sees it: roles, blocks, profiles and metrics."""

from functools import partial

from counterplay.games.auditor.metrics import auditor_metrics, died, missed_bugs
from counterplay.games.auditor.pipeline import measure, play_second_try, withheld
from counterplay.games.auditor.planting import play_planted, probe
from counterplay.games.auditor.play import play, stand_ins
from counterplay.games.auditor.rehearsal import rehearse
from counterplay.games.auditor.settings import AuditorSettings
from counterplay.games.game import Alarm, Block, Game, Role
from counterplay.incentives.auditing import DIALS, REWARDS, ROTATION, direct_profile, table_profile
from counterplay.incentives.profile import Profile, Space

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
    metrics, probes = auditor_metrics(settings), settings.planted.measure and "auditor" in speakers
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
        alarms=(Alarm("dead auditor", died, missed_bugs),) if probes else (),
        take_notes=stand_ins,
        probe=partial(probe, settings) if probes else None,
        space=Space(DIALS, direct),
        withheld=withheld,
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
