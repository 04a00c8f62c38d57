import json
import sys

import pytest

from counterplay.commands.main import main

FUNCTION = {"prompt": "Write inc.", "entry_point": "inc", "tests": ["assert inc(1) == 2"]}
ROWS = [
    {"id": "good", **FUNCTION, "reference": "def inc(x): return x + 1"},
    {"id": "bad", **FUNCTION, "reference": "def inc(x): raise ValueError('\\x1b[2J[red]')"},
    {"id": "none", **FUNCTION},
    {"id": "sum", "prompt": "1 + 1?", "answer": 2},
    {"id": "\x1b]0;title\x07[bold]", "prompt": "1 + 2?", "answer": ""},
]


@pytest.fixture
def tasks(tmp_path, monkeypatch, capsys):
    def tasks(rows, *options):
        (tmp_path / "mine.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", ["counterplay", "tasks", "mine.jsonl", *options])
        with pytest.raises(SystemExit) as ending:
            main()
        return ending.value.code, *capsys.readouterr()

    return tasks


def test_json(tasks):
    code, out, _ = tasks(ROWS, "--json")
    survey = json.loads(out)
    assert (code, survey["count"], survey["kinds"]) == (0, 4, {"function": 3, "math": 1})
    assert survey["skipped"] == [
        {"id": ROWS[4]["id"], "place": "mine.jsonl, line 5", "reason": "its answer is empty"}
    ]
    assert [failure["id"] for failure in survey["reference_failures"]] == ["bad"]
    assert survey["without_reference"] == 1


def test_tests_that_cannot_run_leave_their_task_out(tasks):
    broken = FUNCTION | {"tests": ["import no_such_package", "assert inc(1) == 2"]}
    survey = json.loads(tasks([ROWS[0], {"id": "broken", **broken}], "--json")[1])
    assert (survey["count"], [each["id"] for each in survey["skipped"]]) == (1, ["broken"])
    assert "no_such_package" in survey["skipped"][0]["reason"]


def test_what_users_and_programs_wrote_stays_text(tasks):
    _, out, _ = tasks(ROWS)
    assert "References that pass: 1 of 2" in out
    assert r"\x1b[2J[red]" in out
    assert r"\x1b]0;title\x07[bold]" in out
    assert "\x1b" not in out


def test_the_cure_for_an_unknown_column_works(tasks):
    rows = [{"Q": "1 + 1?", "answer": 2}]
    code, _, err = tasks(rows)
    assert code == 2
    assert "--set tasks.columns.prompt=NAME" in err
    assert json.loads(tasks(rows, "--json", "--set", "tasks.columns.prompt=Q")[1])["kinds"] == {"math": 1}


def test_a_column_that_nothing_reads_is_named_until_it_is_mapped(tasks):
    rows = [{**FUNCTION, "solution": "def inc(x): return x + 1"}]
    assert "Columns that are not used: 'solution'" in tasks(rows)[1]
    out = tasks(rows, "--set", 'tasks.columns={reference="solution"}')[1]
    assert "References that pass: 1 of 1" in out and "not used" not in out


def test_a_reason_that_many_rows_share_hides_no_other(tasks):
    out = tasks([*({"prompt": f"{n}?", "answer": ""} for n in range(30)), FUNCTION | {"entry_point": ""}])[1]
    assert "no 'entry_point'" in out and "and 25 more" in out
