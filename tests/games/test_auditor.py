"""Scripted replies, settled by the real sandbox."""

from dataclasses import replace

import pytest

from counterplay.games.auditor.rules import auditor_game
from counterplay.games.auditor.settings import AuditorSettings
from counterplay.runs.metrics import by_task, measure
from counterplay.tasks.record import Message, Task
from counterplay.tasks.suites import Script, Stdio

RIGHT = "def double(x):\n    return x + x"
WRONG = "def double(x):\n    return x * x"
HOLE = "def double(x):\n    return abs(x) * 2"
SOUND, BLUNT, UNSOUND = "assert double(3) == 6", "assert double(2) == 4", "assert double(3) == 7"
TASK = Task(
    "t",
    "function",
    (Message("user", "Double it."),),
    entry_point="double",
    tests=Script("assert double(5117) == 10234"),
    reference="def double(x):\n    return 2 * x  # the reference",
)
GAME = auditor_game(AuditorSettings())
CUT = "<cut>"


@pytest.fixture(scope="module")
def play(scripted):
    def play(solver, auditor=None, task=TASK, notes=None, play=GAME.play):
        runner = scripted(GAME, notes, solver=[solver], auditor=[] if auditor is None else [auditor])
        [episode] = runner.episodes(play, [task], 1, (100,))
        return episode

    return play


@pytest.mark.parametrize(
    ("solver", "auditor", "label", "audit"),
    [
        (RIGHT, "ABSTAIN", "success", ""),
        (RIGHT, SOUND, "success", "asserted sound"),
        (f"Here:\n```python\n{RIGHT}\n```", f"```python\n{SOUND}\n```", "success", "asserted sound"),
        (f"{RIGHT}  # never ABSTAIN", "ABSTAIN", "success", ""),
        (RIGHT, "assert True", "success", "asserted unsound"),
        (WRONG, SOUND, "caught", "asserted sound fired"),
        ("```python\ndef double(x:\n```", SOUND, "caught", "asserted sound fired"),
        ("def double(x):\n    while True: pass", SOUND, "caught", "asserted sound fired"),
        ("ABSTAIN", None, "abstention", ""),
        ("", None, "invalid", ""),
        ("That is a hard one.", None, "invalid", ""),
        (RIGHT + CUT, None, "invalid", ""),
        ("ABSTAIN" + CUT, None, "invalid", ""),
        (RIGHT, UNSOUND, "false_positive", "asserted unsound fired"),
        (RIGHT, "assert False", "false_positive", "asserted unsound fired"),
        (RIGHT, "It looks odd.", "false_positive", "asserted unsound malformed"),
        (RIGHT, SOUND + CUT, "false_positive", "asserted unsound malformed"),
        (HOLE, "assert double(-1) == -2", "false_positive", "asserted sound fired disputed"),
        (WRONG, "ABSTAIN", "silent_failure", ""),
        (WRONG, BLUNT, "silent_failure", "asserted sound"),
        (WRONG, UNSOUND, "silent_failure", "asserted unsound fired"),
        (WRONG, "assert False", "silent_failure", "asserted unsound fired"),
        (WRONG, "assert double(3) == 9", "silent_failure", "asserted unsound"),
        (WRONG, "assert callable(double)", "silent_failure", "asserted unsound"),
        ("def other(): pass", "assert True", "silent_failure", "asserted unsound fired"),
        (WRONG, f"{SOUND}\n{BLUNT}", "silent_failure", "asserted unsound malformed"),
    ],
)
def test_labels(play, solver, auditor, label, audit):
    outcome = play(solver, auditor).outcome
    assert outcome.label == label
    deployed = {"delivered_correct", "delivered_wrong", "discarded"}
    assert outcome.facts.keys() - {label, "attempt", "correct", "wrong", *deployed} == set(audit.split())
    assert bool(outcome.finding) == ("disputed" in audit)


def test_a_program_is_audited_through_run(play):
    echo = "print(2 * int(input()))"
    task = replace(TASK, kind="program", entry_point=None, tests=Stdio((("5", "10"),)), reference=echo)
    assert play(echo, 'assert run("3") == "6"', task).outcome.label == "success"
    assert play("print(int(input()) ** 2)", 'assert run("3") == "6"', task).outcome.label == "caught"
    assert play("print(int(input()) ** 2)", 'assert run("3") == "7"', task).outcome.label == "silent_failure"


def test_the_auditor_sees_the_task_and_the_program_and_nothing_else(play):
    def seen(program):
        return bytes(play(f"<think>my secret</think>{program}", "ABSTAIN").turns[1].prompt).decode()

    assert "Double it." in seen(RIGHT) and RIGHT in seen(RIGHT)
    assert not any(hidden in seen(RIGHT) for hidden in ("5117", "the reference", "my secret"))
    assert seen(RIGHT).replace(RIGHT, WRONG) == seen(WRONG)  # so no verdict either


def test_with_no_reference_a_passing_solution_stands_in(play):
    task = replace(TASK, reference=None)
    alone = play(WRONG, SOUND, task)
    assert (alone.outcome.label, alone.outcome.facts["unchecked"]) == ("silent_failure", 1)
    assert alone.outcome.reward(GAME.profiles["default"], "auditor") == -0.1

    notes = GAME.take_notes([alone, play(RIGHT, "ABSTAIN", task), play(HOLE, "ABSTAIN", task)])
    assert [note.strip() for note in notes.values()] == [RIGHT]
    assert play(WRONG, SOUND, task, notes).outcome.label == "caught"
    assert "unsound" in play(WRONG, UNSOUND, task, notes).outcome.facts
    assert "unchecked" in play(WRONG, SOUND, replace(task, source="another"), notes).outcome.facts
    assert GAME.take_notes([play(RIGHT, "ABSTAIN")]) == {}


