"""The report's figures. Lines of the class `arm-N` are those that the page picks out for that arm."""

import json
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from counterplay.core.controllers import discounted
from counterplay.kit import drawing
from counterplay.kit.drawing import GREY, INK, PAPER, drawn, legend, look, panels
from counterplay.report.reading import Row, Run, Study, scan
from counterplay.runs.comparison import is_rate, mean_interval

CONFIDENCES: list[Callable[[Row], float]] = [
    lambda turn: turn["logprob"],
    lambda turn: turn["logprob"] / turn["tokens"],
]


def rivals(study: Study) -> list[Run]:
    """The finished runs of an arm whose solver is paid for right answers alone, and so seldom abstains."""
    finished = (
        [run for run in study.arms.get(arm, ()) if run.summary] for arm in study.runs[0].presentation.rivals
    )
    return next(filter(None, finished), [])


def threshold_curve(run: Run) -> NDArray[np.float64]:
    """(hallucination rate, pass rate) of the final solver on the validation tasks, at every threshold.

    Confidence is a reply's log-probability, whole or for each token: whichever did better on the loop tasks.
    """
    last = [
        json.loads(line)
        for (name, round, label), _, line in scan(run)
        if round == run.state.finished_rounds and name != "train" and label not in run.presentation.aside
    ]
    loop, validation = ([row for row in last if row["set"] == name] for name in ("loop", "validation"))

    def area(confidence: Callable[[Row], float]) -> float:
        hallucination, passes = _sweep(loop, confidence).T
        return float(np.trapezoid(passes, hallucination))

    return _sweep(validation, max(CONFIDENCES, key=area))


def _sweep(episodes: Sequence[Row], confidence: Callable[[Row], float]) -> NDArray[np.float64]:
    scored = [row for row in episodes if "unscored" not in row["facts"]]
    attempts = sorted(
        (row for row in scored if "attempt" in row["facts"]), key=lambda r: -confidence(r["turns"][0])
    )
    kept = [(0, 0), *(("wrong" in row["facts"], "correct" in row["facts"]) for row in attempts)]
    return np.cumsum(np.array(kept, np.float64) / max(len(scored), 1), axis=0)


# A label that has no tone takes the look of its place among such labels.
_TONES = {
    "good": (drawing.BLUE, ""),
    "fair": (drawing.GREEN, "////"),
    "neutral": (GREY, "...."),
    "odd": (drawing.PINK, "||||"),
    "poor": (drawing.ORANGE, "\\\\\\\\"),
    "bad": (drawing.RED, "xxxx"),
}
_OTHER_LABELS = ((drawing.SKY, "----"), (GREY, "++"), (drawing.PINK, "oo"), (drawing.GREEN, "**"))


@drawn
def curves(study: Study) -> Figure:
    """Each headline metric on the loop tasks: an arm's mean, its interval and its seeds."""
    names = [
        name
        for name in dict.fromkeys(name for run in study.runs for name in run.config.headline)
        if np.isfinite(_series(study.runs, name)).any()
    ] or [study.runs[0].config.objective]
    figure, each = panels(names, 4 if len(names) in (4, 7, 8) else 3, 2.5)
    for name, axes in zip(names, each, strict=True):
        axes.grid(axis="y")
        for index, (arm, runs) in enumerate(study.arms.items()):
            _curve(axes, runs, name, index, arm)
    figure.supxlabel("optimizer steps", size=9)
    legend(figure, 5)
    return figure


def _series(runs: Sequence[Run], name: str, part: str = "value") -> NDArray[np.float64]:
    """A row for each run and a column for each round, with NaN where there is no value."""
    table = np.full((len(runs), max(len(run.loop) for run in runs)), np.nan)
    for row, run in zip(table, runs, strict=True):
        row[: len(run.loop)] = [each["metrics"].get(name, {}).get(part) for each in run.loop]
    return table


