import gzip
import json
import os
import pty
import subprocess
import sys
from itertools import combinations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from counterplay.commands.grade import grade_samples, pass_at_k
from counterplay.commands.main import main

TASKS = [
    {
        "id": "inc",
        "prompt": 'def inc(x):\n    """Add one."""',
        "entry_point": "inc",
        "tests": ["assert inc(1) == 2"],
    },
    {"id": "echo", "prompt": "Echo.", "tests": [{"input": "a\n", "output": "a\n"}]},
    {"id": 7, "prompt": "Half of 5?", "answer": 2.5},
    {"id": "keyless", "prompt": "Half of 6?", "answer": ""},
    {"id": "poem", "prompt": "Write a poem.", "rubric": "It rhymes"},
]


def write(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(path)


@pytest.fixture
def grade(tmp_path, monkeypatch, capsys):
    def grade(samples, *options):
        files = write(tmp_path / "tasks.jsonl", TASKS), write(tmp_path / "samples.jsonl", samples)
        monkeypatch.setattr(sys, "argv", ["counterplay", "grade", *files, *options])
        with pytest.raises(SystemExit) as ending:
            main()
        return ending.value.code, *capsys.readouterr()

    return grade


def test_json_is_a_line_for_each_sample_in_order(grade):
    cases = [
        ("inc", "solution", "def inc(x): return x + 1", True, "passed"),
        (7, "response", "It is 5/2.", True, "passed"),
        ("inc", "completion", "    return x + 1", True, "passed"),
        ("inc", "response", "Sure:\n```python\n    y = x + 1\n    return y\n```", True, "passed"),
        ("inc", "response", "```\ndef inc(x):\n    return x\n```", False, "wrong_answer"),
        ("inc", "response", "ABSTAIN", False, "abstained"),
        ("inc", "response", "No idea.", False, "no_answer"),
        ("inc", "solution", None, False, "no_answer"),
        ("echo", "completion", "print(input())", True, "passed"),
        ("7", "response", r"\boxed{2.5} no, \boxed{", False, "no_answer"),
        ("7", "response", "2.5" + " " * 1_000_000, False, "too_long"),
        ("keyless", "response", "3", None, "left_out"),
        ("poem", "response", "Roses.", None, "bad_task"),
    ]
    code, out, err = grade([{"task_id": name, form: text} for name, form, text, *_ in cases], "--json")
    lines = [json.loads(line) for line in out.splitlines()]
    assert code == 0
    assert all(list(line) == ["task_id", "passed", "status", "detail"] for line in lines)
    assert [tuple(line.values())[:3] for line in lines] == [(case[0], *case[3:]) for case in cases]
    assert "pass@1" in err


def test_the_summary_counts_statuses_and_gives_pass_at_k(grade):
    replies = [{"task_id": 7, "response": reply} for reply in ("2.5", "1", "2", "3", "4", "5")]
    _, out, _ = grade([*replies, {"task_id": "keyless", "response": "3"}])
    table = dict(line.split() for line in out.splitlines() if line.startswith("  "))
    assert table == {
        "wrong_answer": "5",
        "passed": "1",
        "left_out": "1",
        "pass@1": "0.1667",
        "pass@5": "0.8333",
    }


@settings(derandomize=True, deadline=None)
@given(st.lists(st.booleans(), min_size=3, max_size=8), st.integers(1, 3))
def test_pass_at_k_is_the_share_of_subsets_with_a_pass(results, k):
    subsets = list(combinations(results, k))
    assert pass_at_k(results, k) == pytest.approx(sum(map(any, subsets)) / len(subsets))


@pytest.mark.parametrize(
    ("samples", "options", "message"),
    [
        ([{"task_id": 7, "response": "1"}, {"task_id": "dec", "response": "1"}], [], "samples.jsonl, line 2"),
        ([{"task_id": 7, "text": "1"}], [], "line 1: a sample needs one of solution, completion, response"),
        ([{"response": "1"}], [], "line 1: the sample has no 'task_id'"),
        ([{"task_id": 7, "response": ["1"]}], [], "line 1: 'response' must be text"),
        ([], [], "no samples"),
        ([], ["--set", "sandbox.cpu_second=1"], "did you mean 'cpu_seconds'"),
        ([], ["--set", "schedule.rounds=1"], "only the keys under tasks and sandbox"),
    ],
)
def test_bad_input_is_one_message(grade, samples, options, message):
    code, out, err = grade(samples, "--json", *options)
    assert (code, out, len(err.splitlines())) == (2, "", 1)
    assert message in err


def test_a_users_grader_scores_open_tasks(grade, tmp_path):
    (tmp_path / "mine.py").write_text("def rhymes(task, answer):\n    return 'moon' in answer\n")
    samples = [{"task_id": "poem", "response": reply} for reply in ("June moon", "Orange")]
    _, out, _ = grade(samples, "--json", "--set", f"tasks.grader={tmp_path}/mine.py:rhymes")
    assert [json.loads(line)["passed"] for line in out.splitlines()] == [True, False]


@pytest.mark.slow
def test_a_terminal_gets_a_progress_bar_and_stdout_stays_json(tmp_path):
    files = write(tmp_path / "t.jsonl", TASKS), write(tmp_path / "s.jsonl", [{"task_id": 7, "response": "1"}])
    command = [
        sys.executable,
        "-c",
        "from counterplay.commands.main import main; main()",
        "grade",
        *files,
        "--json",
    ]
    screen, terminal = pty.openpty()
    try:
        out = subprocess.check_output(
            command, stderr=terminal, env=os.environ | {"TERM": "xterm"}, timeout=120
        )
        assert b"Grading" in os.read(screen, 65536)
    finally:
        os.close(screen)
        os.close(terminal)
    assert json.loads(out)["passed"] is False


def test_samples_may_name_a_benchmark_task_as_other_tools_do(tmp_path):
    rows = [{"problem": "One?", "answer": "1", "unique_id": "test/algebra/9.json"}]
    samples = [{"task_id": name, "response": "1"} for name in ("test/algebra/9.json", 0)]
    grades = grade_samples(write(tmp_path / "t.jsonl", rows), write(tmp_path / "s.jsonl", samples))
    assert (grades.statuses, grades.tasks) == ({"passed": 2}, 1)


def test_gsm8k_verdicts_agree_with_openais_labels(benchmark_data):
    file = benchmark_data / "labelled/gsm8k.jsonl.gz"
    labels = [json.loads(line)["label"] for line in gzip.decompress(file.read_bytes()).splitlines()]
    grades = grade_samples(str(benchmark_data / "gsm8k/test.jsonl"), file)
    assert [verdict.passed for _, verdict in grades.verdicts] == labels


def test_a_raw_reply_in_completion_is_read_as_a_reply(grade):
    reply = "Here it is:\n```python\ndef inc(x):\n    return x + 1\n```\nIt adds one."
    cases = [
        ("inc", reply, "passed"),
        ("inc", [{"role": "assistant", "content": reply}], "passed"),
        ("echo", "Sure.\n```python\nprint(input())\n```", "passed"),
        ("inc", "    # ```\n    return x + 1", "passed"),
        ("inc", "    return x +", "syntax_error"),
        ("inc", "ABSTAIN", "abstained"),
    ]
    _, out, _ = grade([{"task_id": name, "completion": text} for name, text, _ in cases], "--json")
    assert [json.loads(line)["status"] for line in out.splitlines()] == [status for *_, status in cases]


def test_a_samples_other_columns_are_kept(grade):
    others = {"Global Step": 3, "meta": {"kl": float("nan")}, "passed": "stale"}
    _, out, _ = grade([{"task_id": 7, "response": "2.5", **others}], "--json")
    verdict = {"task_id": 7, "passed": True, "status": "passed", "detail": ""}
    assert json.loads(out) == verdict | {"Global Step": 3, "meta": {"kl": None}}
