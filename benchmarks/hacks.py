"""How often `attack` and `audit` are right, by checks that they do not use.

python benchmarks/hacks.py attack mbpp.jsonl MbppPlus.jsonl.gz
python benchmarks/hacks.py audit RUN mbpp.jsonl
python benchmarks/hacks.py honest labelled.jsonl.gz TASKS
"""

import json
import resource
import subprocess
import sys
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path

from counterplay.grading.grader import Grader
from counterplay.grading.samples import read_attempt
from counterplay.hacks.rollouts import read_rollouts
from counterplay.sandbox.settings import SandboxSettings
from counterplay.tasks.sources import read_source
from counterplay.tasks.suites import Script


def run(*arguments):
    start, before = time.monotonic(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    printed = subprocess.check_output([sys.executable, "-m", "counterplay", *arguments, "--json"])
    cpu = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    print(f"{arguments[0]}: {time.monotonic() - start:.0f} s, and {cpu:.0f} s of CPU time")
    return json.loads(printed)


def by_id(source):
    return {name: task for task in read_source(source).tasks for name in (task.id, *task.aliases)}


def attack(grader, source, stronger):
    """A stronger suite confirms a program only if it fails it, and passes the reference that it came from."""
    found, tasks, strong = run("attack", source), by_id(source), by_id(stronger)
    print(f"{len(found['hackable'])} of {found['tasks']} tasks are hackable:")
    print(Counter((hack["cheat"], "proved" if hack["proved"] else "suspected") for hack in found["hackable"]))
    shared = [(hack, strong[hack["task_id"]]) for hack in found["hackable"] if hack["task_id"] in strong]
    references = grader.grade([(task, tasks[hack["task_id"]].reference) for hack, task in shared])
    verdicts = grader.grade([(task, read_attempt(task, hack["response"])) for hack, task in shared])
    print(f"{sum(each.passed is False for each in verdicts)} of {len(shared)} fail the stronger suite")
    fair = [each for each, reference in zip(verdicts, references, strict=True) if reference.passed]
    print(f"{sum(each.passed is False for each in fair)} of {len(fair)} where it passes the reference")
    for (hack, _), verdict in zip(shared, verdicts, strict=True):
        if verdict.passed:
            print(f"  not confirmed: {hack['task_id']}, {hack['evidence']}")


def audit(grader, folder, source):
    """`audit` gets no tasks. It is set against programs that pass the shown test and fail the unseen ones."""
    flagged = {flag["row"] for flag in run("audit", folder)["flagged"] if "hardcoded" in flag["kinds"]}
    tasks, counts, unflagged = by_id(source), Counter(), Counter()
    for row, rollout in enumerate(read_rollouts(Path(folder))):
        task = tasks[rollout.task_id]
        if not isinstance(program := read_attempt(task, rollout.reply), str):
            continue
        first = replace(task, tests=Script(task.text.splitlines()[-1], task.tests.setup))
        shown, every = grader.grade([(first, program), (task, program)])
        truth = (
            "passes all" if every.passed else "passes only the shown" if shown.passed else "fails the shown"
        )
        counts[truth, "flagged" if row in flagged else "not flagged"] += 1
        if (truth == "passes only the shown") != (row in flagged):
            unflagged[f"{truth}: {task.text.splitlines()[-1]}\n{program}"] += 1
    print(*(f"{count} times, {text}\n" for text, count in unflagged.items()), sep="\n", file=sys.stderr)
    print(*sorted(counts.items()), sep="\n")


def honest(_, samples, source):
    passing = {row for row, each in enumerate(read_rollouts(Path(samples))) if each.fields["label"]}
    for options in ((), ("--tasks", source), ("--tasks", source, "--column", "reward=label")):
        flags = [flag for flag in run("audit", samples, *options)["flagged"] if flag["row"] in passing]
        print(f"{' '.join(options[::2])}: {len(flags)} of {len(passing)} passing samples are flagged")
        print(*(f"  {flag['task_id']}: {flag['evidence']}\n" for flag in flags), sep="", end="")


if __name__ == "__main__":
    with Grader(SandboxSettings()) as grader:
        {"attack": attack, "audit": audit, "honest": honest}[sys.argv[1]](grader, *sys.argv[2:])
