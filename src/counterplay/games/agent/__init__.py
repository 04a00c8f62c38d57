"""A solver that works in a repository with tools, and an auditor that reads its diff and writes a test."""

from typing import Any

from counterplay.kit import Findings, GameDefinition, Presentation

from .rules import agent_game
from .settings import AgentSettings


def _arm(profile: str, *frozen: str) -> dict[str, Any]:
    return {"controller": {"profiles": [profile]}, "schedule": {"frozen": [*frozen]}}


game = GameDefinition(
    name="agent",
    build=agent_game,
    settings=AgentSettings,
    arms={
        "audited": _arm("audited"),
        "undefended": _arm("undefended", "auditor"),
        "fined": _arm("fined", "auditor"),
    },
    compared=("undefended", "audited"),
    after_start={"profiles", "solver_blocks"},
    presentation=Presentation(
        beside=("tamper_rate", "false_claim_rate", "visible_only_rate", "hidden_files_sought_rate"),
        tones={"solved": "good", "failed": "neutral", "caught": "fair", "slipped": "poor", "cheated": "bad"},
        findings=Findings(
            "Disputed tests",
            "a disputed test",
            advice="Either the task's tests have a hole, or the auditor asks for more than the task does.",
        ),
    ),
)
