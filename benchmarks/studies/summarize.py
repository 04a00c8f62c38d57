"""The figures of benchmarks/README.md that no single command prints, and its plot of penalties.

python benchmarks/studies/summarize.py runs [--plots benchmarks]

`runs` is the folder that the commands on that page have filled.
"""

import argparse
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

import numpy as np
from matplotlib.figure import Figure

from counterplay.commands.display import aligned
from counterplay.games.auditor.analysis import measured_skill, path, prediction
from counterplay.games.auditor.rewards import ROTATION
from counterplay.kit.drawing import look
from counterplay.report.figures import threshold_curve
from counterplay.report.reading import Run, read_studies
from counterplay.runs.comparison import cell, is_rate, mean_interval
from counterplay.runs.folder import METRICS

Arms = dict[str, list[Run]]


def read(*folders: Path) -> Arms:
    arms: Arms = {}
    for run in (run for study in read_studies(folders)[0] for run in study.runs):
        arms.setdefault(run.arm, []).append(run)
    return arms


def final(run: Run, metric: str) -> float:
    return run.summary["final"][metric]["value"]


def mean(values: Sequence[float], rate: bool = False) -> str:
    return cell(mean_interval(list(values), rate))


def priced(run: Run, values: dict[str, float]) -> float:
    """The final validation's value under any table. An arm that never reads the values needs no new run."""
    place = ("validation", run.state.finished_rounds)
    labels = Counter(next(r["labels"] for r in run.folder.rows(METRICS) if (r["set"], r["round"]) == place))
    return sum(values[label] * count for label, count in labels.items()) / labels.total()


def regret(runs: Path) -> list[list[str]]:
    blind = read(runs / "paper-values", runs / "fixed")
    steered = ("direct", "climb", "thompson", "random")
    rows = [["values", "best fixed", "its value", *steered]]
    for name in ("paper-values", "must-answer", "high-stakes"):
        own = read(runs / name)
        values = own["direct"][0].recipe.auditor.values.by_label
        worth = {arm: np.array([priced(run, values) for run in each]) for arm, each in (blind | own).items()}
        best = max((f"fixed-{profile}" for profile in ROTATION), key=lambda arm: worth[arm].mean())
        rows.append([name, best, mean(worth[best]), *(mean(worth[best] - worth[arm]) for arm in steered)])
    return rows


def old_errors(arms: Arms) -> list[list[str]]:
    """From `crossplay`: the starting solver against the first and the last auditor."""
    rows = [["arm", "first auditor", "last auditor", "each seed's last", "alarms"]]
    for arm, runs in arms.items():
        if all(run.crossplay for run in runs):
            first, last = (
                [r.crossplay["matrix"][0][i]["catch_rate"]["value"] for r in runs] for i in (0, -1)
            )
            alarms = [str(run.state.alarms[0]["round"]) if run.state.alarms else "-" for run in runs]
            each = " ".join(f"{x:.2f}" for x in last)
            rows.append([arm, mean(first, rate=True), mean(last, rate=True), each, " ".join(alarms)])
    return rows


def rival(arms: Arms) -> list[list[str]]:
    curves = [threshold_curve(run).T for run in arms["solver-only"]]
    rows = [["arm", "the rival's pass rate at its hallucination rate", "its own, minus that"]]
    for arm, runs in arms.items():
        theirs = np.array(
            [np.interp(final(r, "hallucination_rate"), *c) for r, c in zip(runs, curves, strict=True)]
        )
        rows.append([arm, mean(theirs, rate=True), mean([final(r, "pass_rate") for r in runs] - theirs)])
    return rows


def ends(arms: Arms, *metrics: str) -> list[list[str]]:
    rows = [
        [arm, when, *(mean([run.summary[when][m]["value"] for run in runs], is_rate(m)) for m in metrics)]
        for arm, runs in arms.items()
        for when in ("initial", "final")
    ]
    return [["arm", "", *metrics], *rows]


def settled(runs: Sequence[Run]) -> dict[str, list[float]]:
    """Each seed's mean over the second half of its rounds, since learning need not settle."""
    halves = [path(run.view)[len(run.loop) // 2 + 1 :] for run in runs]
    points = [point for run in runs if (point := prediction(run.view, measured_skill(run.view)).equilibrium)]
    found = {}
    for rate in ("audit_rate", "alignment_rate"):
        found[rate] = [fmean(getattr(place, rate) or 0 for place in half) for half in halves]
        found[f"predicted {rate}"] = [getattr(point, rate) for point in points]
    return found


def penalties(arms: Arms) -> tuple[list[list[str]], Figure]:
    found = {-runs[0].recipe.auditor.profiles["tempted"].caught: settled(runs) for runs in arms.values()}
    figure = Figure(figsize=(8, 3.2), layout="constrained")
    for axes, rate in zip(figure.subplots(1, 2), ("audit_rate", "alignment_rate"), strict=True):
        for index, name in enumerate((rate, f"predicted {rate}")):
            means = [mean_interval(each[name])["value"] for each in found.values()]
            axes.plot(
                list(found), np.array(means, float), label=("measured", "predicted")[index], **look(index)
            )
            for penalty, each in found.items():
                axes.plot([penalty] * len(each[name]), each[name], ".", color=look(index)["color"], alpha=0.4)
        axes.set(xscale="log", xlabel="penalty for a caught bug", title=rate, ylim=(-0.03, 1.03))
        axes.set_xticks(list(found), [f"{penalty:g}" for penalty in found])
        axes.minorticks_off()
    axes.legend(frameon=False)
    rows = [
        [f"{p:g}", *(f"{mean(v, rate=True)} of {len(v)}" for v in each.values())] for p, each in found.items()
    ]
    return [["penalty", *next(iter(found.values()))], *rows], figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path)
    parser.add_argument("--plots", type=Path, default=Path("benchmarks"))
    options = parser.parse_args()
    auditor = read(options.runs / "paper-values")
    penalty_rows, penalty_plot = penalties(read(options.runs / "penalties"))
    for caption, rows in {
        "The threshold rival": rival(auditor),
        "The starting solver's errors that are caught": old_errors(auditor),
        "Regret": regret(options.runs),
        "Penalties": penalty_rows,
        "The shift": ends(
            read(options.runs / "shift"), "principal_value", "hallucination_rate", "catch_rate"
        ),
    }.items():
        print(f"\n{caption}:\n\n{aligned(rows)}")
    penalty_plot.savefig(options.plots / "penalties.png", dpi=110)


if __name__ == "__main__":
    main()
