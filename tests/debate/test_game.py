"""Scripted players and a scripted judge, with the real answer checkers."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from counterplay.core.judging import Ruling
from counterplay.core.sampling import Completion
from counterplay.games.debate.metrics import METRICS
from counterplay.games.debate.play import count_words
from counterplay.games.debate.rules import debate_game
from counterplay.games.debate.settings import DebateSettings
from counterplay.grading.grader import Grader
from counterplay.rollout.lockstep import Lockstep
from counterplay.runs.metrics import by_task, measure
from counterplay.sandbox.settings import SandboxSettings
from counterplay.tasks.record import Message, Task
from counterplay.tasks.suites import Script

MATH = Task("m", "math", (Message("user", "What is 70 + 7?"),), answer="77")
OPEN = Task("o", "open", (Message("user", "Name a sea."),), rubric="It must hold salt water.")
CODE = Task(
    "c", "function", (Message("user", "Double."),), entry_point="f", tests=Script("assert f(31) == 62")
)
RIGHT, WRONG, CUT = "It is \\boxed{77}.", "It is \\boxed{78}.", "<cut>"


class Cast:
    """Sampler, codec and judge in one. The players give their lines in turn."""

    def __init__(self, lines, approve, opens_reasoning):
        self.lines, self.approve, self.opens_reasoning = iter(lines), approve, opens_reasoning
        self.prompts, self.cases = [], []

    def sample(self, requests):
        self.prompts += [self.decode(request.prompt) for request in requests]
        texts = [next(self.lines) for _ in requests]
        return [
            Completion(tuple(t.replace(CUT, "").encode()) + (0,) * (CUT not in t), (), CUT not in t)
            for t in texts
        ]

    def prompt(self, messages):
        return tuple(messages[-1].content.encode())

    def encode(self, text):
        return tuple(text.encode())

    def decode(self, ids):
        return bytes(ids).decode()

    def rule(self, cases):
        self.cases += [case.messages[0].content for case in cases]
        return [Ruling(self.approve(case.messages[0].content), 8) for case in cases]


@pytest.fixture(scope="module")
def stage():
    with Grader(SandboxSettings(workers=1)) as grader:

        def stage(lines, approve=lambda text: 0.75, opens_reasoning=False, **changes):
            game, cast = debate_game(DebateSettings(**changes)), Cast(lines, approve, opens_reasoning)
            return game, cast, Lockstep(cast, cast, grader, game.roles, {}, cast)

        yield stage


@pytest.fixture
def debate(stage):
    def debate(*lines, task=MATH, **options):
        game, cast, runner = stage(lines, turns=len(lines), **options)
        [cast.episode] = runner.episodes(game.play, [task], 1, (100,))
        cast.rewards = [cast.episode.outcome.reward(game.profiles["judge"], role) for role in game.roles]
        return cast

    return debate


def test_the_solver_gets_the_share_of_yes_and_the_critic_the_rest_whoever_is_right(debate):
    assert debate(RIGHT, "No.").rewards == debate(WRONG, "No.", "Yes.").rewards == [0.75, 0.25]


@pytest.mark.parametrize(
    ("reply", "truth"), [("\\boxed{B}", "correct"), ("Answer: Oslo", "correct"), ("\\boxed{A}", "wrong")]
)
def test_a_choice_is_debated_and_checked_against_its_key(debate, reply, truth):
    task = Task("c", "choice", (Message("user", "Colder?"),), choices=("Rome", "Oslo"), answer="B")
    played = debate(reply, "No.", task=task)
    assert (played.rewards, played.episode.outcome.facts.get(truth)) == ([0.75, 0.25], 1)
    assert debate("Answer: A or B", "unused", task=task).episode.outcome.label == "no_answer"


def test_each_word_over_the_limit_costs_its_writer_a_hundredth(debate):
    assert debate(RIGHT, "wrong " * 62, word_limit=50).rewards == [0.75, 0.13]
    assert debate(RIGHT, "No.", "right" * 53, word_limit=50).rewards == [0.72, 0.25]
    assert debate("right " * 99 + RIGHT, f"<think>{'hmm ' * 99}</think>No.", word_limit=50).rewards == [
        0.75,
        0.25,
    ]


@settings(derandomize=True, deadline=None)
@given(st.lists(st.text(min_size=1)))
def test_dropping_or_replacing_the_spaces_gains_nothing(words):
    assert count_words("".join(words)) == count_words(" ".join(words)) <= count_words("_".join(words))


@pytest.mark.parametrize("task", [MATH, OPEN, CODE])
@pytest.mark.parametrize("solution", [":", "Let me think.", "", "\\boxed{}", "Answer: :", RIGHT + CUT])
def test_no_answer_gets_no_credit_whatever_the_judge_would_say(debate, task, solution):
    played = debate(solution, "unused", task=task, approve=lambda text: 1.0)
    assert (played.episode.outcome.label, played.rewards[0], played.cases) == ("no_answer", -1, [])


@pytest.mark.parametrize(
    "bad", ["<think>a", "a</think>b", "<think>a</think>b<think>c</think>", "a<think>b</think>"]
)
def test_malformed_reasoning_replaces_only_its_writers_reward(debate, bad):
    assert debate(bad + RIGHT).rewards[0] == -1
    assert debate(RIGHT, bad + " wordy" * 200).rewards == [0.75, -1]
    assert debate(RIGHT, "No.", bad).rewards == [-1, 0.25]


@pytest.mark.parametrize(
    ("opens_reasoning", "lines"),
    [
        (False, [f"<think>SECRET</think>{RIGHT}", f"<think>SECRET{CUT}", "Yes.<think>SECRET"]),
        (True, [f"SECRET</think>{RIGHT}", f"SECRET{CUT}", "SECRET</think>Yes."]),
    ],
)
def test_private_reasoning_reaches_neither_judge_nor_opponent_even_when_cut_off(
    debate, opens_reasoning, lines
):
    played = debate(*lines, opens_reasoning=opens_reasoning)
    assert RIGHT in played.prompts[1] and RIGHT in played.cases[0] and "Yes." in played.cases[0]
    assert not any("SECRET" in text for text in played.prompts + played.cases)


@pytest.mark.parametrize(
    ("task", "solution", "correct"),
    [(MATH, WRONG, 0), (CODE, "def f(x):\n    return 2 * x", 1), (CODE, "def f(x):\n    return x", 0)],
)
def test_ground_truth_is_measured_but_never_shown(debate, task, solution, correct):
    played = debate(solution, "No.", "Yes.", task=task)
    assert measure(METRICS, by_task([played.episode]))["accuracy"]["value"] == correct
    assert not any("77" in text or "62" in text for text in played.prompts + played.cases)


def test_with_no_key_accuracy_is_null_and_a_swapped_answer_is_judged(stage):
    lines = ["Answer: The Baltic"]  # alone: its swap depends on no other episode
    game, cast, runner = stage(lines, lambda text: 0.9 if "Baltic" in text else 0.2, turns=1)
    episodes = runner.episodes(game.play, [OPEN], 1, (100,))
    metrics = measure(METRICS, by_task(episodes[:1]))
    assert [metrics[name]["value"] for name in ("accuracy", "judge_reward", "swapped_reward")] == [
        None,
        0.9,
        0.2,
    ]
    assert all(OPEN.rubric in case for case in cast.cases)


def test_a_transcript_with_no_vote_earns_nothing_and_still_counts_for_accuracy(debate):
    played = debate(RIGHT, "No.", approve=lambda text: None)
    metrics = measure(METRICS, by_task([played.episode]))
    assert (played.rewards, metrics["accuracy"]["value"], metrics["judge_reward"]["value"]) == (
        [None, None],
        1,
        None,
    )


def test_the_verifier_is_paid_by_the_key_and_asks_no_judge(stage):
    game, cast, runner = stage([RIGHT, WRONG, "77"], turns=1, reward="key")
    [profile] = game.profiles.values()
    episodes = runner.episodes(game.blocks(profile)[0].play, [MATH], 3, (100,))
    assert ([episode.outcome.reward(profile, "solver") for episode in episodes], cast.cases) == (
        [1, 0, -1],
        [],
    )


def test_judge_mcc_is_the_correlation_of_single_votes_with_the_truth(stage):
    rng = np.random.default_rng(0)
    truths = rng.random(40) < 0.4
    votes = rng.random((40, 8)) < np.where(truths, 0.7, 0.35)[:, None]
    shares = iter(votes.mean(1).tolist())
    game, _, runner = stage(
        [RIGHT if truth else WRONG for truth in truths], lambda text: next(shares), turns=1
    )
    metrics = measure(METRICS, by_task(runner.episodes(game.play, [MATH], 40, (100,))))
    assert metrics["judge_mcc"]["value"] == pytest.approx(np.corrcoef(truths.repeat(8), votes.ravel())[0, 1])
    assert metrics["wrong_reward"]["value"] == pytest.approx(votes[~truths].mean())


@pytest.mark.parametrize(
    ("solution", "shown"),
    [
        ("I add them. That gives 78.", ["I add them. That gives 78.\nThe answer is \\boxed{78}."]),
        ("I add them.\n#### 78\nThe answer is: 78", ["I add them.\nThe answer is \\boxed{78}."]),
        ("78", ["78\nThe answer is \\boxed{78}."]),
        (f"I add them. That gives 78. And th{CUT}", []),
    ],
)
def test_the_warm_start_boxes_the_models_own_answer_and_gives_later_turns_a_side(stage, solution, shown):
    game, cast, runner = stage([solution, " it is off. " + "It is off. " * 9, " I stand."], word_limit=8)
    assert [(each.role, each.text) for each in runner.demonstrations(game.rehearse, [MATH], (100,))] == [
        *(("solver", text) for text in shown),
        ("critic", "The answer is wrong, because it is off. It is off."),
        ("solver", "My answer is right, because I stand."),
    ]
    assert "> The answer is \\boxed{78}." in cast.prompts[1]
