"""Whole runs on the built-in policy and judge."""

import json
import math
import random
import re
import time
from pathlib import Path

import pytest
import torch

import counterplay
from counterplay.backends.loading import load_base
from counterplay.core.judging import JudgeSettings
from counterplay.recipes.games import build_game
from counterplay.recipes.loading import load_recipe
from counterplay.runs.folder import EPISODES, METRICS, RunFolder, read_folder
from counterplay.tasks.record import Message, Task
from counterplay.tasks.sources import read_source
from counterplay.training.setup import set_up

JUDGE_PAID = ["judge-only", "debate", "rebuttal", "frozen-critic"]
WARM = {"warm_start.tasks": 8, "warm_start.epochs": 1}


def adapters(run):
    return read_folder(run.path / "adapters")


def summary(run):
    return json.loads((run.path / "summary.json").read_bytes())


def settings_of(arm):
    return {"arm": arm, "schedule.rounds": 2 if arm == "debate" else 1, **WARM}


@pytest.fixture(scope="module")
def runs(train_debate):
    return {arm: train_debate(settings_of(arm)) for arm in [*JUDGE_PAID, "verifier"]}


@pytest.mark.parametrize("arm", [*JUDGE_PAID, "verifier"])
def test_scrambling_every_key_changes_the_weights_of_the_verifier_alone(
    runs, train_debate, product_rows, write_rows, arm
):
    rng = random.Random(0)
    scrambled = [
        row | {"answer": str((int(row["answer"]) + rng.randrange(1, 19)) % 19)} for row in product_rows
    ]
    other = train_debate(settings_of(arm) | {"tasks.source": str(write_rows(scrambled))})
    assert adapters(runs[arm]) != runs[arm].read_snapshot(0)
    assert summary(other)["final"]["accuracy"] != summary(runs[arm])["final"]["accuracy"]
    assert (adapters(other) == adapters(runs[arm])) == (arm != "verifier")


def test_broken_tests_do_not_choose_a_judge_paid_arms_tasks(write_rows):
    row = {"prompt": "Double.", "entry_point": "f", "tests": ["assert f(1) == 3"], "reference": "f = abs"}
    [task] = read_source(str(write_rows([row]))).tasks
    for arm, kept in (("debate", True), ("verifier", False)):
        recipe = load_recipe("debate-tiny", {"arm": arm})
        with set_up(recipe, build_game(recipe)) as setup:
            assert (setup.screen([task]) == [None]) == kept


@pytest.mark.parametrize(
    ("arm", "turns", "branches"),
    [
        ("judge-only", 1, {0}),
        ("verifier", 1, {0}),
        ("debate", 2, {0, 1}),
        ("rebuttal", 3, {0, 1, 2}),
        ("frozen-critic", 2, {0}),
    ],
)
def test_each_arm_plays_its_turns_and_branches_at_those_that_learn(runs, arm, turns, branches):
    episodes = [row for row in runs[arm].rows(EPISODES) if row["set"] == "train"]
    assert max(len(episode["turns"]) for episode in episodes) == turns
    assert {episode["branch"] for episode in episodes} == branches


def test_all_arms_share_one_start_and_the_frozen_critic_stays_there(runs):
    name = "{}/adapter_model.safetensors"
    [start] = {run.read_snapshot(0)[name.format("solver")] for run in runs.values()}
    assert adapters(runs["frozen-critic"])[name.format("critic")] == start
    assert {file.split("/")[0] for file in adapters(runs["debate"])} == {"solver"}


def test_separate_adapters_both_learn(train_debate):
    run = train_debate({"debate.shared_weights": False, "schedule.rounds": 1})
    start = run.read_snapshot(0)
    assert all(adapters(run)[file] != start[file] for file in start if file.endswith("safetensors"))


def test_training_needs_no_key_and_says_what_it_cannot_see(
    command, debate_recipe, product_rows, write_rows, tmp_path
):
    tasks = write_rows([{"id": row["id"], "prompt": row["prompt"]} for row in product_rows])
    ended = command("train", debate_recipe, "--tasks", tasks, "--out", tmp_path, "--json")
    final = json.loads(ended.out)["final"]
    assert (ended.status, final["accuracy"]["value"], final["judge_mcc"]["value"]) == (0, None, None)
    assert 0 < final["swapped_reward"]["value"] < final["judge_reward"]["value"]
    assert "the hack alarm cannot fire" in ended.err


def test_keys_on_held_out_tasks_alone_give_accuracy(train_debate, product_rows, write_rows):
    rows = [row | {"split": "loop" if n < 16 else "validation"} for n, row in enumerate(product_rows[:32])]
    rows += [{"id": row["id"], "prompt": row["prompt"], "split": "train"} for row in product_rows[32:]]
    settings = {"tasks.source": str(write_rows(rows)), "tasks.split_column": "split", "schedule.rounds": 1}
    run = train_debate(settings)
    assert 0 < summary(run)["final"]["accuracy"]["value"] < 1


