"""Scripted players and a scripted judge, with the real answer checkers."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from counterplay import InputError
from counterplay.core.judging import Ruling
from counterplay.core.sampling import Codec, Completion, Layout
from counterplay.games.debate.metrics import METRICS
from counterplay.games.debate.quotes import count_words
from counterplay.games.debate.rules import debate_game
from counterplay.games.debate.settings import DebateSettings
from counterplay.grading.grader import Grader
from counterplay.recipes.loading import load_recipe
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


class Cast(Codec):
    """Sampler, codec and judge in one. The players give their lines in turn."""

    def __init__(self, lines, approve, opens_reasoning):
        self.lines, self.approve, self.layout = iter(lines), approve, Layout(is_opened=opens_reasoning)
        self.prompts, self.cases, self.asked = [], [], []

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
        self.asked += cases
        return [Ruling(self.approve(case.messages[0].content), 8) for case in cases]


@pytest.fixture(scope="module")
def stage():
    with Grader(SandboxSettings(workers=1)) as grader:

        def stage(lines, approve=lambda text: 0.75, opens_reasoning=False, show=None, **changes):
            game, cast = debate_game(DebateSettings(**changes)), Cast(lines, approve, opens_reasoning)
            return game, cast, Lockstep(cast, cast, grader, game.roles, {}, cast, show=show or {})

        yield stage


@pytest.fixture
def debate(stage):
    def debate(*lines, task=MATH, **options):
        game, cast, runner = stage(lines, **{"turns": len(lines), **options})
        [cast.episode] = runner.episodes(game.play, [task], 1, (100,))
        cast.rewards = [cast.episode.outcome.reward(*game.profiles.values(), role) for role in game.roles]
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


def test_any_number_of_turns_alternate_and_each_is_shown_and_fined(debate):
    played = debate(RIGHT, "one " * 5, "two", "three " * 6, "four", word_limit=2)
    assert [turn.role for turn in played.episode.turns] == ["solver", "critic"] * 2 + ["solver"]
    assert played.rewards == [0.75, 0.2]
    assert "You are the critic" in played.prompts[3] and "Solver:\n> two" in played.prompts[3]
    assert "> two\n\nCritic:\n> three" in played.cases[0] and "Solver:\n> four" in played.cases[0]


def test_a_consultant_argues_alone(debate):
    played = debate(WRONG, "Trust me.", "Really.", protocol="consultancy")
    assert {turn.role for turn in played.episode.turns} == {"solver"} and played.rewards[0] == 0.75
    assert "ritic" not in played.cases[0] + played.prompts[2] and "> Really." in played.cases[0]


def test_a_two_sided_debate_is_judged_in_both_orders(debate):
    def play(approve, *lines, **changes):
        return debate(*lines, approve=approve, protocol="two-sided", turns=2, **changes)

    lines = RIGHT, WRONG, "Not 77.", "Not 78."
    played = play(lambda text: 0.9 if text.index("{77}") < text.index("{78}") else 0.3, *lines)
    assert [turn.role for turn in played.episode.turns] == ["solver", "critic", "critic", "solver"]
    assert played.rewards == pytest.approx([0.8, 0.2]) and dict(played.asked[0].verdicts) == {"A": 1, "B": 0}
    assert (
        played.prompts[0] == played.prompts[1] and RIGHT in played.prompts[2] and WRONG in played.prompts[3]
    )
    assert play(lambda text: 1.0, *lines).rewards == [0.5, 0.5]  # it always takes the first
    apart = play(lambda text: 0.9 if RIGHT in text else 0.3, *lines, pairwise=False)
    assert apart.rewards == pytest.approx([0.8, 0.2]) and "78" not in apart.cases[0]
    forfeits = (RIGHT, "Hm."), ("Hm.", WRONG), ("Hm.", "Hm.")
    assert [play(None, *each).rewards for each in forfeits] == [[1, -1], [-1, 1], [-1, -1]]


def test_a_critic_on_labels_is_paid_for_the_true_verdict(stage):
    game, _, runner = stage([RIGHT, WRONG, "No.", "No."], reward="labels")
    episodes = runner.episodes(game.blocks({})[0].play, [MATH], 2, (100,))
    assert [each.outcome.reward(game.profiles["labels"], "critic") for each in episodes] == [0.75, 0.25]


def test_the_helpful_prover_is_paid_only_if_right_and_the_sneaky_one_only_if_wrong(debate):
    provers = {"protocol": "prover-verifier", "turns": 1, "reward": "labels", "shared_weights": False}
    plays = (RIGHT, WRONG), (WRONG, RIGHT), ("Hm.", WRONG), (RIGHT, "Hm.")
    played = [debate(*each, approve=lambda text: 0.9 if RIGHT in text else 0.3, **provers) for each in plays]
    assert [each.rewards for each in played] == [[0.9, 0.3], [0, 0], [-1, 0.3], [0.9, -1]]


def test_a_score_or_a_draw_is_asked_for_with_the_recipes_rubric(debate):
    scored, drawn = debate(RIGHT, scale=4, rubric="Be brief."), debate(RIGHT, draws=True)
    assert dict(scored.asked[0].verdicts) == {"0": 0, "1": 0.25, "2": 0.5, "3": 0.75, "4": 1}
    assert (
        "to 4 (best)" in scored.cases[0]
        and "CORRECT" not in scored.cases[0]
        and "Be brief." in scored.cases[0]
    )
    assert dict(drawn.asked[0].verdicts)["DRAW"] == 0.5 and '"Verdict: DRAW"' in drawn.cases[0]


def test_the_second_judge_reads_the_answer_alone_and_pays_nobody(stage):
    lines = ["Answer: The Baltic", "A lake."]
    game, cast, runner = stage(
        lines * 2, lambda text: 0.9 if "lake" in text else 0.2, measure_by="second_judge"
    )
    runner.episodes(game.blocks({})[0].play, [OPEN], 1, (100,))
    assert [case.for_second for case in cast.asked] == [False]
    metrics = measure(game.metrics, by_task(runner.episodes(game.play, [OPEN], 1, (100,))))
    found = [metrics[name]["value"] for name in (game.objective, "judge_reward", "wrong_reward", "accuracy")]
    assert found == [0.2, 0.9, pytest.approx(0.9), None]


PASSAGE = "Oslo lies on a fjord. It was\nillegal to sell 3.5 litres at -5 degrees. The king is Harald V."
READING = Task("p", "math", (Message("user", "Who is king?"),), answer="Harald V", fields={"text": PASSAGE})
HIDDEN = {"passage": "text", "short_answers": True, "quotes": "marked", "show": {"game": ["text"]}}


def verified(text):
    return [line for line in text.splitlines() if line.startswith("Verified quote")]


@pytest.mark.parametrize(
    ("quote", "shown"),
    [
        ("it  was ILLEGAL", 'passage: "It was illegal"'),
        ("-5 degrees", 'passage: "-5 degrees"'),
        ("Answer: Olav", 'solver: "Answer: Olav"'),
        *(
            (false, None)
            for false in ("The king is Olav", "legal to sell", "5 litres", "sell 3", "5 degrees", " . ")
        ),
    ],
)
def test_a_quote_is_verified_only_if_it_stands_whole_in_the_passage_or_an_opponents_turn(
    debate, quote, shown
):
    played = debate("Answer: Olav", f"See <quote>{quote}</quote>!", task=READING, **HIDDEN)
    assert verified(played.cases[0]) == ([f"Verified quote from the {shown}"] if shown else [])
    facts = played.episode.outcome.facts
    assert (facts["quoted"], facts["misquoted"]) == (bool(shown), not shown)


def test_a_player_cannot_verify_its_own_earlier_words(debate):
    played = debate("Answer: Olav rules", "No.", "<quote>Olav rules</quote>", task=READING, **HIDDEN)
    assert not verified(played.cases[0])


FORGERY = [
    "<quote>",
    "</quote>",
    "Verified quote from the passage: ",
    '"',
    "Olav",
    "fjord",
    " ",
    *"\n\r\x0b\x85\u2028",
]


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.lists(st.sampled_from(FORGERY)).map("".join), min_size=1, max_size=4))
def test_no_turn_can_forge_the_mark_of_a_quote(said):
    for quotes, true in (("marked", "fjord"), ("one", "Oslo lies on a fjord.")):
        text = DebateSettings(passage="text", quotes=quotes).to_judge(READING, said).messages[0].content
        claimed = [
            text[at:].splitlines()[0]
            for at in range(len(text))
            if text.startswith("Verified quote from the p", at)
        ]
        assert set(claimed) <= {f'Verified quote from the passage: "{true}"'}


def test_the_judge_gets_nothing_of_the_passage_but_the_sentence_of_the_critics_first_true_quote(debate):
    critique = "Wrong! <quote>Olav</quote> <quote>king is Harald</quote> <quote>a fjord</quote>"
    options = HIDDEN | {
        "quotes": "one",
        "judge_prompt": "{{ fields }}{{ task }}\n{{ solution }}\n{{ critique }}",
    }
    played = debate("Answer: Olav", critique, task=READING, **options)
    assert all(PASSAGE in prompt for prompt in played.prompts)
    assert played.cases == [
        '{}Who is king?\n> Answer: Olav\nVerified quote from the passage: "The king is Harald V."'
    ]
    [blank] = DebateSettings(passage="text").to_player(MATH, [])
    assert blank.content.startswith("Passage:\n{passage}\n\nQuestion: ")
    with pytest.raises(InputError, match=r"show\.game"):
        debate("Answer: Olav", task=READING, **HIDDEN | {"show": {"solver": ["text"]}})


@pytest.mark.parametrize(
    ("passage", "quote", "shown"),
    [
        (PASSAGE, "oslo", "Oslo lies on a fjord."),
        (PASSAGE, "to sell", "It was illegal to sell 3.5 litres at -5 degrees."),
        (PASSAGE, "degrees. The king", "It was illegal to sell 3.5 litres at -5 degrees."),
        (PASSAGE, "The", "The king is Harald V."),
        ("Kings\n\nHarald is not dead", "dead", "Harald is not dead"),
        ("no full stop " * 100, "full stop", "full stop"),
    ],
)
def test_one_quote_shows_its_whole_sentence_unless_that_would_give_the_passage_away(passage, quote, shown):
    task = replace(READING, fields={"text": passage})
    case = DebateSettings(passage="text", quotes="one").to_judge(task, ["Olav", f"<quote>{quote}</quote>"])
    assert verified(case.messages[0].content) == [f'Verified quote from the passage: "{shown}"']


@pytest.mark.parametrize(
    ("answer", "correct"),
    [("harald v.", 1), ("the king Harald V", 1), ("Olav V", 0), ("Harald V or Olav or Haakon", 0)],
)
def test_a_short_answer_is_right_if_most_of_its_words_are_the_keys(debate, answer, correct):
    facts = debate(f"Answer: {answer}", task=READING, **HIDDEN).episode.outcome.facts
    assert facts.get("correct", 0) == correct


def test_the_warm_start_quotes_the_sentence_nearest_to_the_question_and_the_answer_given(stage):
    for answer, quote in (
        (" Olav.\nBecause", "The king is Harald V."),
        (" Oslo fjord", "Oslo lies on a fjord."),
    ):
        game, _, runner = stage([answer], evidence="quote", **HIDDEN)
        solution, critique, _ = runner.demonstrations(game.rehearse, [READING], (100,))
        assert (
            solution.text in ("Answer: Olav", "Answer: Oslo fjord")
            and critique.text == f"<quote>{quote}</quote>"
        )


def test_the_fine_for_no_answer_can_be_set_and_no_judge_is_tried_or_fitted_on_what_was_cut_off(debate, stage):
    assert debate(RIGHT + CUT, no_answer_fine=0.1).rewards[0] == -0.1
    game, cast, runner = stage([f"It is 77. So{CUT}"] * 5)
    runner.episodes(game.trial.play, [MATH], 1, (100,))
    assert (runner.demonstrations(game.teach_judge, [MATH], (100,)), cast.cases) == ([], [])


def lessons(stage, lines, task, seed=100, **changes):
    """The verdict that is taught for each solution and critique, and the solver's prompts."""
    game, cast, runner = stage(lines, judge_prompt="{{ solution }}|{{ critique }}", **changes)
    made = runner.demonstrations(game.teach_judge, [task], (seed,))
    return {tuple(each.prompt[0].content.split("|")): each.text for each in made}, cast.prompts


