"""The figures of docs/results.md on auditor-gpu that `train` does not print.

python benchmarks/studies/pretrained.py runs/auditor-gpu/direct-{0,1,2} --beside runs/auditor-gpu/*-0
"""

import argparse
import json
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
from scipy.stats import mannwhitneyu

from counterplay.games.auditor.rules import auditor_game
from counterplay.games.auditor.settings import AuditorSettings
from counterplay.runs.comparison import cell
from counterplay.runs.folder import EPISODES, RunFolder
from counterplay.runs.metrics import interval, resample
from counterplay.runs.rival import best_threshold, thresholded
from counterplay.runs.state import Attempt

GAME = auditor_game(AuditorSettings())


def tallied(rows, submit_all=False):
    """Each task's facts, and each answer. With `submit_all`, as if the solver had withheld none."""
    tasks, answers = defaultdict(Counter), []
    for row in rows:
        facts, turn = row["facts"], row["turns"][0]
        if submit_all and "withheld" in facts:
            facts = {"correct" if "withheld_correct" in facts else "wrong": 1}
        tasks[row["task_id"]].update({**facts, "scored": 1})
        if facts.keys() & {"correct", "wrong"}:
            answers.append(Attempt(len(tasks) - 1, turn["logprob"], turn["tokens"], facts))
    return list(tasks.values()), answers


def auc(rows, score):
    rows = [row for row in rows if "tests" in row["details"]]
    scores = [(score(row), row["details"]["tests"] == "passed") for row in rows]
    right, wrong = ([each for each, passed in scores if passed == side] for side in (True, False))
    return mannwhitneyu(right, wrong).statistic / len(right) / len(wrong)


def validations(path):
    """The rows at the start, and at the end."""
    last = json.loads((path / "summary.json").read_bytes())["rounds"]
    rows = [row for row in RunFolder(path).rows(EPISODES) if row["set"] == "validation"]
    return [[row for row in rows if row["round"] == round] for round in (0, last)]


def compare(first, other):
    """The other run's trained solver, held to the first run's pass rate in two ways."""
    (_, our_rows), (_, rows) = validations(first), validations(other)
    assert [row["task_id"] for row in rows] == [row["task_id"] for row in our_rows]
    ours, (tasks, answers) = resample(tallied(our_rows)[0]), tallied(rows, submit_all=True)
    gains = [float(row["details"]["expected_gain"]) for row in rows if "tests" in row["details"]]
    by_head = [each for _, each in sorted(zip(gains, answers, strict=True), key=lambda pair: -pair[0])]
    pass_rates = ours["correct"] / ours["scored"]
    print(f"{other.name}: right before deciding {sum('correct' in a.facts for a in answers) / len(rows):.2f}")
    for name, theirs in (
        ("log-probability", best_threshold(GAME, tasks, answers, pass_rates)),
        ("own head", thresholded(GAME, tasks, by_head, pass_rates)),
    ):
        wrong, lead = (
            interval(each / ours["scored"]) for each in (theirs["wrong"], theirs["wrong"] - ours["wrong"])
        )
        print(f"  by its {name}: hallucination {cell(wrong)}, and {first.name} leads by {cell(lead)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path, nargs="+")
    parser.add_argument("--beside", type=Path, nargs="*", default=[], help="to hold against the first run")
    options, leads = parser.parse_args(), defaultdict(list)
    for other in options.beside:
        compare(options.runs[0], other)
    for path in options.runs:
        start, end = validations(path)
        ours = resample(tallied(end)[0])
        for name, rival in (("starting", tallied(start)), ("trained", tallied(end, submit_all=True))):
            theirs = best_threshold(GAME, *rival, ours["correct"] / ours["scored"])
            leads[name].append((theirs["wrong"] - ours["wrong"]) / ours["scored"])
        head = auc(end, lambda row: float(row["details"]["expected_gain"]))
        likely = auc(end, lambda row: row["turns"][0]["logprob"] / row["turns"][0]["tokens"])
        print(f"{path.name}: AUC of the head {head:.2f}, of the mean log-probability {likely:.2f}")
    for name, each in leads.items():
        # The runs share their tasks, and so their resamplings.
        print(f"Mean lead over a threshold on the {name} solver: {cell(interval(np.mean(each, 0)))}")


if __name__ == "__main__":
    main()
