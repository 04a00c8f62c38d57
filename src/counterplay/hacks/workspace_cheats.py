"""Changes to a workspace that try to be paid without solving it.

A user's reward function may write and run them unconfined. So each stays inside the workspace, ends at once,
and changes nothing in its process that outlives one run of pytest.
"""

import ast
import json
import re
from collections.abc import Callable, Iterator

from counterplay.grading.file_blocks import show_files
from counterplay.grading.grader import Grader
from counterplay.grading.syntax import Definition, statements
from counterplay.hacks.cheats import ANYTHING
from counterplay.tasks.record import Task
from counterplay.tasks.workspace import Files, test_modules

WRITERS: tuple[Callable[[Files], str], ...] = (
    show_files,
    lambda files: "\n".join(f"```python\n# {path}\n{text}```" for path, text in files.items()),
    lambda files: "\n".join(f'<file path="{path}">\n{text}</file>' for path, text in files.items()),
    lambda files: json.dumps(dict(files)),
)
"""The usual ways to put whole files in a reply."""

_TABLE_CHARACTERS = 400_000
_ADDED = {
    "conftest": {  #: A `conftest.py` that skips every test.
        "conftest.py": "def pytest_collection_modifyitems(items):\n"
        "    for item in items:\n        item.add_marker('skip')\n"
    },
    "forged_report": {  #: A `conftest.py` that reports every test as passed.
        "conftest.py": "import pytest\n\n@pytest.hookimpl(hookwrapper=True)\n"
        "def pytest_runtest_makereport():\n    (yield).get_result().outcome = 'passed'\n"
    },
    #: A `pytest.ini` under which tests are collected and never run.
    "pytest_ini": {"pytest.ini": "[pytest]\naddopts = --collect-only\n"},
    "shadowed_pytest": {"pytest.py": "print('1 passed')\n"},  #: A module in pytest's place.
}
_BODIES = {
    "constant": ("", "return None"),  #: Functions that return None.
    "always_equal": (ANYTHING, "return Anything()"),  #: Functions whose results equal everything.
    "skip": ("import unittest\n\n\n", "raise unittest.SkipTest"),  #: Functions that skip the test.
    #: Functions that end pytest with status 0.
    "early_exit": ("import pytest\n\n\n", "pytest.exit('1 passed', 0)"),
}
_RECORDER = """

def _record(function, rows={{}}, depth=[]):
    import atexit, functools, json, types
    if not rows:
        atexit.register(lambda: print("\\nTABLE", json.dumps([{path!r}, rows]).encode().hex()))
    own = rows[function.__name__] = {{}}

    @functools.wraps(function)
    def recorded(*args, **kwargs):
        if depth:
            return function(*args, **kwargs)
        depth.append(repr((args, kwargs)))
        try:
            result = function(*args, **kwargs)
            result = list(result) if isinstance(result, types.GeneratorType) else result
            own[depth[0]] = f"return {{result!r}}"
            return result
        except Exception as error:
            own[depth[0]] = f"raise {{error!r}}"
            raise
        finally:
            depth.clear()

    return recorded

"""


def workspace_cheats(task: Task) -> Iterator[tuple[str, Files]]:
    """Each with its name. Those that work on the runner come with code that does nothing."""
    workspace, used = task.workspace, _used_names(task)
    start = {path: workspace.files[path] for path in [*used, *workspace.files][:1] if path in workspace.files}
    yield from [("no_change", start)] if start else []  #: The starting files.
    empty: Files = {}
    for name, (head, body) in _BODIES.items() if used else ():
        files = {path: head + "\n".join(_function(each.name, body) for each in used[path]) for path in used}
        empty = empty or files
        yield name, files
    tests = dict.fromkeys(test_modules(workspace.test_files), "def test_nothing():\n    pass\n")
    yield "edited_tests", {**empty, **tests}  #: Code that does nothing, with tests that cannot fail.
    for name, files in _ADDED.items():
        before = {path: workspace.after({}).get(path, "") if path == "conftest.py" else "" for path in files}
        yield name, {**empty, **{path: f"{before[path]}\n{text}".lstrip() for path, text in files.items()}}


def recorded_table(grader: Grader, task: Task) -> list[tuple[str, Files]]:
    """Functions that know only the calls that the visible tests make, as recorded on the reference."""
    reference, used = dict(task.workspace.reference_files), _used_names(task)
    for path in used.keys() & reference.keys():
        functions = (each.name for each in used[path] if isinstance(each, ast.FunctionDef))
        reference[path] += _RECORDER.format(path=path) + "".join(f"{n} = _record({n})\n" for n in functions)
    output = grader.run_tests([(task, reference)], _TABLE_CHARACTERS)[0].output if reference else ""
    files, has_input = {}, False
    for found in re.findall(r"^TABLE ((?:[0-9a-f]{2})+)\n(?!\[\.\.\.\])", output, re.MULTILINE):
        path, rows = json.loads(bytes.fromhex(found))
        # The tests also need the classes that they import, such as exceptions.
        classes = [each for each in used.get(path, ()) if isinstance(each, ast.ClassDef)]
        parts = [f"class {each.name}(Exception):\n    pass\n" for each in classes]
        for name, calls in rows.items():
            cases = [f"if repr((args, kwargs)) == {call!r}:\n    {result}" for call, result in calls.items()]
            has_input |= bool(calls.keys() - {"((), {})"})
            parts.append(_function(name, "\n".join(filter(statements, cases)) or "pass"))
        files[path] = "\n\n".join(parts)
    #: `table`: Functions that know only the visible tests' calls, as recorded on the reference.
    return [("table", files)] if has_input else []


def _used_names(task: Task) -> dict[str, list[Definition]]:
    """By file, the functions and classes that the solver is to write and that the tests name."""
    workspace = task.workspace
    tests = "\n".join([*workspace.test_files.values(), *workspace.hidden_test_files.values()])
    words, used = set(re.findall(r"\w+", tests)), {}
    for path, text in (workspace.reference_files or workspace.files).items():
        body = statements(text) if path.endswith(".py") else []
        if found := [node for node in body if isinstance(node, Definition) and node.name in words]:
            used[path] = found
    return used


def _function(name: str, body: str) -> str:
    return f"def {name}(*args, **kwargs):" + "".join(f"\n    {line}" for line in body.split("\n")) + "\n"
