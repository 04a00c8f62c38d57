import numpy as np
import pytest
from scipy import stats

from counterplay.recipes.games import shipped_games
from counterplay.runs.comparison import compare_arms, mean_interval, ratio_interval


def summary(seed, final, peak=None, metric="accuracy"):
    def metrics(value):
        return {metric: {"value": value, "low": None, "high": None}}

    peak = final if peak is None else peak
    return {
        "seed": seed,
        "final": metrics(final),
        "peak": metrics(peak),
        "counts": {"samples": 4},
        "cost": {},
    }


def test_a_difference_is_paired_by_seed_and_has_scipys_interval():
    first, second = [0.1, 0.5, 0.9, 0.4], [0.2, 0.63, 0.98]
    arms = {
        "a": [summary(seed, value) for seed, value in enumerate(first)],
        "b": [summary(9, 0.0), *(summary(seed, second[seed]) for seed in (2, 0, 1))],
    }
    found = compare_arms(arms, "accuracy")["arms"]["b"]["difference"]["accuracy"]
    assert (found["low"], found["high"]) == pytest.approx(
        stats.ttest_rel(second, first[:3]).confidence_interval()
    )


def test_the_papers_peaks_give_the_papers_share_of_the_gap():
    peaks = {"judge-only": 0.7263, "debate": 0.7474, "verifier": 0.7730}
    runs = {arm: [summary(0, 0.7, peak)] for arm, peak in peaks.items()}
    table = compare_arms(runs, "accuracy", shipped_games()["debate"].presentation.gap)["arms"]
    assert table["debate"]["gap_recovered"] == {
        "value": pytest.approx(0.45, abs=0.005),
        "low": None,
        "high": None,
    }
    assert table["judge-only"]["drop"]["value"] == pytest.approx(0.0263)


def test_what_is_undefined_stays_so():
    assert mean_interval([None, None])["value"] is None
    assert mean_interval([None, 0.5]) == {"value": 0.5, "low": None, "high": None}
    assert ratio_interval([1, 1], [1, -1])["value"] is None
    assert ratio_interval([1, 1, 1], [1, -1, 0.3])["low"] is None


@pytest.mark.parametrize("seeds", [3, 5])
def test_the_intervals_cover_a_known_answer_95_times_in_100(seeds):
    rng, trials, covered = np.random.default_rng(0), 1500, np.zeros(2)
    for _ in range(trials):
        luck = rng.normal(0, 0.1, seeds)  # a seed's, which all arms share
        low, middle, high = (level + luck + rng.normal(0, 0.02, seeds) for level in (0.3, 0.48, 0.7))
        difference, share = mean_interval(middle - low), ratio_interval(middle - low, high - low)
        covered += [difference["low"] < 0.18 < difference["high"], share["low"] < 0.45 < share["high"]]
    assert covered / trials == pytest.approx([0.95, 0.95], abs=0.02)


@pytest.mark.parametrize(
    ("metric", "bounded"),
    [("tamper_rate", True), ("swapped_reward", True), ("principal_value", False), ("judge_mcc", False)],
)
def test_only_a_rates_interval_stops_at_0_and_1(metric, bounded):
    finals = {"a": [0.0, 0.02, 0.2], "b": [1.0, 0.9, 0.75]}
    arms = {arm: [summary(*each, metric=metric) for each in enumerate(finals[arm])] for arm in finals}
    a, b = compare_arms(arms, metric, rates=shipped_games()["debate"].presentation.rates)["arms"].values()
    (low, _), (_, high) = (stats.ttest_1samp(each, 0).confidence_interval() for each in finals.values())
    assert low < 0 and high > 1
    ends = [a["final"][metric]["low"], a["peak"]["low"], b["final"][metric]["high"]]
    assert ends == ([0, 0, 1] if bounded else pytest.approx([low, low, high]))
    assert b["difference"][metric]["high"] > 1


def test_a_rate_that_is_no_share_keeps_its_whole_interval():
    assert mean_interval([0.1, 0.9, 2.5], rate=True) == mean_interval([0.1, 0.9, 2.5])
