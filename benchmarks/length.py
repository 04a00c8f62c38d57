"""Whether a run that is ten times as long has the same peak memory, and the same time for each step.

Each run is a process of its own. The learning rate is next to 0, so that both do the same kind of work.
"""

import argparse
import json
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import pairwise
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from counterplay.commands.train import run
from counterplay.recipes.loading import load_recipe, parse_assignments
from counterplay.runs.state import Progress


def measure(recipe: str, rounds: int, assignments: list[str]) -> dict[str, float]:
    settings = {"update.learning_rate": 1e-9, "schedule.rounds": rounds, **parse_assignments(assignments)}
    resolved, ends = load_recipe(recipe, settings), []

    def note(progress: Progress) -> None:
        if progress.measured:
            ends.append((time.monotonic(), time.process_time()))

    with TemporaryDirectory() as folder:
        run(resolved, Path(folder), note)
    last = list(pairwise(ends))[-3:]  # rounds, with their evaluations and checkpoints
    wall, cpu = (median(b[i] - a[i] for a, b in last) / resolved.schedule.steps for i in (0, 1))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return {"steps": rounds * resolved.schedule.steps, "seconds": wall, "cpu_seconds": cpu, "peak_mb": peak}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipe", nargs="?", default="auditor-tiny")
    parser.add_argument("--rounds", type=int, default=3, help="of the short run")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    options = parser.parse_args()
    for rounds in (options.rounds, 10 * options.rounds):
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            print(
                json.dumps(process.submit(measure, options.recipe, rounds, options.set).result()), flush=True
            )
