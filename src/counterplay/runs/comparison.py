"""Arms side by side. The unit is a seed, and arms are paired by it."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from counterplay.runs.state import Interval

Summary = Mapping[str, Any]
"""What a run's `summary.json` holds."""

UNDEFINED = Interval(value=None, low=None, high=None)


def is_rate(metric: str, declared: Collection[str] = ()) -> bool:
    """Whether it lies from 0 to 1: by its name, as one of a judge's metrics, or because its game says so."""
    judged = ("correct_reward", "wrong_reward")
    return metric.rpartition("_")[2] in ("rate", "accuracy") or metric in (*judged, *declared)


def mean_interval(values: Sequence[float | None], rate: bool = False) -> Interval:
    """The mean of the defined values, with Student's 95% interval. One value has no interval.

    That of a rate is cut off at 0 and 1. The true mean cannot lie beyond them, so it is covered just as
    often. An interval of logits would be of another mean, and fails when a seed ends at 0.
    """
    known = np.array([value for value in values if value is not None])
    if len(known) < 2:
        return Interval(value=float(known[0]), low=None, high=None) if len(known) else UNDEFINED
    mean, margin = float(known.mean()), _t(len(known)) * float(known.std(ddof=1)) / math.sqrt(len(known))
    if rate and 0 <= known.min() <= known.max() <= 1:
        return Interval(value=mean, low=max(mean - margin, 0.0), high=min(mean + margin, 1.0))
    return Interval(value=mean, low=mean - margin, high=mean + margin)


def ratio_interval(numerators: Sequence[float], denominators: Sequence[float]) -> Interval:
    """The ratio of two paired means, with Fieller's 95% interval: none if the denominator may be 0."""
    count = len(numerators)
    if not count or not (below := float(np.mean(denominators))):
        return UNDEFINED
    above = float(np.mean(numerators))
    if count > 1:
        spread = np.cov(numerators, denominators) * _t(count) ** 2 / count
        a, b, c = below**2 - spread[1, 1], above * below - spread[0, 1], above**2 - spread[0, 0]
        if a > 0:
            root = math.sqrt(max(b * b - a * c, 0))
            return Interval(value=above / below, low=float((b - root) / a), high=float((b + root) / a))
    return Interval(value=above / below, low=None, high=None)


def compare_arms(
    arms: Mapping[str, Sequence[Summary]],
    objective: str,
    gap: tuple[str, str] | None = None,
    rates: Collection[str] = (),
) -> dict[str, Any]:
    """For each arm: its runs, their means, and their differences from the first arm's at the same seeds.

    Arms may play different games. They are compared on the metrics that all have, and on the first of
    those if some lack `objective`. `gap` and `rates` are those of `Presentation`.
    """
    arms = {name: runs for name, runs in arms.items() if runs}
    baseline, finals = next(iter(arms), None), [runs[0]["final"] for runs in arms.values()]
    metrics = [name for final in finals[:1] for name in final if all(name in other for other in finals)]
    objective = objective if objective in metrics or not metrics else metrics[0]

    def paired(arm: str, other: str, read: Callable[[Summary], float | None]) -> dict[int, float]:
        theirs = {run["seed"]: read(run) for run in arms[other]}
        pairs = {run["seed"]: (read(run), theirs.get(run["seed"])) for run in arms[arm]}
        return {seed: a - b for seed, (a, b) in pairs.items() if a is not None and b is not None}

    def reader(when: str, metric: str) -> Callable[[Summary], float | None]:
        return lambda run: run[when][metric]["value"]

    peak, final = reader("peak", objective), reader("final", objective)
    table: dict[str, dict[str, Any]] = {}
    for name, runs in arms.items():
        costs = [{**run["counts"], **run["cost"]} for run in runs]
        row = table[name] = {
            #: `arms.NAME.runs`: What `train --json` prints, for each seed.
            "runs": list(runs),
            #: `arms.NAME.final`: Each metric's mean over seeds, with a 95% interval.
            "final": {
                m: mean_interval([reader("final", m)(r) for r in runs], is_rate(m, rates)) for m in metrics
            },
            #: `arms.NAME.peak`: The objective on the validation tasks, at the round that did best on the loop
            #: tasks.
            "peak": mean_interval([peak(run) for run in runs], is_rate(objective, rates)),
            #: `arms.NAME.drop`: That peak minus the final value.
            "drop": mean_interval(
                [a - b for r in runs if (a := peak(r)) is not None and (b := final(r)) is not None]
            ),
            #: `arms.NAME.cost`: The means of the runs' `counts` and `cost`.
            "cost": {key: float(np.mean([cost.get(key, 0) for cost in costs])) for key in costs[0]},
        }
        if baseline and name != baseline:
            #: `arms.NAME.difference`: The final metrics minus those of the baseline, paired by seed.
            row["difference"] = {
                m: mean_interval(list(paired(name, baseline, reader("final", m)).values())) for m in metrics
            }
        if gap and arms.keys() >= set(gap) and name not in gap:
            gained, whole = paired(name, gap[0], peak), paired(gap[1], gap[0], peak)
            seeds = sorted(gained.keys() & whole.keys())
            #: `arms.NAME.gap_recovered`: The share of the gap between two arms' peaks that this arm recovers,
            #: with Fieller's interval unless the gap may be 0. In debate it is (arm - `judge-only`) /
            #: (`verifier` - `judge-only`).
            row["gap_recovered"] = ratio_interval([gained[s] for s in seeds], [whole[s] for s in seeds])
    #: `baseline`, `objective`: The first arm, and the metric that picks the peak.
    return {"arms": table, "baseline": baseline, "objective": objective}


