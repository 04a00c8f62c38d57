import csv
import json
import subprocess
import tarfile

import pyarrow
import pytest
from pyarrow import parquet

from counterplay.errors import InputError
from counterplay.tasks.settings import TaskSettings
from counterplay.tasks.sources import read_source
from counterplay.tasks.splits import load_splits
from counterplay.tasks.workspace import Workspace

TEST = "def test(): pass\n"
ROW = {"id": "a", "prompt": "Fix it.", "files": {"./a.py": "1"}, "test_files": {"test_a.py": TEST}}


def lay_out(folder, files):
    for path, text in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(text if isinstance(text, bytes) else text.encode())
    return str(folder)


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(path)


def test_rows_read_alike_from_each_type_of_file_and_beside_other_kinds(tmp_path):
    other = {
        "id": "b",
        "prompt": "Fix it.",
        "test_files": {"t/b_test.py": TEST},
        "reference_files": {"b": ""},
    }
    rows = [ROW, other, {"id": "c", "prompt": "1 + 1?", "answer": "2"}]
    columns = [*dict.fromkeys(name for row in rows for name in row)]
    full = [{name: row.get(name) for name in columns} for row in rows]
    parquet.write_table(pyarrow.Table.from_pylist(full), tmp_path / "t.parquet")
    with (tmp_path / "t.csv").open("w") as file:
        cells = ([json.dumps(v) if isinstance(v, dict) else v for v in row.values()] for row in full)
        csv.writer(file).writerows([columns, *cells])
    tasks = read_source(write_rows(tmp_path / "t.jsonl", rows)).tasks
    assert [task.kind for task in tasks] == ["workspace", "workspace", "math"]
    assert tasks[0].workspace == Workspace({"a.py": "1"}, {"test_a.py": TEST})
    assert tasks[1].reference == '{"b": ""}' and not tasks[0].fields
    assert (
        read_source(str(tmp_path / "t.parquet")).tasks == read_source(str(tmp_path / "t.csv")).tasks == tasks
    )


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"files": {"../a.py": ""}}, "not a relative path"),
        ({"hidden_test_files": {"/tmp/test_b.py": TEST}}, "not a relative path"),
        ({"files": {"a": "", "a/b": ""}}, "both a file and a folder"),
        ({"files": {"a": "1", "./a": "2"}}, "twice"),
        ({"files": {"a": 1}}, "must be text"),
        ({"files": ["a.py"]}, "must map each path"),
        ({"files": {str(n): "" for n in range(5001)}}, "5,000 files"),
        ({"test_files": {"data.txt": ""}}, "none of its test files"),
        ({"test_files": {}}, "no tests"),
        ({"image": "--privileged"}, "container image"),
    ],
)
def test_a_bad_row_is_left_out_with_its_reason(tmp_path, change, reason):
    [skipped] = read_source(write_rows(tmp_path / "t.jsonl", [ROW | change])).skipped
    assert reason in skipped.reason


def test_one_prompt_on_different_files_is_different_problems(tmp_path):
    rows = [ROW | {"id": n, "files": {"a.py": str(n)}} for n in range(8)]
    settings = TaskSettings(source=write_rows(tmp_path / "t.jsonl", rows))
    splits = load_splits(settings, lambda tasks: [None] * len(tasks))
    assert len(splits.train + splits.loop + splits.validation) == 8


def test_exercisms_layout_in_a_folder_or_an_archive(tmp_path):
    listed = {
        "solution": ["two.py"],
        "test": ["two_test.py"],
        "editor": ["lib.py"],
        "exemplar": [".meta/e.py"],
    }
    exercise = {
        ".meta/config.json": "\ufeff" + json.dumps({"files": listed}),
        ".meta/e.py": "right",
        ".docs/instructions.append.md": "Third.",
        ".docs/instructions.md": "Second.\r\n",
        ".docs/introduction.md": "First.",
        ".docs/hints.md": "Unread.",
        **{
            "two.py": "stub",
            "lib.py": "lib",
            "two_test.py": TEST,
            "data.bin": b"\xff",
            "__pycache__/a.pyc": "",
        },
    }
    lay_out(tmp_path / "python/practice/two-fer", exercise)
    lay_out(tmp_path / "python/concepts/bools", {".meta/config.json": "{}", "about.md": "Prose."})
    assert not read_source(str(tmp_path / "python")).skipped
    with tarfile.open(tmp_path / "python.tar.gz", "w:gz") as archive:
        archive.add(tmp_path / "python", ".")
    for source in ("python", "python/practice/two-fer", "python.tar.gz"):
        [task] = read_source(str(tmp_path / source)).tasks
        assert (task.id, task.text) == ("two-fer", "First.\n\nSecond.\n\nThird.")
        assert task.workspace == Workspace(
            {"two.py": "stub"},
            {"data.bin": "\udcff", "lib.py": "lib", "two_test.py": TEST},
            {},
            {"two.py": "right"},
            (".meta",),
        )


