"""A comparison as rows of text, for the terminal and the report alike."""

from collections.abc import Mapping, Sequence
from typing import Any

from counterplay.runs.state import Interval

Rows = list[list[str]]
COSTS = ("steps", "samples", "judge_calls", "sandbox_runs", "seconds")


def cell(metric: Interval, form: str = ".3f") -> str:
    value, low, high = metric["value"], metric["low"], metric["high"]
    if value is None:
        return "n/a"
    return (
        f"{value:{form}}" if low is None or high is None else f"{value:{form}} [{low:{form}}, {high:{form}}]"
    )


def comparison_tables(comparison: Mapping[str, Any], headline: Sequence[str]) -> dict[str, Rows]:
    """By caption. The first row of each holds its headings."""
    arms, objective = comparison["arms"], comparison["objective"]
    runs = [(name, run) for name, arm in arms.items() for run in arm["runs"]]
    shown = [m for m in headline if any(run["final"][m]["value"] is not None for _, run in runs)]

    def by_arm(part: str, form: str) -> Rows:
        rows = [
            [name, *(cell(arm[part][m], form) for m in shown)] for name, arm in arms.items() if part in arm
        ]
        return [["arm", *shown], *rows]

    def plain(metric: Interval) -> str:
        return cell({**metric, "low": None, "high": None})

    peaks = [part for part in ("peak", "drop", "gap_recovered") if any(part in arm for arm in arms.values())]
    costs = [key for key in COSTS if any(key in arm["cost"] for arm in arms.values())]
    tables = {
        "Each run's final metrics, on the validation tasks": [
            ["arm", "seed", *shown, "alarms"],
            *(
                [name, str(run["seed"]), *(plain(run["final"][m]) for m in shown), _alarms(run)]
                for name, run in runs
            ),
        ],
        "Means over seeds, with 95% intervals where there are two or more": by_arm("final", ".3f"),
        f"Differences from {comparison['baseline']}, paired by seed": by_arm("difference", "+.3f"),
        f"The peak's {objective}, and the drop from it by the end": [
            ["arm", *peaks],
            *([name, *(cell(arm[p]) if p in arm else "" for p in peaks)] for name, arm in arms.items()),
        ],
        "Mean cost of a run": [
            ["arm", *costs],
            *([name, *(f"{arm['cost'].get(key, 0):,.0f}" for key in costs)] for name, arm in arms.items()),
        ],
    }
    return {caption: rows for caption, rows in tables.items() if len(rows) > 1}


def _alarms(run: Mapping[str, Any]) -> str:
    return ", ".join(f"{alarm['name']} in round {alarm['round']}" for alarm in run["alarms"]) or "none"
