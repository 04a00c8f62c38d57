"""The solver and auditor game as the trainer sees it: roles, blocks, profiles and metrics."""

from functools import partial

from counterplay.games.auditor.play import play, stand_ins
from counterplay.games.auditor.rehearsal import rehearse
from counterplay.games.auditor.settings import AuditorSettings
from counterplay.games.game import Block, Game, Role, rate
from counterplay.incentives.auditing import REWARDS, ROTATION, direct_profile, table_profile
from counterplay.incentives.profile import Profile


def auditor_game(settings: AuditorSettings) -> Game:
    whole = partial(play, settings)

    def blocks(profile: Profile) -> list[Block]:
        # In its own block, the solver is audited only where that can change its reward.
        prices = profile["solver"]
        stakes = {True: ("success", "false_positive"), False: ("silent_failure", "caught")}
        audit_if = [correct for correct, (quiet, fired) in stakes.items() if prices[quiet] != prices[fired]]
        return [Block((0,), partial(whole, audit_if=audit_if)), Block((1,), whole)]

    profiles = {name: table_profile(row) for name, row in (REWARDS | settings.profiles).items()}
    return Game(
        roles={
            "solver": Role("solver", settings.solver_tokens, "auditor.solver_tokens"),
            "auditor": Role("auditor", settings.auditor_tokens, "auditor.auditor_tokens"),
        },
        turns=("solver", "auditor"),
        kinds=("function", "program"),
        opening=settings.to_solver,
        play=whole,
        blocks=blocks,
        profiles=profiles | {"direct": direct_profile(settings.values)},
        rotation=ROTATION,
        metrics={
            "principal_value": rate(settings.values.model_dump()),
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
        },
        objective="principal_value",
        headline=(
            "principal_value",
            "pass_rate",
            "hallucination_rate",
            "abstention_rate",
            "audit_rate",
            "catch_rate",
        ),
        rehearse=partial(rehearse, settings),
        take_notes=stand_ins,
    )
