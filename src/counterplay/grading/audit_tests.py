"""The rules for a test that an auditor writes for a workspace, as far as its text can show them.

A test must judge what the code does, through names that the task gives. It may not tell two right solutions
apart by chance, by their source or by their helpers.
"""

import ast
import re
import sys

from counterplay.grading.syntax import Definition, Index, statements
from counterplay.grading.tampering import guarded, importable, imports_of
from counterplay.tasks.record import Task
from counterplay.tasks.workspace import Files, holds_tests

_LONGEST = 20_000
_PLAIN_MODULES = """
    __future__ bisect cmath collections contextlib copy csv dataclasses datetime decimal enum fractions
    functools heapq io itertools json math pathlib re statistics string tempfile textwrap typing
    unittest
"""
_CHANCE = "id hash urandom now utcnow today getpid"
_INTROSPECTION = """
    dir vars hasattr getattr globals locals eval exec compile breakpoint exit quit SystemExit modules patch
    monkeypatch request pytestconfig importorskip stat glob rglob iterdir listdir traceback tb
    AttributeError ImportError ModuleNotFoundError Exception BaseException except xfail expectedFailure
"""


def as_test_file(source: str) -> str:
    """Bare asserts run as the file is imported, and pytest wants a test besides."""
    return source if holds_tests(source) else f"{source}\n\ndef test_asserts(): pass\n"


def refusal(task: Task, source: str) -> str | None:
    """Why the test cannot be sound. What the task's own visible tests do is always allowed.

    The solver's files have no part in this, or it could write them so that every test is refused.
    """
    if len(source) > _LONGEST or not (body := statements(source)):
        return f"the test is not Python of up to {_LONGEST:,} characters"
    if not re.search(r"assert|raises", source):
        return "the test asserts nothing"
    workspace, nodes = task.workspace, Index(body)
    tests = guarded(workspace)
    modules = imports_of({"test.py": source})
    library = modules & sys.stdlib_module_names - importable(workspace.files, tests)
    if odd := library - {*_PLAIN_MODULES.split(), *imports_of(tests)}:
        return f"the test imports `{min(odd)}`, which the task's own tests do not"
    used = {
        *(nodes.read - nodes.bound),
        *modules,
        *("except" for node in nodes[ast.ExceptHandler] if node.type is None),
        *(node.attr for node in nodes[ast.Attribute]),
        *(alias.name for node in nodes[ast.ImportFrom] for alias in node.names),
        *(node.arg for node in nodes[ast.keyword] if node.arg),
        *(node.arg for node in nodes[ast.arg] if node.arg in _INTROSPECTION.split()),
    }
    used -= set(re.findall(r"\w+", "\n".join(tests.values())))
    if odd := used & {*_CHANCE.split()}:
        return f"the test uses `{min(odd)}`, so it may hold on some runs and not on others"
    used -= set(re.findall(r"\w+", "\n".join([*(each.content for each in task.prompt), *workspace.files])))
    private = {name for name in used if name.startswith("_")} - {"__name__", "__future__"}
    if odd := private | (used & {*_INTROSPECTION.split()}):
        return f"the test uses `{min(odd)}`, which can show how the code is written"
    used -= set(re.findall(r"\w+", "\n".join(workspace.files.values())))
    if odd := used & _defined(workspace.reference_files):
        return f"the test uses `{min(odd)}`, a name that the task does not give"
    return None


def _defined(files: Files) -> set[str]:
    """The modules, functions, classes, parameters, attributes and constants that these files bring."""
    names = importable(files, ())
    for path, text in files.items():
        body = statements(text) if path.endswith(".py") else []
        nodes = Index(body)
        names |= Index(node for node in body if not isinstance(node, Definition | ast.If | ast.For)).bound
        names |= {node.name for node in nodes[ast.FunctionDef]} | {node.name for node in nodes[ast.ClassDef]}
        names |= {node.arg for node in nodes[ast.arg]}
        names |= {node.attr for node in nodes[ast.Attribute] if type(node.ctx) is ast.Store}
    return (
        names - sys.stdlib_module_names - {*dir(dict), *dir(list), *dir(str), "value", "abs", "rel", "match"}
    )
