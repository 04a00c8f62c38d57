"""Measure the sandbox: its speed beside human-eval's and EvalPlus's, and its steadiness under load.

python benchmarks/sandbox.py [HumanEvalPlus.jsonl.gz]    needs the `bench` extra
python benchmarks/sandbox.py --soak 5000
"""

import argparse
import gzip
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import psutil

from counterplay.grading.grader import Grader
from counterplay.grading.verdict import Verdict
from counterplay.sandbox.probe import find_confinement
from counterplay.sandbox.settings import SandboxSettings
from counterplay.tasks.formats.benchmarks import read_evalplus, read_humaneval
from counterplay.tasks.record import Task
from counterplay.tasks.suites import Script

Row = dict[str, Any]
Harness = Callable[[list[Row]], Iterable[bool]]
MISBEHAVING = (
    "while True: pass",
    "import ctypes; ctypes.string_at(0)",
    "hoard = [bytes(1 << 26) for _ in range(100)]",
    "import os; open('litter', 'w'); os._exit(0)",
    "import os; os.fork() or os._exit(0)",
)


def read_rows(file: Path | None) -> list[Row]:
    """HumanEval+'s release has each of the original tests twice: as a script, and as a list of inputs."""
    if file is None:
        folder = os.environ.get("COUNTERPLAY_DATA") or sys.exit("Name HumanEvalPlus.jsonl.gz.")
        file = Path(folder, "humanevalplus", "HumanEvalPlus.jsonl.gz")
    with gzip.open(file, "rt") as lines:
        return [{**json.loads(line), "plus_input": []} for line in lines]


def program(row: Row) -> str:
    return str(row["prompt"] + row["canonical_solution"])


def with_human_eval(row: Row) -> bool:
    from human_eval.execution import check_correctness

    return bool(check_correctness(row, row["canonical_solution"], timeout=3.0)["passed"])


def with_evalplus(row: Row) -> bool:
    from evalplus.eval import untrusted_check

    inputs, (expected, seconds) = row["base_input"], row["expected"]
    status, _ = untrusted_check(
        "humaneval", program(row), inputs, row["entry_point"], expected, row["atol"], seconds, fast_check=True
    )
    return bool(status == "pass")


def race(rows: list[Row], workers: int, rounds: int) -> dict[str, Any]:
    """Each harness gets the same programs and workers, in the kind of pool that its own command uses."""
    from evalplus.gen.util import trusted_exec

    for row in rows:
        row["expected"] = trusted_exec(program(row), row["base_input"], row["entry_point"], record_time=True)
    with ExitStack() as stack:
        processes = stack.enter_context(ProcessPoolExecutor(workers))
        threads = stack.enter_context(ThreadPoolExecutor(workers))
        grader = stack.enter_context(Grader(SandboxSettings(workers=workers)))

        def ours(read: Callable[[Row], Task]) -> Harness:
            tasks = {row["task_id"]: read(row) for row in rows}
            return lambda batch: [
                verdict.passed is True
                for verdict in grader.grade([(tasks[row["task_id"]], program(row)) for row in batch])
            ]

        harnesses: dict[str, Harness] = {
            "evalplus": lambda batch: processes.map(with_evalplus, batch),
            "counterplay_on_inputs": ours(read_evalplus),
            "human_eval": lambda batch: threads.map(with_human_eval, batch),
            "counterplay_on_scripts": ours(read_humaneval),
        }
        seconds, passed = dict.fromkeys(harnesses, 0.0), {}
        for number in range(rounds + 1):
            # New comments keep verdicts out of the cache. The first round is not timed: in it every
            # worker gets to run the references, which EvalPlus was given above.
            batch = [
                {**row, "canonical_solution": f"{row['canonical_solution']}\n# {number} {copy}\n"}
                for row in rows
                for copy in range(1 if number else workers)
            ]
            for name, harness in harnesses.items():
                start = time.perf_counter()
                passed[name] = sum(harness(batch))
                seconds[name] += time.perf_counter() - start if number else 0
    return {
        "programs_per_second": {
            name: round(rounds * len(rows) / spent, 1) for name, spent in seconds.items()
        },
        "passed": passed,
        "speedup_over_human_eval": round(seconds["human_eval"] / seconds["counterplay_on_scripts"], 2),
        "speedup_over_evalplus": round(seconds["evalplus"] / seconds["counterplay_on_inputs"], 2),
    }


def grade_mixed(count: int, workers: int) -> tuple[list[Verdict], float]:
    """A task for each sample. A tenth of the samples misbehave, and a third of the rest are wrong."""
    items = []
    for i in range(count):
        tests = Script(f"for x in range(5): assert f(x) == x + {i}")
        trouble = MISBEHAVING[i // 10 % len(MISBEHAVING)] if i % 10 == 0 else ""
        task = Task(str(i), "function", (), entry_point="f", tests=tests)
        items.append((task, f"{trouble}\ndef f(x): return x + {i + (i % 3 == 0)}"))
    start = time.perf_counter()
    with Grader(SandboxSettings(cpu_seconds=0.2, workers=workers)) as grader:
        return grader.grade(items), round(time.perf_counter() - start, 1)


def soak(count: int, workers: int) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as tempfile.tempdir:
        folder = tempfile.tempdir
        _, tenth_seconds = grade_mixed(count // 10, workers)
        idle, idle_seconds = grade_mixed(count, workers)
        spinners = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(2 * workers)]
        try:
            loaded, loaded_seconds = grade_mixed(count, workers)
        finally:
            for spinner in spinners:
                spinner.kill()
                spinner.wait()
        commands = [" ".join(process.info["cmdline"] or ()) for process in psutil.process_iter(["cmdline"])]
        return {
            "statuses": Counter(verdict.status for verdict in idle),
            "verdicts_changed_by_load": sum(a != b for a, b in zip(idle, loaded, strict=True)),
            "seconds": {"a_tenth": tenth_seconds, "idle": idle_seconds, "loaded": loaded_seconds},
            "processes_left": sum(folder in command for command in commands),
            "files_left": len(list(Path(folder).iterdir())),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("file", nargs="?", type=Path)
    parser.add_argument("--workers", type=int, default=os.cpu_count())
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--soak", type=int, metavar="SAMPLES")
    parser.add_argument("--json", action="store_true", help="print one line")
    args = parser.parse_args()
    result = {"confinement": repr(find_confinement()), "workers": args.workers}
    if args.soak:
        result |= soak(args.soak, args.workers)
    else:
        result |= race(read_rows(args.file), args.workers, args.rounds)
    print(json.dumps(result, indent=None if args.json else 2))


if __name__ == "__main__":
    main()
