"""HumanEval: a function's head and docstring, and a test script that defines `check` but never calls it."""

import ast

from counterplay.tasks.files.row import Fields
from counterplay.tasks.formats import own
from counterplay.tasks.formats.fields import parse_python, required_text, text
from counterplay.tasks.record import Message, Task
from counterplay.tasks.suites import Script


def read(fields: Fields) -> Task:
    stub, test = required_text(fields, "prompt"), required_text(fields, "test")
    entry_point = required_text(fields, "entry_point").strip()
    if not own.is_stub(stub, entry_point):  # a user's own task, with `test` for `tests`
        return own.read({**fields, "tests": test})
    body = text(fields, "canonical_solution")
    statements = ast.iter_child_nodes(parse_python(test, "test"))
    if any(isinstance(node, ast.FunctionDef) and node.name == "check" for node in statements):
        test += f"\n\ncheck({entry_point})\n"
    return Task(
        id="",
        kind="function",
        prompt=(Message("user", stub),),
        entry_point=entry_point,
        stub=stub,
        tests=Script(test),
        reference=stub + body if body else None,
    )