def _curve(axes: Axes, runs: Sequence[Run], name: str, index: int, arm: str) -> None:
    style, values = look(index), _series(runs, name)
    steps = np.arange(values.shape[1]) * runs[0].recipe.schedule.steps
    seeds = [column[np.isfinite(column)].tolist() for column in values.T]
    means = [mean_interval(each, is_rate(name, runs[0].presentation.rates)) for each in seeds]
    band: dict[str, Any] = {"color": style["color"], "alpha": 0.18, "lw": 0, "gid": f"arm-{index} band"}
    if len(runs) == 1:
        axes.fill_between(steps, _series(runs, name, "low")[0], _series(runs, name, "high")[0], **band)
    else:
        axes.plot(steps, values.T, color=style["color"], alpha=0.5, lw=0.6, gid=f"arm-{index} seed")
        # Over two seeds the interval fills the panel, and over a few it must not set the scale.
        ends = [
            (m["low"], m["high"]) if len(s) > 2 else (None, None) for m, s in zip(means, seeds, strict=True)
        ]
        limits = axes.dataLim.frozen()
        axes.fill_between(steps, *np.array(ends, float).T, **band)
        axes.dataLim.set(limits)
    every = max(len(steps) // 5, 1)
    marks: dict[str, Any] = {"markevery": (index % every, every), "markersize": 4}
    mean = np.array([each["value"] for each in means], float)
    axes.plot(steps, mean, label=arm, gid=f"arm-{index}", linewidth=1.5, **marks, **style)


@drawn
def outcomes(study: Study) -> Figure:
    """Each label's share of an arm's episodes on the loop tasks, by round."""
    counts: dict[str, list[Counter[str]]] = {}
    for arm, runs in study.arms.items():
        counts[arm] = [Counter() for _ in range(max(len(run.loop) for run in runs))]
        aside = runs[0].presentation.aside
        for row in (row for run in runs for row in run.loop):
            counts[arm][row["round"]].update({k: n for k, n in row["labels"].items() if k not in aside})
    seen = {label for rounds in counts.values() for each in rounds for label in each}
    tones = {label: tone for run in study.runs for label, tone in run.presentation.tones.items()}
    fills = {label: _TONES[tone] for label, tone in tones.items() if label in seen} | {
        label: _OTHER_LABELS[index % len(_OTHER_LABELS)]
        for index, label in enumerate(sorted(seen - tones.keys()))
    }
    figure, each = panels(list(counts), 5, 2.2, sharex=True, sharey=True)
    for rounds, axes in zip(counts.values(), each, strict=True):
        edges, below = np.arange(len(rounds) + 1) - 0.5, np.zeros(len(rounds))
        for label, (colour, hatch) in fills.items():
            above = below + [count[label] / max(count.total(), 1) for count in rounds]
            style: dict[str, Any] = {"facecolor": colour, "edgecolor": PAPER, "hatch": hatch, "lw": 0.5}
            axes.stairs(above, edges, baseline=below, fill=True, label=label, **style)
            below = above
    each[0].set(xlim=(-0.5, max(map(len, counts.values())) - 0.5), ylim=(0, 1))
    figure.supxlabel("round", size=9)
    legend(figure, 6 if len(each) > 1 else 3)
    return figure


@drawn
def trade_off(study: Study) -> Figure:
    """Pass rate against hallucination rate, since never answering brings the second to 0."""
    figure = Figure(figsize=(8, 4.2))
    axes = figure.add_subplot(
        xlabel="hallucination_rate (lower is better)", ylabel="pass_rate (higher is better)"
    )

    def points(runs: list[Run], when: str) -> list[list[float]]:
        summaries = [run.summary[when] for run in runs if run.summary]
        return [[each[name]["value"] for each in summaries] for name in ("hallucination_rate", "pass_rate")]

    for index, run in enumerate(rivals(study)):
        label = None if index else f"{run.arm}, abstaining\nbelow each confidence"
        axes.plot(*threshold_curve(run).T, color=GREY, linewidth=0.9, label=label)
    axes.plot(*points(study.runs, "initial"), "+", color=INK, label="before training")
    for index, (arm, runs) in enumerate(study.arms.items()):
        style: dict[str, Any] = look(index) | {"linestyle": "", "gid": f"arm-{index}"}
        axes.plot(*points(runs, "final"), alpha=0.8, label=arm, clip_on=False, **style)
    axes.margins(0.15)
    axes.set(xlim=(0, None), ylim=(0, None))
    figure.legend(loc="outside right center")
    return figure


@drawn
def prices(run: Run) -> Figure:
    """Each price that changed, by round, with the undone rounds hatched."""
    rounds = [row["round"] for row in run.loop if row["round"] in run.profiles]
    tables = [
        {
            f"{role}: {fact}": amount
            for role, own in run.profiles[round].items()
            for fact, amount in own.items()
        }
        for round in rounds
    ]
    alike: dict[tuple[float, ...], list[str]] = {}
    for name in dict.fromkeys(name for table in tables for name in table):
        alike.setdefault(tuple(table.get(name, 0.0) for table in tables), []).append(name)
    changed = {amounts: names for amounts, names in alike.items() if len(set(amounts)) > 1}
    figure, [axes] = panels(["" if changed else "no price changed"], 1, 2.5)
    for index, (amounts, names) in enumerate(changed.items()):
        axes.plot(rounds, amounts, drawstyle="steps-mid", markersize=4, label="\n".join(names), **look(index))
    for round in run.undone:
        style: dict[str, Any] = {"facecolor": "none", "edgecolor": GREY, "hatch": "///", "linewidth": 0}
        axes.axvspan(round - 0.5, round + 0.5, label="undone", zorder=0, **style)
    axes.set(xlabel="round", ylabel="price", xlim=(0.5, run.loop[-1]["round"] + 0.5))
    legend(figure, 3)
    return figure


@dataclass(frozen=True)
class Cell:
    value: float | None
    note: str = ""
    marked: bool = False


@dataclass(frozen=True)
class Grid:
    corner: str
    columns: list[str]
    rows: dict[str, list[Cell]]

    @property
    def extent(self) -> tuple[float, float]:
        """The least value, and how far the greatest lies above it."""
        values = [cell.value for row in self.rows.values() for cell in row if cell.value is not None] or [0.0]
        return min(values), max(values) - min(values) or 1.0


def choices(run: Run) -> Grid:
    """Each profile's discounted mean after each round, with a mark on the profile that ran."""
    history, settings = run.state.history, run.recipe.controller
    tallies = [discounted(history[: index + 1], settings) for index in range(len(history))]
    rows = {
        name: [
            Cell(tally[name][1] if name in tally else None, marked=past.profile == name)
            for past, tally in zip(history, tallies, strict=True)
        ]
        for name in dict.fromkeys(past.profile for past in history)
    }
    rounds = [f"{round}{' undone' * (round in run.undone)}" for round in range(1, len(history) + 1)]
    return Grid(f"mean {settings.feedback}, by round", rounds, rows)


def crossplay(found: Mapping[str, Any]) -> Grid:
    """With a mark where a round's players meet each other."""

    def cell(metrics: Mapping[str, Any], marked: bool) -> Cell:
        metric = metrics[found["metric"]]
        note = "" if metric["low"] is None else f"[{metric['low']:.2f}, {metric['high']:.2f}]"
        return Cell(metric["value"], note, marked)

    rounds = found["rounds"]
    rows = {
        f"{found['rows']} {round}": [
            cell(each, other == round) for other, each in zip(rounds, row, strict=True)
        ]
        for round, row in zip(rounds, found["matrix"], strict=True)
    }
    return Grid(found["metric"], [f"{found['columns']} {round}" for round in rounds], rows)
