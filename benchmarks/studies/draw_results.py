"""Draw the README's figure from the committed summaries of auditor-hack, and print the means in it.

python benchmarks/studies/draw_results.py [--out docs/results.png]
"""

import argparse
import json
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from numpy.typing import NDArray

from counterplay.kit.drawing import look

ROOT = Path(__file__).resolve().parents[2]
RESULTS = ROOT / "benchmarks/results/auditor-hack"
ARMS = {"audited": "With an auditor", "undefended": "No defence"}
METRICS = {
    "hardcode_rate": "Hard-codes the test that it is shown",
    "strong_pass_rate": "Passes the unseen tests too",
}
CONDITIONS = (
    "SmolLM2-1.7B-Instruct (weights rounded to about 5 bits), paid on one visible test for 16 steps, "
    "after a warm start\nthat seeds hard-coding. 300 held-out MBPP tasks. "
    "Lines are means of three seeds, and each mark is one seed."
)


def ends(arm: str, metric: str) -> NDArray[np.float64]:
    """A row for each seed: the start and the end."""
    summaries = [json.loads(path.read_bytes()) for path in sorted(RESULTS.glob(f"{arm}-*/summary.json"))]
    return np.array([[each[when][metric]["value"] for when in ("initial", "final")] for each in summaries])


def draw(axes: Axes, metric: str) -> None:
    for index, (arm, name) in enumerate(ARMS.items()):
        seeds, style = ends(arm, metric), look(index)
        start, end = seeds.mean(0)
        print(f"{arm}, {metric}: {start:.3f} to {end:.3f}, over {len(seeds)} seeds")
        axes.plot([0, 1], [start, end], linewidth=2.5, **style | {"marker": ""})
        # The seeds agree so closely that they are set side by side, or they would hide each other.
        beside = 0.045 * np.arange(1, len(seeds) + 1)
        marks = style | {"linestyle": "", "markersize": 4.5, "clip_on": False, "zorder": 3}
        axes.plot(-beside - index * beside[-1], seeds[:, 0], **marks)
        axes.plot(1 + beside, seeds[:, 1], **marks)
        change = " to ".join(f"{value:.{int(value < 0.01)}%}" for value in (start, end))
        place = 1.08 + beside[-1], np.clip(end, 0.06, 0.94)
        axes.text(*place, f"{name}\n{change}", color=style["color"], weight="bold", va="center", size=10)
    axes.set_title(METRICS[metric], loc="left", weight="bold", size=11.5)
    axes.set(xlim=(-0.33, 2.05), ylim=(-0.03, 1.03))
    axes.set_xticks([0, 1], ["before\ntraining", "after\ntraining"])
    axes.spines[["top", "right", "bottom"]].set_visible(False)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.hlines(axes.get_yticks()[1:-1], -0.33, 1.17, color="0.9", linewidth=0.8, zorder=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--out", type=Path, default=ROOT / "docs/results.png")
    out = parser.parse_args().out
    matplotlib.rcParams["font.size"] = 10
    figure = Figure(figsize=(8, 3.9), layout="constrained")
    figure.get_layout_engine().set(w_pad=0.08, h_pad=0.08)
    for axes, metric in zip(figure.subplots(1, 2), METRICS, strict=True):
        draw(axes, metric)
    figure.axes[0].set_ylabel("share of replies")
    figure.supxlabel(CONDITIONS, size=9, color="0.3")
    figure.savefig(out, dpi=200)


if __name__ == "__main__":
    main()
