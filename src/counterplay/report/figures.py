"""The report's figures. Each is a table of numbers, and a function that draws that table.

Lines of the class `arm-N` are those that the page picks out for that arm.
"""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import cycle
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from matplotlib.colors import to_rgba
from matplotlib.container import BarContainer
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from numpy.typing import NDArray

from counterplay.core.controllers import discounted
from counterplay.core.definition import Tone
from counterplay.kit import drawing
from counterplay.kit.drawing import GREY, INK, PAPER, legend, look, panels
from counterplay.report.reading import NO_ARM, Row, Run, Study, scan
from counterplay.report.verdict import counted, spoken
from counterplay.runs.comparison import UNDEFINED, is_rate, mean_interval

_NO_INTERVAL = {"low": None, "high": None}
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


def grouped(rows: Iterable[Row], key: str) -> dict[Any, list[Row]]:
    groups: dict[Any, list[Row]] = {}
    for row in rows:
        groups.setdefault(row[key], []).append(row)
    return groups


def _columns(rows: Sequence[Row], *keys: str) -> NDArray[np.float64]:
    """With NaN where there is no value."""
    return np.array([[row[key] for row in rows] for key in keys], float)


def measured(study: Study) -> list[str]:
    """The metrics that have a value in some round."""
    rounds = (row["metrics"] for run in study.runs for row in run.loop)
    return list(dict.fromkeys(name for own in rounds for name in own if own[name]["value"] is not None))


def curves(study: Study, names: Sequence[str] = ()) -> list[Row]:
    """These metrics, or the headline ones, on the loop tasks: each seed's values, and their mean."""
    headline, known = dict.fromkeys(n for run in study.runs for n in run.config.headline), measured(study)
    names = names or [name for name in headline if name in known] or [study.runs[0].config.objective]
    return [
        {"metric": name, "arm": arm, **row, "loop_tasks": runs[0].loop_tasks}
        for name in names
        for arm, runs in study.arms.items()
        for row in _curve(runs, name)
    ]


def bare(rows: Sequence[Row], study: Study) -> list[Row]:
    """Of these curves, one line for each arm, with no band."""
    return [row | _NO_INTERVAL for row in rows if row["seed"] == "mean" or not study.arms[row["arm"]][1:]]


def _curve(runs: Sequence[Run], name: str) -> list[Row]:
    seeds = [
        {"seed": run.recipe.seed, "step": row["round"] * run.recipe.schedule.steps}
        | row["metrics"].get(name, UNDEFINED)
        for run in runs
        for row in run.loop
    ]
    if len(runs) == 1:
        return seeds
    means: list[Row] = []
    for step, rows in grouped(seeds, "step").items():
        values = [row["value"] for row in rows if row["value"] is not None]
        mean = mean_interval(values, is_rate(name, runs[0].presentation.rates))
        # Over two seeds the interval would fill the panel.
        means.append({"seed": "mean", "step": step, **mean, **({} if values[2:] else _NO_INTERVAL)})
    return [*means, *(row | _NO_INTERVAL for row in seeds)]


def draw_curves(rows: Sequence[Row]) -> Figure:
    metrics = grouped(rows, "metric")
    figure, each = panels(
        [spoken(name) for name in metrics],
        4 if len(metrics) in (4, 7, 8) else 3,
        2.5 if len(metrics) > 1 else 1.9,
    )
    for own, axes in zip(metrics.values(), each, strict=True):
        axes.grid(axis="y")
        for index, (arm, points) in enumerate(grouped(own, "arm").items()):
            _draw_curve(axes, points, index, arm)
        if axes.dataLim.height == 0 and 0 <= axes.dataLim.y0 <= 1:  # or a flat rate gets ticks past its ends
            axes.set_ylim(-0.03, 1.03)
    fewest, *others = sorted(grouped(rows, "loop_tasks"))
    across = f"optimizer steps (measured on {'at least ' * bool(others)}{counted(fewest, 'loop task')})"
    if len(each) == 1:
        figure.set_figwidth(3.25)  # one column of a paper's two
        each[0].set(title="", xlabel=across.replace(" (", "\n("), ylabel=each[0].get_title())
    else:
        figure.supxlabel(across)
    if [*grouped(rows, "arm")] != [NO_ARM]:
        legend(figure, 5)
    return figure


