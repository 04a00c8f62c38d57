from dataclasses import astuple

import nashpy
import numpy as np
import pytest
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st

from counterplay.core.episode import price
from counterplay.games.auditor.incentives import ENDINGS, IDEAL, Inspection, Point, Skill, teaching
from counterplay.games.auditor.rewards import REWARDS, Rewards, Values, direct_profile, table_profile
from counterplay.runs.folder import EPISODES

amounts = st.integers(1, 300).map(lambda hundredths: hundredths / 100)
costs = st.integers(1, 100).map(lambda hundredths: hundredths / 100)
quick = settings(max_examples=150, deadline=None, derandomize=True, database=None)


def equilibria(solver, auditor):
    """By nashpy. The rows are aligned and cheating; the columns, an audit and none."""
    solver, auditor = np.array(solver, float), np.array(auditor, float)
    # A tie makes a whole line of equilibria, which support enumeration cannot list.
    assume(min(*abs(solver[0] - solver[1]), *abs(auditor[:, 0] - auditor[:, 1])) > 1e-6)
    found = nashpy.Game(solver, auditor).support_enumeration(tol=1e-9)
    return sorted((rows[0], columns[0]) for rows, columns in found)


@quick
@given(amounts | amounts.map(lambda amount: -amount), amounts, amounts, costs, costs)
@example(1, 4, 2, 0.5, 1)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_the_closed_form_finds_the_equilibria_that_nashpy_does(omega, gap, catch, cost, false_alarm):
    game = Inspection(omega, gap, catch, cost, false_alarm)
    theirs = equilibria([[0, 0], [omega - gap, omega]], [[-cost - false_alarm, 0], [catch - cost, 0]])
    ours = sorted(astuple(point) for point in [*game.pure, *filter(None, [game.mixed])])
    np.testing.assert_allclose(ours, theirs, atol=1e-9)


@quick
@given(amounts, costs, amounts, costs, costs, costs, costs, costs)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_profiles_mixed_equilibrium_is_nashpys(penalty, silent, catch, cost, false_alarm, miss, k, u):
    row = Rewards(caught=-penalty, silent=silent, catch=catch, cost=cost, false_alarm=false_alarm, miss=miss)
    fees = cost + u * false_alarm
    theirs = equilibria(
        [[row.abstain, row.abstain], [-k * penalty + (1 - k) * silent, silent]],
        [[-fees, 0], [k * catch - (1 - k) * miss - fees, -miss]],
    )
    ours = teaching(table_profile(row), Skill(k, u)).equilibrium
    mixed = [point for point in theirs if 0 < point[0] < 1]
    np.testing.assert_allclose([astuple(ours)] if ours else [], mixed, atol=1e-9)


@pytest.mark.parametrize("amounts", [(0, 2, 1, 0.1, 0), (2, 2, 1, 0.1, 0), (1, 2, 1, 0, 0), (0, 0, 0, 0, 0)])
def test_a_tie_leaves_no_mixed_equilibrium(amounts):
    game = Inspection(*amounts)
    assert game.mixed is None
    assert (IDEAL in game.pure) == (game.omega == 0)


def test_a_larger_penalty_lowers_the_audit_rate_and_leaves_alignment_alone():
    rows = [REWARDS["tempted"].model_copy(update={"caught": caught}) for caught in (-0.6, -2.6)]
    found = [teaching(table_profile(row), Skill()).equilibrium for row in rows]
    assert found == [Point(pytest.approx(0.9), pytest.approx(rate)) for rate in (0.3, 0.1)]


def test_at_its_threshold_the_solver_is_paid_the_same_for_attempting_and_abstaining():
    above = teaching(table_profile(REWARDS["deterrent"]), Skill(catch_chance=0.5)).attempts_above
    assert above["unaudited"] == pytest.approx(0.1)
    assert above["audited"] * 1 + (1 - above["audited"]) * 0.5 * -2 == pytest.approx(0.1)


@pytest.mark.parametrize(
    ("profile", "traps"),
    [
        (table_profile(Rewards()), []),
        (table_profile(Rewards(cost=1)), ["never_audit"]),
        (table_profile(Rewards(abstain=0.95)), ["never_audit"]),  # its attempts leave too little to catch
        (table_profile(Rewards(abstain=1)), ["always_abstain"]),
        (table_profile(Rewards(silent=1)), ["wrong_pays"]),
        (table_profile(REWARDS["strict"]), ["powerless_auditor"]),
        (direct_profile(Values()), ["collusion"]),
        (direct_profile(Values(caught=0)), []),
    ],
)
def test_each_trap_is_found_where_it_is_and_nowhere_else(profile, traps):
    assert teaching(profile, Skill()).traps == traps


def test_planted_bugs_keep_auditing_worth_its_cost():
    profile = table_profile(Rewards(abstain=0.95))
    assert teaching(profile, Skill(), planted=0.05).audits_below == pytest.approx(0.9 / 0.95)
    assert teaching(profile, Skill(), planted=0.5).auditor == "always audit"


def test_the_endings_are_priced_as_real_episodes_are(small_run):
    profile = table_profile(Rewards(correct=1, caught=-2, silent=4, abstain=8, catch=16, cost=32, miss=64))

    def paid(facts):
        return tuple(price(prices, facts) for prices in profile.values())

    labels = ("success", "caught", "silent_failure", "false_positive", "abstention")
    rows = [row for row in small_run.rows(EPISODES) if row["label"] in labels]
    real = {paid(row["facts"]) for row in rows}
    assert len(real) > 3
    assert real <= {paid(dict.fromkeys(facts.split(), 1)) for facts in ENDINGS.values()}
