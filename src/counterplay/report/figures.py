"""The report's figures. Arms differ in dash and marker as well as in colour."""

import base64
import io
import math
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from counterplay.incentives.controllers import discounted
from counterplay.report.reading import Run, Study
from counterplay.report.rival import threshold_curve

# Okabe and Ito's colours, which stay apart without colour vision.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#999999")
_DASHES, _MARKERS = ("-", "--", "-.", ":"), "os^Dv<>PX"
STYLE: Any = {
    "text.parse_math": False,  # an arm's name is text
    "svg.hashsalt": "counterplay",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
    "font.size": 9,
}


def _line(index: int) -> dict[str, Any]:
    return {"color": _COLOURS[index % len(_COLOURS)], "linestyle": _DASHES[index % len(_DASHES)]}


@matplotlib.rc_context(STYLE)
def curves(study: Study) -> Figure:
    """Each headline metric on the loop tasks: a faint line for each seed, or one run's 95% interval."""
    names = [
        name
        for name in study.runs[0].config.headline
        if any(row["metrics"][name]["value"] is not None for run in study.runs for row in run.loop)
    ]
    columns = min(3, len(names))
    figure = Figure(figsize=(10, 0.6 + 2.4 * math.ceil(len(names) / columns)))
    for place, name in enumerate(names, 1):
        axes = figure.add_subplot(math.ceil(len(names) / columns), columns, place)
        axes.set(title=name, xlabel="optimizer steps")
        for index, (arm, runs) in enumerate(study.arms.items()):
            style, rounds = _line(index), min(len(run.loop) for run in runs)
            steps = np.arange(rounds) * runs[0].recipe.schedule.steps
            values, lows, highs = (
                np.array([[row["metrics"][name][part] for row in run.loop[:rounds]] for run in runs], float)
                for part in ("value", "low", "high")
            )
            if len(runs) == 1:
                axes.fill_between(steps, lows[0], highs[0], color=style["color"], alpha=0.15, linewidth=0)
            else:
                axes.plot(steps, values.T, color=style["color"], alpha=0.2, linewidth=0.7)
            axes.plot(steps, np.ma.masked_invalid(values).mean(0), label=arm if place == 1 else None, **style)
    figure.legend(loc="outside upper center", ncols=min(7, len(study.arms)))
    return figure


@matplotlib.rc_context(STYLE)
def trade_off(study: Study) -> Figure:
    """Pass rate against hallucination rate, since never answering brings the second to 0."""
    figure = Figure(figsize=(7.5, 4.2))
    axes = figure.add_subplot(
        xlabel="hallucination_rate (lower is better)", ylabel="pass_rate (higher is better)"
    )

    def points(runs: list[Run], when: str) -> list[list[float]]:
        summaries = [run.summary[when] for run in runs if run.summary]
        return [[each[name]["value"] for each in summaries] for name in ("hallucination_rate", "pass_rate")]

    rivals = [run for run in study.arms.get("solver-only", ()) if run.summary]
    for index, run in enumerate(rivals):
        label = None if index else "solver-only, abstaining\nbelow each confidence"
        axes.plot(*threshold_curve(run).T, color="#777777", linewidth=0.9, label=label)
    axes.plot(*points(study.runs, "initial"), "+", color="#777777", label="before training")
    for index, (arm, runs) in enumerate(study.arms.items()):
        marker, colour = _MARKERS[index % len(_MARKERS)], _line(index)["color"]
        axes.plot(*points(runs, "final"), marker, color=colour, alpha=0.8, label=arm, clip_on=False)
    axes.set(xlim=(0, None), ylim=(0, None))
    figure.legend(loc="outside right center")
    return figure


@matplotlib.rc_context(STYLE)
def choices(run: Run) -> Figure:
    """Each profile's discounted mean after each round, with a dot on the profile that ran."""
    history, settings = run.state.history, run.recipe.controller
    profiles = sorted({past.profile for past in history})
    tallies = [discounted(history[: index + 1], settings) for index in range(len(history))]
    means = [[tally.get(name, (0, np.nan))[1] for tally in tallies] for name in profiles]
    figure = Figure(figsize=(7.5, 1 + 0.22 * len(profiles)))
    axes, rounds = figure.add_subplot(xlabel="round"), range(1, len(history) + 1)
    mesh = axes.pcolormesh(
        np.arange(len(history) + 1) + 0.5, np.arange(len(profiles) + 1) - 0.5, means, cmap="cividis"
    )
    axes.plot(rounds, [profiles.index(past.profile) for past in history], "o", color="white", mec="black")
    axes.set_yticks(range(len(profiles)), profiles)
    axes.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    figure.colorbar(mesh, label=f"discounted mean {settings.feedback}")
    return figure


@matplotlib.rc_context(STYLE)
def as_data_url(figure: Figure) -> str:
    """In an image no script runs, whatever text the figure holds."""
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"
