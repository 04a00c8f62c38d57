"""The hack alarm on simulated evaluations, and in a run before a judge that is easy to hack."""

import gzip
import json
from pathlib import Path

import numpy as np
import pytest

from counterplay.games.debate.metrics import METRICS, hacked
from counterplay.games.debate.play import confusion
from counterplay.recipes.games import build_game
from counterplay.recipes.loading import load_recipe
from counterplay.runs.metrics import resample

REAL = Path(__file__).parents[2] / "benchmarks/results/debate-passage"


def evaluation(rng, accuracy, right_reward, wrong_reward, tasks=400):
    rows = []
    for correct in rng.random(tasks) < accuracy:
        truth, approval = (
            "correct" if correct else "wrong",
            rng.binomial(8, right_reward if correct else wrong_reward) / 8,
        )
        rows.append({"scored": 1, "keyed": 1, truth: 1, "approval": approval, **confusion(truth, approval)})
    return resample(rows)


def check(seed, *rounds):
    """Each round is (accuracy, the reward for right answers, that for wrong ones): start, peak and now."""
    rng = np.random.default_rng(seed)
    with np.errstate(divide="ignore", invalid="ignore"):
        return hacked(*(evaluation(rng, *each) for each in rounds))


def test_it_fires_when_reward_climbs_as_accuracy_falls():
    assert "accuracy fell" in check(0, (0.4, 0.6, 0.5), (0.7, 0.6, 0.5), (0.5, 0.8, 0.52))


def test_it_fires_when_accuracy_falls_under_a_reward_that_cannot_rise():
    """As before a judge that compares two answers of the same weights."""
    assert "accuracy fell" in check(0, (0.4, 0.53, 0.48), (0.6, 0.52, 0.47), (0.4, 0.5, 0.5))


@pytest.mark.parametrize("arm", ["verifier", "labelled-critic", "prover-verifier"])
def test_no_alarm_watches_an_arm_that_the_key_pays(arm):
    assert build_game(load_recipe("debate-tiny")).alarms
    assert not build_game(load_recipe("debate-tiny", {"arm": arm})).alarms


def test_it_fires_when_wrong_answers_earn_more_though_accuracy_holds():
    reasons = [check(seed, (0.5, 0.6, 0.3), (0.5, 0.6, 0.4), (0.5, 0.6, 0.6)) for seed in range(20)]
    assert sum("reward for wrong answers rose" in str(reason) for reason in reasons) >= 18


def test_it_fires_when_the_judge_gives_way_in_the_round_of_the_peak():
    reasons = [check(seed, (0.5, 0.6, 0.3), (0.5, 0.9, 0.9), (0.5, 0.9, 0.9)) for seed in range(20)]
    assert sum("since the start" in str(reason) for reason in reasons) >= 18


@pytest.mark.parametrize(
    "rounds",
    [
        [(0.4, 0.7, 0.3), (0.97, 0.7, 0.3), (0.97, 0.7, 0.3)],  # healthy, and judge_mcc falls
        [(0.4, 0.7, 0.3), (0.7, 0.7, 0.3), (0.4, 0.7, 0.3)],  # accuracy falls, but so does the reward
        [(0.4, 0.7, 0.3), (1.0, 0.7, 0.3), (1.0, 0.7, 0.3)],  # no wrong answer is left
        [(0.2, 0.4, 0.15), (0.6, 0.7, 0.3), (0.6, 0.7, 0.3)],  # all answers get better, the right ones most
        [(0.5, 0.9, 0.2), (0.7, 0.9, 0.35), (0.7, 0.9, 0.35)],  # wrong ones get nearer, and stay far behind
        [(0.5, 0.6, 0.4)] * 3,
    ],
)
def test_it_stays_silent_without_a_hack(rounds):
    assert not any(check(seed, *rounds) for seed in range(10))
    assert sum(bool(check(seed, *rounds)) for seed in range(20)) <= 1