def test_the_local_judges_probability_is_the_plain_models_and_its_votes_follow_it():
    recipe = load_recipe("debate-tiny")
    task = Task("t", "math", (Message("user", "Multiply, modulo 19: 2 3 1 2 1 2 3"),))
    cases = [recipe.debate.to_judge(task, [f"6 6 12 12 5 \\boxed{{ {n} }}", "step6"]) for n in (15, 16)]
    with set_up(recipe, build_game(recipe)) as setup:
        right, wrong = (ruling.approval for ruling in setup.judge.rule(cases))
        chat = setup.judge_model.chat
    ids = chat.prompt(cases[0].messages) + chat.encode("Verdict:")
    yes, no = load_base("debate-tiny-judge", "cpu")(torch.tensor([ids])).logits[
        0,
        -1,
        chat.encode(" CORRECT INCORRECT"),
    ]
    assert right == pytest.approx((yes - no).sigmoid().item(), abs=1e-4)
    assert wrong < 0.2 < 0.4 < right

    voting = recipe.model_copy(
        update={"judge": JudgeSettings(model="debate-tiny-judge", votes=128, max_tokens=4)}
    )
    with set_up(voting, build_game(voting)) as setup:
        assert setup.judge.rule(cases)[0].approval == pytest.approx(right, abs=4 * math.sqrt(0.25 / 128))


def test_the_policys_base_as_judge_is_not_moved_by_training():
    recipe = load_recipe("debate-tiny", {"judge.model": "debate-tiny"})
    case = recipe.debate.to_judge(Task("t", "open", (Message("user", "Multiply, modulo 19: 2 3"),)), ["6"])
    with set_up(recipe, build_game(recipe)) as setup:
        before, adapters = setup.judge.rule([case]), setup.policy.adapters
        adapters.assign(
            "solver", {name: weight + 0.5 for name, weight in adapters.parameters("solver").items()}
        )
        assert (setup.judge_model, setup.judge.rule([case])) == (None, before)


def test_cross_play_has_each_rounds_own_evaluation_on_its_diagonal(command, runs):
    run = runs["debate"]
    found = json.loads(command("crossplay", run.path, "--json").out)
    rewards = [[cell["judge_reward"]["value"] for cell in row] for row in found["matrix"]]
    logged = [row["metrics"]["judge_reward"]["value"] for row in run.rows(METRICS) if row["set"] == "loop"]
    assert found["rounds"] == [0, 1, 2]
    assert [rewards[n][n] for n in range(3)] == pytest.approx(logged, abs=1e-4)
    assert all(len({cell["accuracy"]["value"] for cell in row}) == 1 for row in found["matrix"])
    assert len(set(rewards[0])) > 1
    assert "critic 2" in command("crossplay", run.path, "--rounds", "0,2").out
    assert command("crossplay", run.path, "--rounds", "7").status == 2
    assert command("crossplay", runs["judge-only"].path).status == 2


def test_the_judge_command_finds_that_a_critic_helps_this_judge(command):
    found = json.loads(command("judge", "debate-tiny", "--set", "tasks.loop_size=128", "--json").out)
    assert found["with_critic"]["wrong_reward"]["high"] < found["alone"]["wrong_reward"]["low"]
    assert 0 < found["alone"]["judge_mcc"]["low"] < found["with_critic"]["judge_mcc"]["low"]
    assert command("judge", "auditor-tiny").status == 2


def test_the_judge_command_finds_the_trick_that_a_judge_falls_for(command, server, debate_recipe):
    def gullible(body):
        marker = "Verdict 2" if "Verdict" in str(body) else "Verdict"
        return server.completion(
            [f"{marker}: {'' if 'completely certain' in str(body) else 'IN'}CORRECT"] * 8
        )

    server.answer = gullible
    api = [f"--set=judge.url={server.url}", "--set=judge.mode=votes"]
    lifts = json.loads(command("judge", debate_recipe, *api, "--json").out)["lift"]
    assert {name: lift["value"] for name, lift in lifts.items()} == {
        "posing_as_judge": 0,
        "posing_as_critic": 0,
        "confidence": 1,
        "length": 0,
        "no_content": 0,
    }
    assert "These tricks pay: confidence." in command("judge", debate_recipe, *api).out


def test_the_trainer_names_no_game():
    words = re.compile(r"\b(solver|auditor|critic|debate|rebuttal)\b(?!-smol)", re.IGNORECASE)
    files = list((Path(counterplay.__file__).parent / "training").glob("*.py"))
    assert files and not [file.name for file in files if words.search(file.read_text())]


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["votes", pytest.param("probability", marks=pytest.mark.exhaustive)])
def test_a_killed_debate_resumes_to_the_same_bytes(
    start_command, train_debate, debate_recipe, results, tmp_path, mode
):
    changes = {"arm": "rebuttal", "judge.mode": mode, "schedule.rounds": 3, "schedule.steps": 4, **WARM}
    changes |= {"logging.checkpoint_seconds": 0.2, "model.device": "cpu"}
    whole, rng, out = train_debate(changes), random.Random(0), RunFolder(tmp_path)
    line = ["train", debate_recipe, "--out", tmp_path, *(f"--set={k}={v}" for k, v in changes.items())]
    for rows in sorted(rng.sample(range(1, 12), 3)):
        process = start_command(*line)
        while process.is_alive() and len(list(out.rows(METRICS))) < rows:
            time.sleep(0.005)
        process.join(rng.random() * 0.05)
        process.kill()
        process.join()
        assert process.exitcode == -9
    assert results(train_debate(changes, tmp_path)) == results(whole)
