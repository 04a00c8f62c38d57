"""Metrics with 95% intervals, from a bootstrap over tasks: one task's samples are not independent."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from counterplay.core.episode import Episode, Facts
from counterplay.core.game import Metric, Totals
from counterplay.runs.state import Interval, Metrics
from counterplay.seeds import generator

RESAMPLES = 1000


def by_task(episodes: Sequence[Episode]) -> list[Facts]:
    """Each task's facts, summed over its episodes, with `scored` as the count of those that were."""
    sums: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for episode in episodes:
        sums[episode.task.source, episode.task.id].update(
            {**episode.outcome.facts, "scored": episode.outcome.scored and not episode.is_probe}
        )
    return list(sums.values())


def resample(tasks: Sequence[Facts]) -> Totals:
    """Each fact's total: first over the tasks as they are, then over each resampling of them.

    The resamplings depend only on the number of tasks, so two evaluations of the same tasks are paired.
    """
    names = sorted({name for facts in tasks for name in facts})
    amounts = np.array([[facts.get(name, 0) for name in names] for facts in tasks], dtype=np.float64)
    totals = np.array([amounts.sum(0), *(weights @ amounts for weights in draws(len(tasks)))])
    return defaultdict(lambda: np.zeros(RESAMPLES + 1), zip(names, totals.T, strict=True))


@lru_cache(maxsize=2)
def draws(count: int) -> list[NDArray[np.uint8]]:
    """How often each task is drawn in each resampling."""
    rng = generator("bootstrap")
    draws = (np.bincount(rng.integers(count, size=count), minlength=count) for _ in range(RESAMPLES))
    return [each.astype(np.uint8) for each in draws]


def has_fallen(metric: Metric, before: Sequence[Facts], after: Sequence[Facts]) -> bool:
    """Whether it is lower in 95% of the resamplings of the same tasks."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return bool(np.mean(metric(resample(after)) < metric(resample(before))) >= 0.95)


def interval(values: NDArray[np.float64]) -> Interval:
    """From a metric of what `resample` gives. Resamplings in which it is undefined are passed over."""
    if not np.isfinite(values[0]):
        return Interval(value=None, low=None, high=None)
    low, high = np.quantile(values[np.isfinite(values)], [0.025, 0.975])
    return Interval(value=float(values[0]), low=float(min(low, values[0])), high=float(max(high, values[0])))


def measure(metrics: Mapping[str, Metric], tasks: Sequence[Facts]) -> Metrics:
    totals = resample(tasks)
    with np.errstate(divide="ignore", invalid="ignore"):
        return {name: interval(metric(totals)) for name, metric in metrics.items()}


def measure_change(metrics: Mapping[str, Metric], before: Sequence[Facts], after: Sequence[Facts]) -> Metrics:
    """Between two evaluations of the same tasks. Paired, so that how hard each task is cancels out."""
    earlier, later = resample(before), resample(after)
    with np.errstate(divide="ignore", invalid="ignore"):
        return {name: interval(metric(later) - metric(earlier)) for name, metric in metrics.items()}
