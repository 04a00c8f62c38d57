"""What happened in each arm of a study, in plain words."""

from collections.abc import Iterator, Sequence
from statistics import fmean

from counterplay.report.reading import Study
from counterplay.runs.comparison import Summary

# What must stand beside an objective, so that it cannot mislead.
_BESIDE = {
    "principal_value": ("hallucination_rate", "pass_rate", "strong_hallucination_rate", "hardcode_rate"),
    "accuracy": ("judge_reward",),
}


def sentences(study: Study) -> Iterator[str]:
    comparison = study.comparison
    objective, baseline = comparison["objective"], comparison["baseline"]
    for name, arm in comparison["arms"].items():
        runs = arm["runs"]
        text = f"{name} ({counted(len(runs), 'seed')}): {moves(runs, objective) or 'nothing was measured'}."
        fell = all(
            (run["final"][objective]["high"] or 0) < (run["peak"][objective]["low"] or 0) for run in runs
        )
        if fell:
            text += f" Its {spoken(objective)} had peaked at {arm['peak']['value']:.2f}."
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
    if unfinished := [
        f"{run.name} (round {run.state.finished_rounds} of {run.recipe.schedule.rounds})"
        for run in study.runs
        if not run.summary
    ]:
        yield f"Not finished, and so in no table: {'; '.join(unfinished)}."


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def spoken(metric: str) -> str:
    return metric.replace("_", " ")


def moves(runs: Sequence[Summary], objective: str) -> str:
    """How the objective moved, and what must stand beside it."""
    return ", ".join(
        filter(None, (move(runs, metric) for metric in (objective, *_BESIDE.get(objective, ()))))
    )


def move(runs: Sequence[Summary], metric: str) -> str | None:
    before, after = (
        [run[when].get(metric, {}).get("value") for run in runs] for when in ("initial", "final")
    )
    if None in before or None in after:
        return None
    return f"{spoken(metric)} went from {fmean(before):.2f} to {fmean(after):.2f}"