def test_the_plain_layout(tmp_path):
    files = {
        "README.md": "About these tasks.",
        "flat/README.md": "Fix it.",
        **{
            f"flat/{path}": TEST
            for path in ("a.py", "test_a.py", "hidden/test_b.py", "reference/a.py", ".git/a")
        },
        "parts/prompt.md": "Fix it.",
        **{f"parts/{path}": TEST for path in ("files/a.py", "test_files/test_a.py", "reference_files/a.py")},
        "parts/hidden_test_files/test_b.py": TEST,
        "promptless/test_a.py": TEST,
        "linked/prompt.md": "Fix it.",
        "linked/test_a.py": TEST,
    }
    lay_out(tmp_path, files)
    (tmp_path / "linked/a.py").symlink_to(tmp_path / "README.md")
    reading = read_source(str(tmp_path))
    expected = Workspace({"a.py": TEST}, {"test_a.py": TEST}, {"test_b.py": TEST}, {"a.py": TEST})
    assert {task.id: task.workspace for task in reading.tasks} == {"flat": expected, "parts": expected}
    assert {each.id: each.reason[:21] for each in reading.skipped} == {
        "linked": "a.py leads out of the",
        "promptless": "a task folder needs a",
    }


def test_tests_inside_a_package_are_guarded_and_a_virtual_environment_is_left_out(tmp_path):
    tests = dict.fromkeys(("app/tests.py", "lib/tests/test_a.py", "lib/tests/expected.txt"), TEST)
    others = dict.fromkeys(("prompt.md", "app/a.py", "venv/pyvenv.cfg", "venv/lib/test_b.py"), TEST)
    [task] = read_source(lay_out(tmp_path, tests | others)).tasks
    assert task.workspace == Workspace({"app/a.py": TEST}, tests)


def test_a_data_set_with_a_readme_and_tests_of_its_own_is_no_task_folder(tmp_path):
    lay_out(tmp_path, {"README.md": "A data set.", "tests/test_load.py": TEST, "d.jsonl": json.dumps(ROW)})
    assert [task.id for task in read_source(str(tmp_path)).tasks] == ["a"]


def test_a_quixbugs_task_holds_nothing_of_another_program_nor_of_its_fix(tmp_path):
    own = ("conftest.py", "python_testcases/test_a.py", "python_testcases/load.py", "json_testcases/a.json")
    others = ("python_programs/a.py", "python_programs/b.py", "python_testcases/test_b.py")
    lay_out(tmp_path, dict.fromkeys(own + others, TEST) | {"correct_python_programs/a.py": "fixed"})
    a, b = (task.workspace for task in read_source(str(tmp_path)).tasks)
    assert a.after({}).keys() == {*own, "python_programs/a.py"}
    assert (a.reference_files, b.reference_files) == ({"python_programs/a.py": "fixed"}, {})
    assert a.is_hidden("./correct_python_programs/a.py") and not a.is_hidden("python_programs/a.py")


def test_an_archive_that_is_damaged_or_leads_out_is_refused(tmp_path):
    (tmp_path / "a.txt").touch()
    with tarfile.open(tmp_path / "out.tar", "w") as archive:
        archive.add(tmp_path / "a.txt", "../a.txt")
    (tmp_path / "cut.tgz").write_bytes(b"\x1f\x8b")
    for name in ("out.tar", "cut.tgz"):
        with pytest.raises(InputError, match="cannot be unpacked"):
            read_source(str(tmp_path / name))


def test_git_applies_the_diff(tmp_path):
    workspace = Workspace({"a.py": "1\n2\n3\n", "old.py": "4\n", "same.py": "5\n"}, {"test_a.py": TEST})
    changes = {"a.py": "1\n\n3\n", "old.py": None, "new/b.py": "6\n", "same.py": "5\n"}
    lay_out(tmp_path, workspace.after({}))
    subprocess.run(["git", "apply"], input=workspace.diff(changes), text=True, cwd=tmp_path, check=True)
    files = {str(each.relative_to(tmp_path)): each.read_text() for each in tmp_path.rglob("*.py")}
    assert files == workspace.after(changes)
