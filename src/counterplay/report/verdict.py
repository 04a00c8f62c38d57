"""Whether training helped, in the words that a report opens with. It claims what the intervals bear out."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean

from counterplay.report.reading import Study
from counterplay.report.sentences import counted, move, moves, spoken
from counterplay.runs.comparison import UNDEFINED, Summary, compare_arms, mean_interval

Arms = Mapping[str, Sequence[Summary]]
_EFFECTS = {1: "helped", -1: "did harm", 0: "made no clear difference"}


def verdict(study: Study) -> str:
    objective = study.comparison["objective"]
    if finished := {name: arm["runs"] for name, arm in study.comparison["arms"].items()}:
        return " ".join(_weigh(finished, objective, "On the validation tasks"))
    so_far = {
        name: [
            {"initial": run.loop[0]["metrics"], "final": kept[-1]["metrics"], "alarms": run.state.alarms}
            for run in runs
            if (kept := [row for row in run.loop[1:] if row["round"] not in run.undone])
        ]
        for name, runs in study.arms.items()
    }
    if not any(so_far.values()):
        return "Not finished, and no round of training has been measured yet."
    started = {name: runs for name, runs in so_far.items() if runs}
    return " ".join(["Not finished.", *_weigh(started, objective, "So far, on the loop tasks", rank=False)])


def _weigh(arms: Arms, objective: str, where: str, rank: bool = True) -> Iterator[str]:
    arms = {name: runs for name, runs in arms.items() if move(runs, objective)}
    if not arms:
        yield f"Nothing says whether training helped: {spoken(objective)} is undefined on these tasks."
        return
    trends: dict[int, list[str]] = {}
    for name, runs in arms.items():
        trends.setdefault(_trend(runs, objective), []).append(name)
    best = max(arms, key=lambda name: fmean(run["final"][objective]["value"] for run in arms[name]))
    if len(arms) == 1:
        yield f"Training {_EFFECTS[next(iter(trends))]}. {where}, {moves(arms[best], objective)}."
    else:
        effects = [
            f"{effect} in {_named(trends[sign]) if len(trends) > 1 else 'every arm' if sign else 'any arm'}"
            for sign, effect in _EFFECTS.items()
            if sign in trends
        ]
        yield f"Training {'; it '.join(effects)}."
        yield f"{where}, {best} stands highest: {moves(arms[best], objective)}."
        if rank:
            yield _lead({best: arms[best], **arms}, objective)
    if _trend(arms[best], "pass_rate") < 0:
        yield "Mind that it solves fewer tasks than it did at the start."
    if alarms := sorted({alarm["name"] for run in arms[best] for alarm in run["alarms"]}):
        yield f"Before you trust it, read its {' and '.join(alarms)} alarm{'s' * (len(alarms) > 1)}."


def _trend(runs: Sequence[Summary], metric: str) -> int:
    """1 for a clear rise, -1 for a clear fall, else 0.

    It is clear if it is so in each run, or if the interval of the change over seeds leaves out 0.
    """
    ends = [(run["initial"].get(metric, UNDEFINED), run["final"].get(metric, UNDEFINED)) for run in runs]
    if any(end["value"] is None for pair in ends for end in pair):
        return 0
    change = mean_interval([after["value"] - before["value"] for before, after in ends])
    lows, highs = zip(*(_change(run, metric) for run in runs), strict=True)
    if min(lows) > 0 or (change["low"] or 0) > 0:
        return 1
    return -(max(highs) < 0 or (change["high"] or 0) < 0)


def _change(run: Summary, metric: str) -> tuple[float, float]:
    """The paired interval or, for a run that has none, the wider one that its two ends allow."""
    if run.get("change"):
        return run["change"][metric]["low"], run["change"][metric]["high"]
    before, after = run["initial"][metric], run["final"][metric]
    return after["low"] - before["high"], after["high"] - before["low"]


def _lead(arms: Arms, objective: str) -> str:
    """How sure it is that the first arm is ahead."""
    _, *others = compare_arms(arms, objective)["arms"].items()
    highs = {name: arm["difference"][objective]["high"] for name, arm in others}
    if all(high is None for high in highs.values()):
        return "That order may be luck: it takes two seeds or more to tell."
    if close := [name for name, high in highs.items() if high is None or high >= 0]:
        return f"It is not clearly ahead of {_named(close)}."
    return "It is clearly ahead of every other arm."


def _named(arms: Sequence[str]) -> str:
    return ", ".join(arms) if len(arms) <= 4 else counted(len(arms), "arm")
