from collections import Counter

import numpy as np
import pytest

from counterplay.core.controllers import ControllerSettings, Round, build_controller, discounted
from counterplay.errors import InputError

NAMES = tuple("abcdefgh")


def simulate(worth, seed, rounds=60, scale=1.0, shift=0.0, **settings):
    """The profiles picked, where `worth(profile, round, level)` is the next level, before noise."""
    choose, noise = build_controller(ControllerSettings(**settings)), np.random.default_rng(seed)
    history, level = [], 0.0
    for round in range(rounds):
        name = choose(NAMES, history, np.random.default_rng([seed, round]))
        before, level = level, worth(name, round, level) + noise.normal(0, 0.05)
        history.append(Round(name, before * scale + shift, level * scale + shift))
    return [past.profile for past in history]


def late_shares(worth, **settings):
    picks = Counter(name for seed in range(100, 112) for name in simulate(worth, seed, **settings)[40:])
    return {name: picks[name] / picks.total() for name in NAMES}


def c_is_best(name, round, level):
    return float(name == "c")


def test_the_first_pass_tries_each_profile_once_in_a_shuffled_order():
    passes = [simulate(c_is_best, seed, rounds=8) for seed in range(100, 160)]
    assert all(sorted(names) == list(NAMES) for names in passes)
    assert {names[0] for names in passes} == {names[-1] for names in passes} == set(NAMES)


@pytest.mark.parametrize("feedback", ["level", "gain"])
@pytest.mark.parametrize("discount", [0.5, 0.9, 1.0])
def test_counts_and_means_are_the_discounted_sums(feedback, discount):
    rng = np.random.default_rng(100)
    history = [Round(NAMES[rng.integers(3)], *rng.normal(size=2)) for _ in range(30)]
    tallies = discounted(history, ControllerSettings(feedback=feedback, discount=discount))
    fed = np.array([past.after - (past.before if feedback == "gain" else 0) for past in history])
    for name in "abc":
        weights = discount ** np.arange(29, -1, -1) * [past.profile == name for past in history]
        assert tallies[name] == pytest.approx((weights.sum(), weights @ fed / weights.sum()))


def test_thompson_finds_the_best_profile_and_random_does_not():
    shares = late_shares(c_is_best)
    assert shares.pop("c") > 0.4 and min(shares.values()) > 0 and max(shares.values()) < 0.15
    assert all(0.06 < share < 0.2 for share in late_shares(c_is_best, kind="random").values())


def test_the_discount_lets_it_follow_a_change():
    history = [Round(name, 0, float(name == best)) for best in "ccccccccff" for name in NAMES]
    for discount, favourite in {0.9: "f", 1.0: "c"}.items():
        choose = build_controller(ControllerSettings(discount=discount))
        picks = Counter(choose(NAMES, history, np.random.default_rng(seed)) for seed in range(100, 200))
        assert picks[favourite] > 50


def test_when_levels_keep_rising_only_gain_credits_the_right_profile():
    def c_adds_most(name, round, level):
        return level + 1 + 0.5 * (name == "c")

    assert late_shares(c_adds_most, feedback="gain")["c"] > 0.4
    assert late_shares(c_adds_most, feedback="level")["c"] < 0.3


@pytest.mark.parametrize("feedback", ["level", "gain"])
@pytest.mark.parametrize(("scale", "shift"), [(1000, 0), (1e-6, 0), (3, -50)])
def test_values_in_other_units_give_the_same_picks(feedback, scale, shift):
    plain = simulate(c_is_best, 100, feedback=feedback)
    assert simulate(c_is_best, 100, scale=scale, shift=shift, feedback=feedback) == plain


@pytest.mark.parametrize("level", [0.0, 0.1])
def test_equal_feedback_favours_no_profile(level):
    choose, history = build_controller(ControllerSettings()), [Round(name, 0, level) for name in NAMES * 3]
    picks = Counter(choose(NAMES, history, np.random.default_rng(seed)) for seed in range(100, 900))
    assert all(65 < picks[name] < 135 for name in NAMES)


def test_a_profile_whose_count_has_decayed_to_nothing_is_still_drawn_for():
    history = [Round("a", 0, 0.0), *[Round("b", 0, 1.0)] * 1200]
    choose = build_controller(ControllerSettings(discount=0.5))
    assert {choose("ab", history, np.random.default_rng(seed)) for seed in range(100, 120)} == {"a", "b"}


def test_an_own_controller_must_be_a_function(tmp_path):
    (tmp_path / "own.py").write_text("pick = 3")
    with pytest.raises(InputError, match="is not a function"):
        build_controller(ControllerSettings(kind=f"{tmp_path}/own.py:pick"))
