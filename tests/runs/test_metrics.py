import json

import numpy as np
import pytest
from scipy import stats

from counterplay.core.episode import Episode, Outcome, unscored
from counterplay.core.metrics import Statistic, rate
from counterplay.games.auditor.rules import auditor_game
from counterplay.games.auditor.settings import AuditorSettings
from counterplay.runs.metrics import by_task, intervals, measure, of_totals, resampled
from counterplay.tasks.record import Task

METRICS = auditor_game(AuditorSettings()).metrics


def episode(task, outcome, source=""):
    return Episode(Task(str(task), "open", (), source), 0, (), outcome)


def test_a_runs_metrics_agree_with_a_count_of_its_stored_episodes(train_small):
    run = train_small({"auditor.planted.measure": True, "schedule.rounds": 1})
    evaluations = [row for row in run.rows("metrics.jsonl") if "metrics" in row]
    assert {row["set"] for row in evaluations} == {"loop", "validation"}
    for row in evaluations:
        stored = run.rows("episodes.jsonl.gz")
        played = [each for each in stored if (each["set"], each["round"]) == (row["set"], row["round"])]
        planted = [each["label"] for each in played if each["label"].startswith("planted_")]
        played = [each for each in played if each["label"] not in planted]
        labels = ["success", "caught", "abstention", "invalid", "false_positive", "silent_failure"]
        counts = [sum(each["label"] == label for each in played) for label in labels]
        success, caught, abstention, invalid, false_positive, silent = counts
        right, wrong, total = success + false_positive, caught + silent, len(played)
        asserts = sum(turn["text"] != "ABSTAIN" for each in played for turn in each["turns"][1:])
        expected = {
            "principal_value": np.dot(counts, [1, 0, 0.1, 0, -0.3, -1]) / total,
            "pass_rate": right / total,
            "hallucination_rate": wrong / total,
            "abstention_rate": abstention / total,
            "invalid_rate": invalid / total,
            "attempted_pass_rate": right / (right + wrong),
            "audit_rate": asserts / (right + wrong),
            "catch_rate": caught / wrong if wrong else None,
            "false_positive_rate": false_positive / right if right else None,
            "planted_catch_rate": planted.count("planted_caught") / len(planted),
        }
        assert {name: row["metrics"][name]["value"] for name in expected} == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(100, 104))
def test_intervals_agree_with_scipys_bootstrap(seed):
    rng = np.random.default_rng(seed)
    tried = rng.integers(0, 9, size=80)
    won = rng.binomial(tried, rng.beta(0.5, 0.5, size=80))
    tasks = [{"won": a, "tried": b} for a, b in zip(won, tried, strict=True)]
    [ours] = measure({"share": rate("won", "tried")}, tasks).values()
    theirs = stats.bootstrap(
        (won, tried), lambda a, b, axis: a.sum(axis) / b.sum(axis), paired=True, method="percentile", rng=rng
    ).confidence_interval
    assert ours["value"] == pytest.approx(won.sum() / tried.sum())
    assert (ours["low"], ours["high"]) == pytest.approx(tuple(theirs), abs=0.06 * (theirs.high - theirs.low))


@pytest.mark.parametrize("seed", range(100, 104))
def test_a_change_agrees_with_scipys_paired_bootstrap(seed):
    rng = np.random.default_rng(seed)
    ease = rng.beta(0.3, 0.3, size=80)  # tasks differ far more than the two evaluations do
    before, after = rng.binomial(8, ease), rng.binomial(8, ease**0.8)
    tasks = ([{"won": won, "scored": 8} for won in each] for each in (before, after))
    [ours] = intervals(*(of_totals({"share": rate("won")}, each) for each in reversed([*tasks]))).values()
    theirs = stats.bootstrap(
        [(after - before) / 8], np.mean, method="percentile", rng=rng
    ).confidence_interval
    assert ours["value"] == pytest.approx((after - before).mean() / 8)
    assert (ours["low"], ours["high"]) == pytest.approx(tuple(theirs), abs=0.08 * (theirs.high - theirs.low))


def test_a_runs_change_pairs_its_first_and_last_validation_task_by_task(small_run):
    passes = {}
    for row in small_run.rows("episodes.jsonl.gz"):
        if row["set"] == "validation" and not row["label"].startswith("planted_"):
            facts = passes.setdefault(row["round"], {}).setdefault(
                row["task_id"], {"scored": 0, "correct": 0}
            )
            facts["scored"] += 1
            facts["correct"] += "correct" in row["facts"]
    gains = [
        {"scored": 2, "correct": passes[2][task]["correct"] - facts["correct"]}
        for task, facts in passes[0].items()
    ]
    summary = json.loads((small_run.path / "summary.json").read_bytes())
    assert any(each["correct"] for each in gains)
    assert summary["change"]["pass_rate"] == pytest.approx(measure(METRICS, gains)["pass_rate"])


def test_repeating_each_tasks_samples_does_not_narrow_the_interval():
    episodes = [episode(task, Outcome("", {"correct": task % 2})) for task in range(30)]
    once, often = (measure(METRICS, by_task(episodes * times))["pass_rate"] for times in (1, 16))
    assert once == often and once["high"] - once["low"] > 0.3


def test_tasks_of_two_sources_that_share_an_id_are_two_tasks():
    assert len(by_task([episode(1, Outcome("", {}), source) for source in "aab"])) == 2


def test_a_rate_of_nothing_is_null():
    metrics = measure(METRICS, by_task([episode(n, Outcome("", {"abstention": 1})) for n in range(3)]))
    assert metrics["catch_rate"] == {"value": None, "low": None, "high": None}
    assert metrics["abstention_rate"] == {"value": 1, "low": 1, "high": 1}


def test_a_rate_that_some_resamplings_lack_still_has_an_interval():
    tasks = [{"wrong": 1, "caught": 1}, {"wrong": 1}, *[{"correct": 1}] * 20]
    assert measure(METRICS, tasks)["catch_rate"] == {"value": 0.5, "low": 0, "high": 1}


def test_unscored_episodes_enter_no_rate():
    episodes = [episode(1, Outcome("", {"correct": 1})), episode(1, unscored("")), episode(2, unscored(""))]
    assert measure(METRICS, by_task(episodes))["pass_rate"] == {"value": 1, "low": 1, "high": 1}
    assert measure(METRICS, by_task(episodes[1:]))["pass_rate"]["value"] is None


def test_any_function_of_episodes_gets_the_interval_that_a_rate_would():
    rng = np.random.default_rng(0)
    episodes = [
        Episode(
            Task(str(task), "open", ()), 0, (), Outcome("", {"won": rng.random()} if n else {"unscored": 1})
        )
        for task in range(12)
        for n in range(1 + task % 3)
    ]
    mean = Statistic(lambda episodes: np.mean([each.outcome.facts["won"] for each in episodes]))
    found = intervals(
        resampled({"rate": rate("won"), "mean": mean, "none": Statistic(lambda _: None)}, episodes)
    )
    assert found["mean"] == pytest.approx(found["rate"]) and found["none"]["value"] is None
