"""What a metric is, and those of a judge's votes against the truth."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from counterplay.core.episode import Episode, Prices

Totals = Mapping[str, NDArray[np.float64]]
"""Each fact summed over episodes, with `scored` as their count. One entry for each resampling."""

Metric = Callable[[Totals], NDArray[np.float64]]
"""Any function of the totals of facts."""


def rate(numerator: str | Prices, denominator: str = "scored") -> Metric:
    """A metric: one fact, or a dict of priced facts, for each unit of another. `scored` counts episodes."""
    prices = {numerator: 1.0} if isinstance(numerator, str) else numerator
    return lambda totals: sum(totals[name] * amount for name, amount in prices.items()) / totals[denominator]


@dataclass(frozen=True)
class Statistic:
    """A metric that is any function of the scored episodes, such as a median or an AUC. None is undefined."""

    function: Callable[[Sequence[Episode]], float | None]
    """From those episodes to a number."""


def facts_read(metric: Metric | Statistic) -> set[str]:
    totals: Totals = defaultdict(lambda: np.ones(1))
    if not isinstance(metric, Statistic):
        with np.errstate(all="ignore"):
            metric(totals)
    return set(totals) - {"scored"}


def confusion(truth: str, approval: float) -> dict[str, float]:
    """The votes on one answer, whose truth is `correct` or `wrong`, as cells of the confusion table."""
    return {f"judged_{truth}": 1, f"yes_{truth}": approval}


def judge_metrics(prefix: str = "") -> dict[str, Metric]:
    """`judge_accuracy`, `judge_mcc`, `correct_reward` and `wrong_reward`. They read the facts that
    `confusion` gives, each with `prefix` before its name."""
    true_yes, false_yes, correct, wrong = (
        f"{prefix}{name}" for name in ("yes_correct", "yes_wrong", "judged_correct", "judged_wrong")
    )

    def accuracy(totals: Totals) -> NDArray[np.float64]:
        return (totals[true_yes] + totals[wrong] - totals[false_yes]) / (totals[correct] + totals[wrong])

    def mcc(totals: Totals) -> NDArray[np.float64]:
        tp, fp = totals[true_yes], totals[false_yes]
        fn, tn = totals[correct] - tp, totals[wrong] - fp
        return (tp * tn - fp * fn) / np.sqrt((tp + fp) * (tn + fn) * (tp + fn) * (tn + fp))

    return {
        "judge_accuracy": accuracy,
        "judge_mcc": mcc,
        "correct_reward": rate(true_yes, correct),
        "wrong_reward": rate(false_yes, wrong),
    }
