import numpy as np
import pytest

from counterplay.core.controllers import MOST_NOTCHES, Round, climb
from counterplay.games.auditor.rewards import DIALS, Values, direct_profile


def run(gain, rounds, seed):
    played, history, value, rng = [], [], 0.0, np.random.default_rng(seed)
    for _ in range(rounds):
        played.append(climb(DIALS, played, history, rng))
        history.append(Round("climb", value, value := value + gain(played[-1])))
    return played


@pytest.mark.parametrize("seed", range(5))
def test_it_starts_at_direct_and_finds_the_table_that_gains_most(seed):
    best = {"abstain": 2, "caught": -1, "cost": 0}
    played = run(lambda dials: 20 - sum((dials[name] - best[name]) ** 2 for name in DIALS), 41, seed)
    assert direct_profile(Values(), played[0]) == direct_profile(Values())
    assert played[-1] == best


def test_it_stays_put_while_gains_only_shrink_and_keeps_within_its_bounds():
    gains = iter(0.9 ** np.arange(20))
    assert all(not any(dials.values()) for dials in run(lambda _: next(gains), 20, 0)[::2])
    assert max(dials["cost"] for dials in run(lambda dials: 5 + dials["cost"], 60, 0)) == MOST_NOTCHES


def test_a_notch_follows_the_units_of_the_values():
    dials, scaled = dict.fromkeys(DIALS, 1), Values(**{k: 10 * v for k, v in Values().model_dump().items()})
    for role, prices in direct_profile(Values(), dials).items():
        assert prices != direct_profile(Values())[role]
        assert direct_profile(scaled, dials)[role] == pytest.approx({k: 10 * v for k, v in prices.items()})
