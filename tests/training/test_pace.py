"""The estimate of the time left, from given timings."""

import pytest

from counterplay.recipes.loading import load_recipe
from counterplay.runs.state import State
from counterplay.tasks.splits import Splits
from counterplay.training.pace import Pace

SIZES = {"schedule.rounds": 3, "schedule.steps": 4}
SIZES |= {"evaluation.loop_samples": 1, "evaluation.validation_samples": 1}


@pytest.mark.parametrize(
    ("first_validation", "later_validation"),
    [(8.0, 8.0), (60.0, 15.0)],
    ids=["a larger batch is cheaper for each episode", "the first one paid for starting up"],
)
def test_it_counts_steps_evaluations_and_validations(first_validation, later_validation):
    pace = Pace(load_recipe("auditor-tiny", SIZES), Splits((), (None,) * 10, (None,) * 30))
    pace.evaluated(30, first_validation)
    assert pace.seconds_left(State(round=1), False) is None
    for seconds in (9.0, 1.0, 1.0, 3.0, 3.0):  # only one round's count
        pace.stepped(seconds)
    pace.evaluated(10, 5.0)
    left = pace.seconds_left(State(round=1, step=4), True)
    assert left == pytest.approx(2 * (4 * 2.0 + 5.0) + 1.5 * later_validation)