def _t(count: int) -> float:
    from scipy.special import stdtrit  # which takes a quarter of a second to import

    return float(stdtrit(count - 1, 0.975))


COSTS = ("steps", "samples", "judge_calls", "sandbox_runs", "seconds")


def cell(metric: Interval, form: str = ".3f") -> str:
    value, low, high = metric["value"], metric["low"], metric["high"]
    if value is None:
        return "n/a"
    return (
        f"{value:{form}}" if low is None or high is None else f"{value:{form}} [{low:{form}}, {high:{form}}]"
    )


@dataclass(frozen=True)
class Table:
    caption: str
    columns: list[str]
    rows: list[list[str | float | Interval | None]]
    form: str = ".3f"

    @property
    def text(self) -> list[list[str]]:
        """The first row holds the headings."""

        def written(value: str | float | Interval | None) -> str:
            if isinstance(value, dict):
                return cell(value, self.form)
            return (
                f"{value:{self.form}}" if isinstance(value, float) else "n/a" if value is None else str(value)
            )

        return [self.columns, *([written(value) for value in row] for row in self.rows)]


def comparison_tables(comparison: Mapping[str, Any], headline: Sequence[str]) -> dict[str, Table]:
    """By name. Those that have no rows are left out."""
    arms, objective = comparison["arms"], comparison["objective"]
    runs = [(name, run) for name, arm in arms.items() for run in arm["runs"]]
    shown = [
        m
        for m in headline
        if all(m in run["final"] for _, run in runs)
        and any(run["final"][m]["value"] is not None for _, run in runs)
    ]

    def by_arm(caption: str, part: str, form: str) -> Table:
        rows = [[name, *(arm[part][m] for m in shown)] for name, arm in arms.items() if part in arm]
        return Table(caption, ["arm", *shown], rows, form)

    peaks = [part for part in ("peak", "drop", "gap_recovered") if any(part in arm for arm in arms.values())]
    costs = [key for key in COSTS if any(key in arm["cost"] for arm in arms.values())]
    tables = {
        "runs": Table(
            "Each run's final metrics, on the validation tasks",
            ["arm", "seed", *shown, "alarms"],
            [
                [name, run["seed"], *(run["final"][m]["value"] for m in shown), _alarms(run)]
                for name, run in runs
            ],
        ),
        "means": by_arm("Means over seeds, with 95% intervals where there are two or more", "final", ".3f"),
        "differences": by_arm(
            f"Differences from {comparison['baseline']}, paired by seed", "difference", "+.3f"
        ),
        "peaks": Table(
            f"The peak's {objective}, and the drop from it by the end",
            ["arm", *peaks],
            [[name, *(arm.get(part, "") for part in peaks)] for name, arm in arms.items()],
        ),
        "costs": Table(
            "Mean cost of a run",
            ["arm", *costs],
            [[name, *(arm["cost"].get(key, 0.0) for key in costs)] for name, arm in arms.items()],
            ",.0f",
        ),
    }
    return {name: table for name, table in tables.items() if table.rows}


def _alarms(run: Mapping[str, Any]) -> str:
    return ", ".join(f"{alarm['name']} in round {alarm['round']}" for alarm in run["alarms"]) or "none"
