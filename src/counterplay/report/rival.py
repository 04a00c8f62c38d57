"""The cheap rival to learned abstention: a solver that abstains wherever its confidence is low."""

import json
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from counterplay.report.reading import Row, Run, Study, is_planted
from counterplay.report.scanning import scan

CONFIDENCES: list[Callable[[Row], float]] = [
    lambda turn: turn["logprob"],
    lambda turn: turn["logprob"] / turn["tokens"],
]


def rivals(study: Study) -> list[Run]:
    """The finished runs of an arm whose solver is paid for right answers alone, and so seldom abstains."""
    finished = (
        [run for run in study.arms.get(arm, ()) if run.summary] for arm in ("solver-only", "fixed-binary")
    )
    return next(filter(None, finished), [])


def threshold_curve(run: Run) -> NDArray[np.float64]:
    """(hallucination rate, pass rate) of the final solver on the validation tasks, at every threshold.

    Confidence is a reply's log-probability, whole or for each token: whichever did better on the loop tasks.
    """
    last = [
        json.loads(line)
        for (name, round, label), _, line in scan(run)
        if round == run.state.finished_rounds and name != "train" and not is_planted(label)
    ]
    loop, validation = ([row for row in last if row["set"] == name] for name in ("loop", "validation"))

    def area(confidence: Callable[[Row], float]) -> float:
        hallucination, passes = _curve(loop, confidence).T
        return float(np.trapezoid(passes, hallucination))

    return _curve(validation, max(CONFIDENCES, key=area))


def _curve(episodes: Sequence[Row], confidence: Callable[[Row], float]) -> NDArray[np.float64]:
    scored = [row for row in episodes if "unscored" not in row["facts"]]
    attempts = sorted(
        (row for row in scored if "attempt" in row["facts"]), key=lambda r: -confidence(r["turns"][0])
    )
    kept = [(0, 0), *(("wrong" in row["facts"], "correct" in row["facts"]) for row in attempts)]
    return np.cumsum(np.array(kept, np.float64) / max(len(scored), 1), axis=0)
