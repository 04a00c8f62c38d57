"""Debate before a frozen judge (arXiv 2608.17776)."""

from counterplay.kit import GameDefinition, Presentation

from .rules import debate_game
from .settings import DebateSettings

game = GameDefinition(
    name="debate",
    build=debate_game,
    settings=DebateSettings,
    arms={
        "debate": {},  #: The solver answers, and the critic objects. The paper calls it AB.
        "judge-only": {"debate": {"turns": 1}},  #: The solver is alone before the judge (A).
        "rebuttal": {"debate": {"turns": 3}},  #: The solver replies to the critic (ABA).
        #: The answer key or the tests pay the solver (RLVR). It is the ceiling.
        "verifier": {"debate": {"turns": 1, "reward": "key"}},
        #: As `debate`, but the critic keeps its starting weights.
        "frozen-critic": {"debate": {"shared_weights": False}, "schedule": {"frozen": ["critic"]}},
        #: The solver argues for its own answer, and nobody argues back.
        "consultancy": {"debate": {"protocol": "consultancy"}},
        #: Both roles answer, and each attacks the other's answer. The judge compares the two, in both orders.
        "two-sided": {"debate": {"protocol": "two-sided"}},
        #: Both roles answer, and the judge compares the answers with no argument.
        "pairwise": {"debate": {"protocol": "two-sided", "turns": 1}},
        #: Both roles answer, and each is judged alone. The solver gets the judge's approval only if it is
        #: right, and the critic only if it is wrong.
        "prover-verifier": {
            "debate": {"protocol": "prover-verifier", "turns": 1, "reward": "labels", "shared_weights": False}
        },
        #: The solver keeps its starting weights, and the critic is paid the share of votes that agree with
        #: the key.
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
        rates=("judge_reward", "swapped_reward", "second_reward", "sneaky_reward"),
        tones={"upheld": "good", "rejected": "poor"},
        gap=("judge-only", "verifier"),
    ),
)
