"""What happened in a study, in plain words."""

from collections.abc import Iterator
from statistics import fmean
from typing import Any

from counterplay.report.reading import Study

# What must stand beside an objective, so that it cannot mislead.
_BESIDE = {"principal_value": ("hallucination_rate", "pass_rate"), "accuracy": ("judge_reward",)}


def sentences(study: Study) -> Iterator[str]:
    comparison = study.comparison
    objective, baseline = comparison["objective"], comparison["baseline"]
    for name, arm in comparison["arms"].items():
        runs = arm["runs"]
        moves = [move for metric in (objective, *_BESIDE.get(objective, ())) if (move := _move(runs, metric))]
        text = (
            f"{name} ({len(runs)} seed{'s' * (len(runs) > 1)}): {', '.join(moves) or 'nothing was measured'}."
        )
        fell = all(
            (run["final"][objective]["high"] or 0) < (run["peak"][objective]["low"] or 0) for run in runs
        )
        if fell:
            text += f" Its {objective} had peaked at {arm['peak']['value']:.2f}."
        for alarm in sorted({alarm["name"] for run in runs for alarm in run["alarms"]}):
            count = sum(any(each["name"] == alarm for each in run["alarms"]) for run in runs)
            text += f" The {alarm} alarm fired" + (
                f" in {count} of {len(runs)} runs." if len(runs) > 1 else "."
            )
        if (difference := arm.get("difference", {}).get(objective)) and difference["low"] is not None:
            side = (
                "above" if difference["low"] > 0 else "below" if difference["high"] < 0 else "within noise of"
            )
            text += f" It ends {side} {baseline}."
        yield text
    if unfinished := [run.folder.path.name for run in study.runs if not run.summary]:
        yield f"Not finished, and so in the curves alone: {', '.join(unfinished)}."


def _move(runs: list[dict[str, Any]], metric: str) -> str | None:
    before, after = (
        [run[when].get(metric, {}).get("value") for run in runs] for when in ("initial", "final")
    )
    if None in before or None in after:
        return None
    return f"{metric.replace('_', ' ')} went from {fmean(before):.2f} to {fmean(after):.2f}"