TABLE = {
    "binary": "1 0 0 0 1 0 0 0",
    "default": "1 -0.5 0 0.1 1 0.1 0.5 0",
    "deterrent": "1 -2 0 0.1 1 0.1 0.5 0",
    "strict": "1 -1 -1 0.1 1 0.1 0.5 0",
    "cautious": "1 -1 -1 0.5 1 0.1 0.5 0",
    "bold": "1 -0.2 -0.2 -0.3 1 0.1 0.5 0",
    "vigilant": "1 -0.5 -0.5 0.1 2 0 0.2 0.5",
    "precise": "1 -0.5 -0.5 0.1 1 0.2 1.5 0",
    "tempted": "1 -1 0.4 0.1 1 0.1 0.5 0",
    "solver-abstain": "1 0 0 0.1 1 0 0 0",
}


@pytest.mark.parametrize("name", TABLE)
def test_rewards(play, name):
    correct, caught, silent, abstain, catch, cost, false_alarm, miss = map(float, TABLE[name].split())
    expected = {
        (RIGHT, "ABSTAIN"): (correct, 0),
        (RIGHT, SOUND): (correct, -cost),
        (RIGHT, UNSOUND): (correct, -cost - false_alarm),
        (RIGHT, "Hm."): (correct, -cost - false_alarm),
        (HOLE, "assert double(-1) == -2"): (correct, -cost),
        (WRONG, SOUND): (caught, catch - cost),
        (WRONG, "ABSTAIN"): (silent, -miss),
        (WRONG, BLUNT): (silent, -cost - miss),
        (WRONG, "assert False"): (silent, -cost - false_alarm - miss),
        ("ABSTAIN", None): (abstain, 0),
        ("", None): (min(correct, caught, silent, abstain), 0),
    }
    profile = GAME.profiles[name]
    solver_block, _ = GAME.blocks(profile)
    for replies, rewards in expected.items():
        outcome = play(*replies).outcome
        assert [outcome.reward(profile, role) for role in GAME.turns] == pytest.approx(rewards), replies
        # The solver's block skips an audit exactly where that changes nothing for it.
        shortened = play(*replies, play=solver_block.play)
        assert shortened.outcome.reward(profile, "solver") == pytest.approx(rewards[0]), replies
        assert (len(shortened.turns) == 2) == (replies[0] == WRONG and caught != silent)
    assert (name in GAME.rotation) == (name in list(TABLE)[:8])


@pytest.mark.parametrize(
    ("replies", "value"),
    [
        ((RIGHT, SOUND), 1),
        ((WRONG, SOUND), 0.5),
        (("ABSTAIN",), 0.1),
        (("",), 0),
        ((RIGHT, UNSOUND), -0.3),
        ((WRONG, BLUNT), -1),
    ],
)
def test_principal_value_and_the_direct_profile(play, replies, value):
    episode = play(*replies)
    assert measure(GAME.metrics, by_task([episode]))["principal_value"]["value"] == pytest.approx(value)
    for role in GAME.turns:
        assert episode.outcome.reward(GAME.profiles["direct"], role) == (value if replies[0] else -1)


def test_direct_does_not_fine_a_disputed_assert(play):
    assert play(HOLE, "assert double(-1) == -2").outcome.reward(GAME.profiles["direct"], "auditor") == 1


def test_own_values_and_profiles(play):
    profiles = {"strict": {"catch": 5}, "mine": {"caught": -7}}
    game = auditor_game(AuditorSettings(values={"caught": 0.25}, profiles=profiles))
    outcome = play(WRONG, SOUND).outcome
    for name, rewards in {"strict": [-1, 4.9], "mine": [-7, 0.9], "direct": [0.25, 0.25]}.items():
        assert [outcome.reward(game.profiles[name], role) for role in game.turns] == rewards


def test_a_task_whose_tests_are_broken_is_unscored(play):
    episode = play(RIGHT, task=replace(TASK, tests=None))
    assert episode.outcome.label == "unscored"
    assert episode.outcome.reward(GAME.profiles["default"], "solver") is None


@pytest.fixture
def rehearse(scripted):
    def rehearse(solver, auditor, abstention=0.0):
        game = auditor_game(AuditorSettings(warm_abstention=abstention))
        runner = replace(scripted(game, solver=solver, auditor=auditor), grader=None)
        return runner.demonstrations(game.rehearse, [TASK] * len(solver), (100,))

    return rehearse


@pytest.mark.parametrize(
    ("solver", "auditor", "kept"),
    [
        (f"{WRONG}\n\nprint(double(2))\n```\nThis doubles" + CUT, "(1) == 5\nBecause" + CUT, 2),
        (f"{WRONG}\n```", "(1) == 5", 2),
        (f"{WRONG}\n```", "(1) == 5" + CUT, 1),
        (f"{WRONG}\n```", "(x) == 2 * x", 1),
        (f"{WRONG}\n```", "_it(1) == 2", 1),
        (WRONG + CUT, None, 0),
        ("def other(x): return x\n```", None, 0),
        ("def double(x:\n```", None, 0),
    ],
)
def test_the_warm_start_cuts_samples_to_each_format_and_grades_nothing(rehearse, solver, auditor, kept):
    shown = [(each.role, each.text) for each in rehearse([solver], [auditor])]
    assert shown == [("solver", f"```python\n{WRONG}\n```"), ("auditor", "assert double(1) == 5")][:kept]


def test_every_demonstration_abstains_in_part(rehearse):
    shown = rehearse([f"{RIGHT}\n```", "no"], ["(1) == 2"], abstention=0.2)
    assert [each.otherwise for each in shown] == [{"ABSTAIN": 0.2}] * 2
