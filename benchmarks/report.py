"""Measure how long a large report takes to write, and to open in Chromium.

python benchmarks/report.py RUN [--episodes 100000] [--runs 1]

RUN is any finished run. Its episodes are repeated to make each copy, and copies go five seeds to an arm.
"""

import argparse
import json
import shutil
import time
from itertools import cycle, islice
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from playwright.sync_api import sync_playwright

from counterplay.commands.report import write_report
from counterplay.runs.folder import EPISODES, RunFolder

SEEDS, OPENINGS = 5, 3


def enlarge(run: Path, out: Path, episodes: int, runs: int) -> None:
    source = RunFolder(run)
    first = RunFolder(shutil.copytree(run, out / "0", ignore=shutil.ignore_patterns(EPISODES, "snapshots")))
    first.append(EPISODES, islice(cycle(source.rows(EPISODES)), episodes))
    config, summary = source.read_config(), json.loads((run / "summary.json").read_bytes())
    for index in range(runs):
        copy = RunFolder(shutil.copytree(first.path, out / str(index))) if index else first
        place = {"arm": f"arm-{index // SEEDS}", "seed": index % SEEDS}
        copy.write("config.json", config.model_dump() | {"recipe": config.recipe | place})
        copy.write("summary.json", summary | place)


def open_seconds(report: Path) -> list[float]:
    """From asking for the file until the first transcript has been painted."""
    taken = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for _ in range(OPENINGS):
            page = browser.new_page()
            began = time.perf_counter()
            page.goto(report.as_uri())
            page.wait_for_selector("#transcript .episode")
            page.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")
            taken.append(time.perf_counter() - began)
            said = page.inner_text("#left-out")
            page.close()
    print(said)
    return taken


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("run", type=Path)
    parser.add_argument("--episodes", type=int, default=100_000, help="in each run")
    parser.add_argument("--runs", type=int, default=1)
    options = parser.parse_args()
    with TemporaryDirectory() as scratch:
        runs, report = Path(scratch, "runs"), Path(scratch, "report.html")
        enlarge(options.run, runs, options.episodes, options.runs)
        began, cpu = time.perf_counter(), time.process_time()
        write_report([runs], report)
        print(f"written in {time.perf_counter() - began:.1f} s ({time.process_time() - cpu:.1f} s of CPU)")
        print(f"{report.stat().st_size / 1e6:.1f} MB")
        taken = open_seconds(report)
        print(f"opened in {median(taken):.2f} s ({min(taken):.2f} to {max(taken):.2f})")


if __name__ == "__main__":
    main()