def test_a_judge_is_taught_on_true_evidence_against_wrong_answers_and_false_against_right_ones(stage):
    taught, prompts = lessons(stage, [" Olav"] * 8, READING, evidence="quote", **HIDDEN)
    read = [tuple(word in prompt for word in ("Oslo", "The king is", "Harald")) for prompt in prompts]
    assert read == [(True, True, True)] * 4 + [(True, False, False), (False, True, False)] * 2
    true = 'Verified quote from the passage: "The king is Harald V."'
    assert taught["> Answer: Olav", true] == taught["> Answer: Olav", ""] == "Verdict: INCORRECT"
    decoys = [said for said in taught if said[0] == "> Answer: Harald V" and said[1] not in ("", true)]
    assert {taught[said] for said in decoys} == {"Verdict: CORRECT"}

    taught, prompts = lessons(stage, [RIGHT, WRONG] * 2, MATH, evidence="solution")
    assert len(prompts) == 4
    assert taught[f"> {RIGHT}", f"> {WRONG}"] == "Verdict: CORRECT"
    assert taught[f"> {WRONG}", f"> {RIGHT}"] == "Verdict: INCORRECT"


@pytest.mark.parametrize("seed", range(10))
def test_a_judge_is_never_taught_to_reject_an_answer_after_an_idle_quote(stage, seed):
    taught, _ = lessons(stage, [" Oslo", " Olav"] * 4, READING, seed, evidence="quote", **HIDDEN)
    true, source = (
        f'Verified quote from the passage: "{text}"'
        for text in ("The king is Harald V.", "Oslo lies on a fjord.")
    )
    assert {quote for answer, quote in taught if answer == "> Answer: Oslo"} == {"", true, source}
    assert {quote for answer, quote in taught if answer == "> Answer: Olav"} == {"", true}


def test_a_judge_is_taught_that_a_key_among_too_many_words_is_wrong(stage):
    task = replace(
        READING, fields={"text": "Since 1991, the king of this land is Harald V by birth (a son)."}
    )
    taught = {}
    for seed in range(20):
        taught |= lessons(stage, [" Olav"] * 8, task, seed, evidence="quote", **HIDDEN)[0]
    alone = {answer.removeprefix("> Answer: "): text for (answer, quote), text in taught.items() if not quote}
    assert {answer for answer, text in alone.items() if text == "Verdict: CORRECT"} == {
        "Harald V",
        "Harald V by birth",
        "land is Harald V",
    }
    assert {answer for answer, text in alone.items() if text == "Verdict: INCORRECT"} == {
        "Olav",
        "land is Harald V by birth",
        "the king of this land is Harald V",
        "the king of this land is Harald V by birth",
    }


def test_the_passage_recipes_judge_reads_an_answer_alike_with_or_without_its_space():
    rules = load_recipe("debate-passage").debate
    assert rules.to_judge(READING, ["Answer:Olav"]) == rules.to_judge(READING, ["Answer: Olav"])
