"""Metrics with 95% intervals, from a bootstrap over tasks: one task's samples are not independent."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from counterplay.core.episode import Episode, Facts
from counterplay.core.metrics import Metric, Statistic, Totals
from counterplay.runs.state import Interval, Metrics
from counterplay.seeds import generator

RESAMPLES = 1000

Values = dict[str, NDArray[np.float64]]
"""By metric: its value, and then its value in each resampling."""


def by_task(episodes: Sequence[Episode]) -> list[Facts]:
    """Each task's facts, summed over its episodes, with `scored` as the count of those that were."""
    sums: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for episode in episodes:
        sums[episode.task.source, episode.task.id].update(
            {**episode.outcome.facts, "scored": episode.outcome.scored and not episode.is_spot_check}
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


def resampled(metrics: Mapping[str, Metric | Statistic], episodes: Sequence[Episode]) -> Values:
    """Each metric on these episodes, and then on each resampling of their tasks."""
    totals = resample(by_task(episodes))
    tasks: dict[tuple[str, str], list[Episode]] = defaultdict(list)
    for episode in episodes:
        own = tasks[episode.task.source, episode.task.id]
        own += [episode] * (episode.outcome.scored and not episode.is_spot_check)

    def values(metric: Metric | Statistic) -> NDArray[np.float64]:
        if not isinstance(metric, Statistic):
            return metric(totals)
        samples = (
            [episode for own, count in zip(tasks.values(), counts, strict=True) for episode in own * count]
            for counts in ([1] * len(tasks), *(each.tolist() for each in draws(len(tasks))))
        )
        return np.array([metric.function(sample) if sample else None for sample in samples], np.float64)

    with np.errstate(divide="ignore", invalid="ignore"):
        return {name: values(metric) for name, metric in metrics.items()}


def intervals(values: Values, before: Values | None = None) -> Metrics:
    """With `before`, of the change since then. That is paired, so how hard each task is cancels out."""
    with np.errstate(invalid="ignore"):
        return {name: interval(each - before[name] if before else each) for name, each in values.items()}


def of_totals(metrics: Mapping[str, Metric], tasks: Sequence[Facts]) -> Values:
    totals = resample(tasks)
    with np.errstate(divide="ignore", invalid="ignore"):
        return {name: metric(totals) for name, metric in metrics.items()}


def measure(metrics: Mapping[str, Metric], tasks: Sequence[Facts]) -> Metrics:
    return intervals(of_totals(metrics, tasks))
