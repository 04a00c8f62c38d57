import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from counterplay.grading.file_blocks import extract_files, show_files
from counterplay.tasks.workspace import Workspace

A, B = "def a():\n    return 1\n", "def b():\n    return 2\n"
TWO = Workspace({"pkg/a.py": "def a(): ...\n", "b.py": "def b(): ...\n"}, {"test_a.py": "def test(): b()"})
ONE = Workspace({"b.py": ""}, TWO.test_files)


def fenced(text, tag="python"):
    return f"```{tag}\n{text}```\n"


@pytest.mark.parametrize(
    "opening",
    [
        "pkg/a.py\n```python",
        "### `pkg/a.py`\n\n```py",
        "1. **File: ./pkg/a.py** (updated)\n```",
        "a.py:\n```python",
        "Here is the new `pkg/a.py`:\n```python",
        "```python title=pkg/a.py",
        "```python:pkg/a.py",
        "This passes test_a.py:\n```python",
        "```python",
    ],
)
def test_the_ways_to_name_a_file(opening):
    reply = f"<think>x.py\n{fenced(B)}</think>{opening}\n{A}```\nRun test_a.py:\n```sh\npytest\n```"
    assert extract_files(reply, TWO) == extract_files(reply.replace("\n", "\r\n"), TWO) == {"pkg/a.py": A}


@pytest.mark.parametrize(
    ("reply", "workspace", "files"),
    [
        (A, ONE, {"b.py": A}),
        (f"{fenced(A)}Try it:\n```python\nprint(a())\n```", ONE, {"b.py": A}),
        (f"{fenced(B)}Test it:\n```\ndef test(): assert b() == 1 + 1\n```", ONE, {"b.py": B}),
        (fenced(f"# new.py\n{A}"), TWO, {"new.py": f"# new.py\n{A}"}),
        (f"b.py\n{fenced(A)}No, rather:\nb.py\n{fenced(B)}", TWO, {"b.py": B}),
        (f"{fenced(B)}And then:\n{fenced(A)}", TWO, {"b.py": B, "pkg/a.py": A}),
        (f"{fenced(B)}Create `conftest.py`:\n{fenced(A)}", ONE, {"b.py": B, "conftest.py": A}),
        (f"b.py\n{fenced(B)}Use it so:\n```\nprint(b())\n```", ONE, {"b.py": B}),
        (f"../up.py\n{fenced(A)}", TWO, {"../up.py": A}),
        (f"b.py\n```python\n{B}", TWO, {"b.py": B}),
        (
            f'<file path="b.py">\n{B}</file>\n<file path="c.py">\n{fenced(A)}</file>',
            TWO,
            {"b.py": B, "c.py": A},
        ),
        ('{"b.py": "x = 1", "pkg/a.py": null}', TWO, {"b.py": "x = 1", "pkg/a.py": None}),
        (fenced("def c(): ...\n"), TWO, {}),
        ("I would change b.py.", ONE, {}),
    ],
)
def test_what_is_taken(reply, workspace, files):
    assert extract_files(reply, workspace) == files


LINES = st.sampled_from(["x = 1", "", "```", "````python", '"""', "    ```", "b.py", "~~~", "# c.py", "é"])
TEXTS = st.lists(LINES, min_size=1, max_size=6).map(lambda lines: "".join(f"{line}\n" for line in lines))


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.dictionaries(st.sampled_from(["b.py", "pkg/a.py", "docs/new.md", "a-b_c.txt"]), TEXTS, min_size=1))
def test_shown_files_are_read_back(files):
    assert extract_files(show_files(files), TWO) == files
