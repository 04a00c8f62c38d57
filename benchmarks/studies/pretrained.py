"""The figures of docs/results.md on SmolLM2 that `train` does not print.

python benchmarks/studies/pretrained.py runs/basics runs/mbpp
"""

import argparse
import json
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np

from counterplay.commands.display import aligned
from counterplay.core.episode import Facts
from counterplay.core.metrics import rate
from counterplay.report.figures import rivals, threshold_curve
from counterplay.report.reading import Run, Study, is_planted, read_studies, scan
from counterplay.runs.comparison import cell
from counterplay.runs.metrics import interval, measure, resample


def validation(run: Run, round: int) -> list[Facts]:
    """Each task's facts, in an order that all rounds share."""
    sums: dict[bytes, Counter[str]] = defaultdict(Counter)
    for (name, at, label), task, line in scan(run):
        if (name, at) == ("validation", round) and not is_planted(label):
            facts = json.loads(line)["facts"]
            sums[task].update({**facts, "scored": "unscored" not in facts})
    return [sums[task] for task in sorted(sums)]


def figures(run: Run, study: Study) -> dict[str, str]:
    start, end = validation(run, 0), validation(run, run.state.finished_rounds)
    found = {
        f"{fact} attempts, end over start": interval(resample(end)[fact] / resample(start)[fact])
        for fact in ("correct", "wrong")
    }
    for name, solved in (("tasks solved at the start", True), ("the others", False)):
        tasks = [after for before, after in zip(start, end, strict=True) if bool(before["correct"]) == solved]
        found |= measure({f"final abstention on {name}": rate("abstention")}, tasks)
    cells = {name: cell(each) for name, each in found.items()}
    hallucination = run.summary["final"]["hallucination_rate"]["value"]
    for rival in (each for each in rivals(study) if each.recipe.seed == run.recipe.seed):
        passes = np.interp(hallucination, *threshold_curve(rival).T)
        cells["the rival's pass rate at its hallucination"] = f"{passes:.3f}"
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path, nargs="+")
    for study in read_studies(parser.parse_args().runs)[0]:
        for run in (run for run in study.runs if run.summary):
            rows = [[study.title, run.name], *map(list, figures(run, study).items())]
            print(aligned(rows), end="\n\n")


if __name__ == "__main__":
    main()
