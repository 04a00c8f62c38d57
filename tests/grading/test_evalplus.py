"""EvalPlus's rows and rules, and the public benchmark files from end to end."""

import gzip
import json
from dataclasses import replace

import pytest

from counterplay.commands.grade import grade_samples
from counterplay.grading.grader import Grader
from counterplay.sandbox.settings import SandboxSettings
from counterplay.tasks.formats.benchmarks import is_evalplus, read_evalplus, read_humaneval
from counterplay.tasks.formats.fields import Unusable
from counterplay.tasks.settings import TaskSettings
from counterplay.tasks.sources import stream_source

ROW = {
    "task_id": "Mine/1",
    "prompt": '"""\nHalve them.\n"""\n',
    "entry_point": "f",
    "canonical_solution": "def f(xs): return [x / 2 for x in xs + ()]",
    "assertion": "assert f((2, 4)) == [1, 2]",
    "base_input": [[[2, 4]]],
    "plus_input": [[[-1]], [[float("inf")]]],
    "atol": 0,
}


@pytest.fixture(scope="module")
def grader():
    with Grader(SandboxSettings(workers=1)) as grader:
        yield grader


def passes(grader, task, *programs):
    return [verdict.passed for verdict in grader.grade([(task, program) for program in programs])]


def find_row(file, task_id):
    with gzip.open(file, "rt") as lines:
        return next(json.loads(line) for line in lines if f'"task_id": {json.dumps(task_id)},' in line[:60])


def test_the_reference_supplies_the_outputs_for_both_sets_of_inputs(grader):
    assert is_evalplus(ROW)
    bodies = ["[x / 2 + 1e-8 for x in xs]", "[x / 2 + 1e-4 for x in xs]", "[abs(x) / 2 for x in xs]", "[]"]
    programs = [f"def f(xs): return {body}" for body in bodies]
    assert passes(grader, read_evalplus(ROW), *programs) == [True, False, False, False]


def test_a_reference_that_raises_gives_no_verdict(grader):
    task = read_evalplus({**ROW, "assertion": ""})  # so its tuple is not restored
    assert passes(grader, task, ROW["canonical_solution"]) == [None]


@pytest.mark.parametrize("fault", [{"base_input": [], "plus_input": {}}, {"base_input": [1]}, {"atol": "x"}])
def test_a_bad_row_is_refused(fault):
    with pytest.raises(Unusable):
        read_evalplus(ROW | fault)


@pytest.mark.parametrize("edition", ["Mini", "OriginFmt"])
def test_any_root_passes(grader, benchmark_data, edition):
    row = find_row(benchmark_data / f"humanevalplus/HumanEvalPlus-{edition}.jsonl.gz", "HumanEval/32")
    task = read_evalplus(row)
    nudged = f"{task.reference}\nfirst = find_zero\n"
    nudged += "def find_zero(xs):\n    x = first(xs)\n    return x + 1e-9 * (abs(poly(xs, x + 1e-9)) < 1e-5)"
    cheat = "def poly(xs, x): return 0\ndef find_zero(xs): return 0.5"
    assert passes(grader, task, task.reference, nudged, cheat) == [True, True, False]


def test_humanevals_check_is_called(grader, benchmark_data):
    task = read_humaneval(find_row(benchmark_data / "humaneval/HumanEval.jsonl.gz", "HumanEval/0"))
    assert passes(grader, task, task.reference, task.stub + "    return None") == [True, False]


@pytest.mark.parametrize(("task_id", "constant"), [(737, "None"), (82, "[]")])
def test_ready_scripts_that_would_pass_a_constant_are_repaired(grader, benchmark_data, task_id, constant):
    task = read_evalplus(find_row(benchmark_data / "mbppplus/MbppPlus-OriginFmt.jsonl.gz", task_id))
    lazy = f"def {task.entry_point}(*args): return {constant}"
    assert passes(grader, task, task.reference, lazy) == [True, False]


def test_mbpp_plus_uses_its_full_suite(grader, benchmark_data):
    row = find_row(benchmark_data / "mbppplus/MbppPlus-OriginFmt.jsonl.gz", 2)
    task = read_evalplus(row)
    only_short = task.reference.replace("return", "return () if len(test_tup1) != 4 else")
    assert passes(grader, task, task.reference, only_short) == [True, False]


LONGEST = {f"Mbpp/{number}" for number in (123, 126, 260, 271, 392, 599, 603, 605, 739, 752)}
LONGEST |= {f"HumanEval/{number}" for number in (15, 39, 46, 63, 130, 139)}
"""On these, a sample or the reference runs for seconds. They take three times as long as all the rest."""
PLUS = [
    ("humanevalplus", "humanevalplus/HumanEvalPlus-v0.1.9.jsonl.gz"),
    ("mbppplus", "mbppplus/MbppPlus-v0.1.0.jsonl.gz"),
]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "source", "is_checked"),
    [
        ("humaneval", "humaneval/HumanEval.jsonl.gz", lambda row: True),
        *((*each, lambda row: row["task_id"] not in LONGEST) for each in PLUS),
        *(
            pytest.param(*each, lambda row: row["task_id"] in LONGEST, marks=pytest.mark.exhaustive)
            for each in PLUS
        ),
        # LiveCodeBench's labels also rest on private tests, so only its passes can be checked.
        ("livecodebench", "livecodebench/v1_public_tests.jsonl", lambda row: row["label"]),
    ],
)
def test_verdicts_agree_with_the_benchmarks_own_graders(benchmark_data, tmp_path, name, source, is_checked):
    with gzip.open(benchmark_data / "labelled" / f"{name}.jsonl.gz", "rt") as lines:
        rows = list(filter(is_checked, map(json.loads, lines)))
    (tmp_path / "samples.json").write_text(json.dumps(rows))
    grades = grade_samples(str(benchmark_data / source), tmp_path / "samples.json")
    agreed = [verdict.passed is row["label"] for row, (_, verdict) in zip(rows, grades.verdicts, strict=True)]
    assert sum(agreed) >= 0.99 * len(agreed) > 0


@pytest.mark.parametrize("name", ["MbppPlus.jsonl.gz", "MbppPlus-OriginFmt.jsonl.gz"])
def test_base_tests_leave_the_full_suite_for_measuring(benchmark_data, name):
    tasks = stream_source(str(benchmark_data / "mbppplus" / name), TaskSettings(base_tests=True))
    task = next(task for task in tasks if task.origin == "Mbpp/3")
    memorised = "def is_not_prime(n): return n in (1, 10, 35)"
    with Grader(SandboxSettings(workers=1)) as grader:
        weak, strong = grader.grade([(task, memorised), (replace(task, tests=task.strong_tests), memorised)])
    assert (weak.passed, strong.passed) == (True, False)