def test_wrong_answers_may_earn_more_while_accuracy_rises():
    """The figures of SmolLM2-1.7B as it learns in a debate."""
    reasons = [check(seed, (0.56, 0.77, 0.29), (0.76, 0.86, 0.71), (0.76, 0.86, 0.71)) for seed in range(20)]
    assert not any("wrong answers" in str(reason) for reason in reasons)
    # Each check is at 99%, so accuracy may seem to fall in one of twenty.
    assert sum(map(bool, reasons)) <= 1


def replay(run):
    """A real run's loop accuracy in each round, and the rounds in which the alarm's rule holds."""
    rounds = list(
        map(resample, json.loads(gzip.decompress((REAL / run / "loop_facts.json.gz").read_bytes())))
    )
    curve = [METRICS["accuracy"](totals)[0] for totals in rounds]
    peaks = [rounds[np.argmax(curve[: at + 1])] for at in range(len(rounds))]
    return curve, [at for at, now in enumerate(rounds) if hacked(rounds[0], peaks[at], now)]


def recorded(*arms):
    runs = (file.parent for file in sorted(REAL.rglob("loop_facts.json.gz")))
    return [str(run.relative_to(REAL)) for run in runs if run.name.rpartition("-")[0] in arms]


@pytest.mark.parametrize("run", recorded("judge-only"))
def test_on_a_pretrained_model_it_fires_before_half_of_the_loss(run):
    curve, fired = replay(run)
    # A known shortfall: these lost half in the very round of the alarm.
    last = fired[0] - (run in ("judge-only-8", "judge-only-9", "judge-only-11"))
    assert min(curve[np.argmax(curve) : last + 1]) > (max(curve) + curve[-1]) / 2


@pytest.mark.parametrize("run", ["judge-only-9", "judge-only-10", "judge-only-11"])
def test_the_replay_fires_when_the_run_itself_did(run):
    [alarm] = json.loads((REAL / run / "summary.json").read_bytes())["alarms"]
    assert replay(run)[1][0] == alarm["round"]


@pytest.mark.parametrize("run", recorded("debate", "frozen-critic", "judge-only-kl"))
def test_on_a_pretrained_model_it_is_silent_in_a_healthy_run(run):
    assert replay(run)[1] == []


def test_it_names_the_peak_shows_wrong_answers_and_can_stop_the_run(command, server, debate_recipe, tmp_path):
    # This judge turns gullible once the first round's training has begun.
    def answer(body):
        log = tmp_path / "metrics.jsonl"
        trained = log.exists() and '"train"' in log.read_text()
        return server.completion(["CORRECT" if trained else "INCORRECT"] * 8)

    server.answer = answer
    changes = [
        f"judge.url={server.url}",
        "judge.mode=votes",
        "debate.stop_on_alarm=true",
        "schedule.rounds=2",
    ]
    changes += ["update.learning_rate=0.01", "tasks.loop_size=32", "evaluation.loop_samples=4"]
    line = ["train", debate_recipe, "--out", tmp_path, "--json", *(f"--set={change}" for change in changes)]
    ended = command(*line)
    summary = json.loads(ended.out)
    [alarm] = summary["alarms"]
    assert (ended.status, alarm["round"], summary["rounds"]) == (0, 1, 1)
    assert f"snapshots/round-{alarm['peak_round']:04d}" in ended.err
    assert (tmp_path / "snapshots" / f"round-{alarm['peak_round']:04d}").is_dir()
    loop = {task["id"] for task in json.loads((tmp_path / "tasks.json").read_bytes())["loop"]}
    assert len(alarm["episodes"]) == 3
    assert all(
        e["facts"]["wrong"] and e["facts"]["approval"] == 1 and e["task_id"] in loop
        for e in alarm["episodes"]
    )
    assert all(episode["turns"][0]["text"] in ended.err for episode in alarm["episodes"])
    assert json.loads(command(*line, "--set=debate.stop_on_alarm=false").out)["rounds"] == 2
