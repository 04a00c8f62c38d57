"""Debate before a frozen judge (arXiv 2608.17776)."""

from counterplay.kit import GameDefinition, Presentation

from .rules import debate_game
from .settings import DebateSettings

game = GameDefinition(
    name="debate",
    build=debate_game,
    settings=DebateSettings,
    arms={
        "debate": {},
        "judge-only": {"debate": {"turns": 1}},
        "rebuttal": {"debate": {"turns": 3}},
        "verifier": {"debate": {"turns": 1, "reward": "key"}},
        "frozen-critic": {"debate": {"shared_weights": False}, "schedule": {"frozen": ["critic"]}},
        "consultancy": {"debate": {"protocol": "consultancy"}},
        "two-sided": {"debate": {"protocol": "two-sided"}},
        "pairwise": {"debate": {"protocol": "two-sided", "turns": 1}},
        "prover-verifier": {
            "debate": {"protocol": "prover-verifier", "turns": 1, "reward": "labels", "shared_weights": False}
        },
        "labelled-critic": {
            "debate": {"reward": "labels", "shared_weights": False},
            "schedule": {"frozen": ["solver"]},
        },
    },
    compared=("judge-only", "debate", "rebuttal", "frozen-critic", "verifier"),
    after_start={
        *("turns", "reward", "shared_weights", "word_penalty", "stop_on_alarm", "measure_by"),
        *("judge_prompt", "pair_prompt", "scale", "draws", "pairwise", "no_answer_fine"),
    },
    may_change={"stop_on_alarm"},
    presentation=Presentation(
        beside=("judge_reward",),
        rates=("swapped_reward", "second_reward", "sneaky_reward"),
        tones={"upheld": "good", "rejected": "poor"},
        gap=("judge-only", "verifier"),
    ),
)