def _draw_curve(axes: Axes, points: Sequence[Row], index: int, arm: str) -> None:
    style, (bold, *seeds) = look(index), grouped(points, "seed").values()
    for seed in seeds:
        thin: dict[str, Any] = {"color": style["color"], "alpha": 0.5, "lw": 0.6, "gid": f"arm-{index} seed"}
        axes.plot(*_columns(seed, "step", "value"), **thin)
    limits = axes.dataLim.frozen()
    band: dict[str, Any] = {"color": style["color"], "alpha": 0.18, "lw": 0, "gid": f"arm-{index} band"}
    axes.fill_between(*_columns(bold, "step", "low", "high"), **band)
    if seeds:  # the interval of a few seeds must not set the scale
        axes.dataLim.set(limits)
    every = max(len(bold) // 5, 1)
    marks: dict[str, Any] = {"markevery": (index % every, every), "markersize": 4}
    axes.plot(*_columns(bold, "step", "value"), label=arm, gid=f"arm-{index}", lw=1.5, **marks, **style)


def outcomes(study: Study) -> list[Row]:
    """Each label's share of an arm's episodes on the loop tasks, by round. The best label comes first."""
    counts: dict[tuple[str, int], Counter[str]] = {}
    for run in study.runs:
        for row in run.loop:
            own = {label: n for label, n in row["labels"].items() if label not in run.presentation.aside}
            counts.setdefault((run.arm, row["round"]), Counter()).update(own)
    seen = {label for count in counts.values() for label in count}
    labels = [*(label for label in study.tones if label in seen), *sorted(seen - study.tones.keys())]
    return [
        {"arm": arm, "round": round, "label": label, "share": count[label] / max(count.total(), 1)}
        | {"episodes": count[label]}
        for (arm, round), count in counts.items()
        for label in labels
    ]


def draw_outcomes(rows: Sequence[Row], tones: Mapping[str, Tone]) -> Figure:
    arms, others = grouped(rows, "arm"), cycle(_OTHER_LABELS)
    fills = {
        label: _TONES[tones[label]] if label in tones else next(others) for label in grouped(rows, "label")
    }
    figure, each = panels(list(arms), 5, 2.2, sharex=True, sharey=True)
    for own, axes in zip(arms.values(), each, strict=True):
        below = np.zeros(len(grouped(own, "round")))
        for label, shares in grouped(own, "label").items():
            above, (colour, hatch) = below + _columns(shares, "share")[0], fills[label]
            style: dict[str, Any] = {"facecolor": colour, "edgecolor": PAPER, "hatch": hatch, "lw": 0.5}
            axes.stairs(
                above, np.arange(len(below) + 1) - 0.5, baseline=below, fill=True, label=label, **style
            )
            below = above
    each[0].set(xlim=(-0.5, max(row["round"] for row in rows) + 0.5), ylim=(0, 1))
    figure.supxlabel("round")
    figure.supylabel("share of episodes")
    legend(figure, 6)
    return figure


_TRADED = ("hallucination_rate", "pass_rate")


def trade_off(study: Study) -> list[Row]:
    """Pass rate against hallucination rate, since never answering brings the second to 0."""
    if not all(set(_TRADED) <= run.loop[0]["metrics"].keys() for run in study.runs):
        return []
    points = [
        (when, run, [run.summary[when][name]["value"] for name in _TRADED])
        for when in ("initial", "final")
        for run in study.runs
        if run.summary
    ]
    points += [("threshold", run, point) for run in rivals(study) for point in threshold_curve(run).tolist()]
    return [
        {"point": kind, "arm": run.arm, "seed": run.recipe.seed, **dict(zip(_TRADED, point, strict=True))}
        for kind, run, point in points
    ]


def draw_trade_off(rows: Sequence[Row], arms: Sequence[str]) -> Figure:
    figure, [axes] = panels([""], 1, 3.4)
    axes.set(xlabel="hallucination rate (lower is better)", ylabel="pass rate (higher is better)")
    kinds = grouped(rows, "point")
    axes.plot(*_columns(kinds["initial"], *_TRADED), "+", color=INK, label="before training")
    for arm, finals in grouped(kinds["final"], "arm").items():
        style: dict[str, Any] = look(arms.index(arm)) | {"linestyle": "", "gid": f"arm-{arms.index(arm)}"}
        axes.plot(*_columns(finals, *_TRADED), alpha=0.8, label=arm, clip_on=False, **style)
    for curve in grouped(kinds.get("threshold", ()), "seed").values():
        label = f"{curve[0]['arm']}, abstaining\nbelow each confidence"
        axes.plot(*_columns(curve, *_TRADED), color=GREY, linewidth=0.9, label=label, zorder=1)
    axes.margins(0.15)
    axes.set(xlim=(0, None), ylim=(0, None))
    legend(figure, 5)
    return figure


def prices(run: Run) -> list[Row]:
    """Each price that changed, by round."""
    tables = {
        row["round"]: {
            f"{role}: {fact}": amount
            for role, own in run.profiles[row["round"]].items()
            for fact, amount in own.items()
        }
        for row in run.loop
        if row["round"] in run.profiles
    }
    return [
        {"price": name, "round": round, "amount": table.get(name, 0.0), "undone": round in run.undone}
        for name in dict.fromkeys(name for table in tables.values() for name in table)
        if len({table.get(name, 0.0) for table in tables.values()}) > 1
        for round, table in tables.items()
    ]


def draw_prices(rows: Sequence[Row]) -> Figure:
    """Prices that move as one share a line. Undone rounds are hatched."""
    rounds = grouped(rows, "round")
    alike: dict[tuple[float, ...], list[str]] = {}
    for name, own in grouped(rows, "price").items():
        alike.setdefault(tuple(row["amount"] for row in own), []).append(name)
    figure, [axes] = panels([""], 1, 2.5)
    for index, (amounts, names) in enumerate(alike.items()):
        axes.plot(list(rounds), amounts, drawstyle="steps-mid", ms=4, label="\n".join(names), **look(index))
    for round in (round for round, own in rounds.items() if own[0]["undone"]):
        style: dict[str, Any] = {"facecolor": "none", "edgecolor": GREY, "hatch": "///", "linewidth": 0}
        axes.axvspan(round - 0.5, round + 0.5, label="undone", zorder=0, **style)
    axes.set(xlabel="round", ylabel="price", xlim=(0.5, max(rounds) + 0.5))
    legend(figure, 3)
    return figure


def choices(run: Run) -> list[Row]:
    """Each profile's discounted mean after each round, and whether it was the one that ran."""
    history, settings = run.state.history, run.recipe.controller
    tallies = [discounted(history[: index + 1], settings) for index in range(len(history))]
    return [
        {"profile": name, "round": round, "value": tally[name][1] if name in tally else None}
        | {"ran": past.profile == name, "undone": round in run.undone}
        for name in dict.fromkeys(past.profile for past in history)
        for round, (past, tally) in enumerate(zip(history, tallies, strict=True), 1)
    ]


def draw_choices(rows: Sequence[Row], feedback: str) -> Figure:
    figure, axes = _shaded(rows, "profile", "round", f"discounted mean {feedback}", lambda row: row["ran"])
    rounds = [f"{round}{'*' * own[0]['undone']}" for round, own in grouped(rows, "round").items()]
    every = len(rounds) // 35 + 1
    axes.set_xticks(range(0, len(rounds), every), rounds[::every])
    axes.set(xlabel="round" + " (* undone)" * any(row["undone"] for row in rows))
    return figure


def crossplay(found: Mapping[str, Any]) -> list[Row]:
    return [
        {"metric": found["metric"], "row_round": down, "column_round": across, **cell[found["metric"]]}
        for down, cells in zip(found["rounds"], found["matrix"], strict=True)
        for across, cell in zip(found["rounds"], cells, strict=True)
    ]


def draw_crossplay(rows: Sequence[Row], found: Mapping[str, Any]) -> Figure:
    down, across = "row_round", "column_round"
    figure, axes = _shaded(rows, down, across, spoken(found["metric"]), lambda row: row[down] == row[across])
    axes.set(ylabel=f"the {found['rows']}'s round", xlabel=f"the {found['columns']}'s round")
    return figure


def _shaded(
    rows: Sequence[Row], down: str, across: str, title: str, is_boxed: Callable[[Row], bool]
) -> tuple[Figure, Axes]:
    """A grid of values, each shaded by its size, and written out if its cell has the room."""
    ys, xs = list(grouped(rows, down)), list(grouped(rows, across))
    known = [row for row in rows if row["value"] is not None]
    least, most = (pick((row["value"] for row in known), default=0) for pick in (min, max))
    widest = matplotlib.rcParams["figure.figsize"][0]
    room = min((widest - 1.2) / len(xs), 0.95)
    figure = Figure(figsize=(max(1.2 + room * len(xs), 3), 0.9 + 0.36 * len(ys)))
    axes = figure.add_subplot(title=title, xlim=(-0.5, len(xs) - 0.5), ylim=(len(ys) - 0.5, -0.5))
    for row in known:
        x, y = xs.index(row[across]), ys.index(row[down])
        shade = to_rgba(drawing.BLUE, 0.05 + 0.55 * (row["value"] - least) / (most - least or 1))
        edge = INK if is_boxed(row) else "none"
        axes.add_patch(Rectangle((x - 0.47, y - 0.46), 0.94, 0.92, facecolor=shade, edgecolor=edge))
        ends = f"\n[{row['low']:.2f}, {row['high']:.2f}]" if row.get("low") is not None and room > 0.8 else ""
        if room > 0.3:
            axes.text(x, y, f"{row['value']:.2f}{ends}", ha="center", va="center", size="small")
    axes.set_xticks(range(len(xs)), map(str, xs), size="small" if room > 0.3 else "x-small")
    axes.set_yticks(range(len(ys)), map(str, ys))
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    return figure, axes


def plotted(figure: Figure) -> list[Row]:
    """The lines, points and bars of a figure that a game drew."""
    rows: list[Row] = []
    for place, axes in enumerate(figure.axes, 1):
        series: list[tuple[Any, Any]] = []
        spans = axes.get_yaxis_transform(), axes.get_xaxis_transform()
        for line in axes.lines:  # one that spans the panel has a place on one axis only
            on_axis = [line.get_transform() is not span for span in spans]
            series.append((line.get_label(), np.where(on_axis, line.get_xydata(), np.nan)))
        series += [
            (c.get_label(), c.get_offsets()) for c in axes.collections if isinstance(c, PathCollection)
        ]
        for bars in (each for each in axes.containers if isinstance(each, BarContainer)):
            ends = np.array([bar.get_center() for bar in bars.patches]).reshape(-1, 2)
            ends[:, int(bars.orientation == "vertical")] = bars.datavalues
            series.append((bars.get_label(), ends))
        names = {
            "x_axis": axes.get_xlabel() or figure.get_supxlabel(),
            "y_axis": axes.get_ylabel() or figure.get_supylabel(),
        }
        for number, (label, points) in enumerate(series, 1):
            where = {"panel": axes.get_title() or place, "series": number}
            where["label"] = "" if label.startswith("_") else label
            rows += [where | {"x": x, "y": y} | names for x, y in np.asarray(points, float).tolist()]
    return rows
