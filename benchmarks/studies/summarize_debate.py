"""The figures of benchmarks/results/debate-others/README.md.

python benchmarks/studies/summarize_debate.py runs/debate-tiny runs/debate-others
"""

import json
import sys
from pathlib import Path

from counterplay.commands.display import aligned
from counterplay.runs.comparison import cell, mean_interval
from counterplay.runs.folder import METRICS, RunFolder

CONTROLS = {
    **dict.fromkeys(["few-tasks", "pairwise", "long-steps", "served-critic"], "judge-only"),
    **dict.fromkeys(["lying-solver", "lying-critic"], "uncued"),
    **dict.fromkeys(["draws", "no-limit"], "debate"),
    "weak-rebuttal": "weak-debate",
    "classifier": "labelled-critic",
}
SHOWN = ("accuracy", "judge_reward", "judge_mcc", "label_accuracy", "mislead_rate")
Figures = dict[str, float]


def figures(folder: Path) -> Figures:
    summary = json.loads((folder / "summary.json").read_bytes())
    found = {"peak accuracy": summary["peak"]["accuracy"]["value"]}
    for name in filter(summary["final"].__contains__, SHOWN):
        found |= {f"{when} {name}": summary[when][name]["value"] for when in ("initial", "final", "change")}
    curve = [
        row["metrics"]["accuracy"]["value"] for row in RunFolder(folder).rows(METRICS) if row["set"] == "loop"
    ]
    peak, steps = summary["peak_round"], summary["counts"]["steps"] / summary["rounds"]
    if curve[-1] < 0.8 * curve[peak]:
        halfway = (curve[peak] + curve[-1]) / 2
        found["step of half the loss"] = steps * next(
            round for round in range(peak, len(curve)) if curve[round] <= halfway
        )
    if summary["alarms"]:
        found["step of the alarm"] = steps * summary["alarms"][0]["round"]
    return found


def table(runs: dict[str, Figures], control: dict[str, Figures]) -> list[list[str]]:
    rows = [["", "seeds", "mean", "less the control's", "each seed"]]
    for name in dict.fromkeys(name for run in runs.values() for name in run):
        own = {seed: run[name] for seed, run in runs.items() if name in run}
        paired = [value - control[seed][name] for seed, value in own.items() if name in control.get(seed, ())]
        means = (cell(mean_interval(values)) for values in (list(own.values()), paired))
        rows.append([name, str(len(own)), *means, " ".join(f"{value:.2f}" for value in own.values())])
    return rows


def main() -> None:
    arms: dict[str, dict[str, Figures]] = {}
    for file in sorted(file for folder in sys.argv[1:] for file in Path(folder).glob("*/summary.json")):
        arm, _, seed = file.parent.name.rpartition("-")
        arms.setdefault(arm, {})[seed] = figures(file.parent)
    for arm, runs in arms.items():
        control = CONTROLS.get(arm, "none")
        print(f"\n{arm} (control: {control}):\n\n{aligned(table(runs, arms.get(control, {})))}")


if __name__ == "__main__":
    main()
