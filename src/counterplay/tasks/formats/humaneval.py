"""HumanEval: a function's head and docstring, and a test script that defines `check`."""

import ast

from counterplay.tasks.files.row import Fields
from counterplay.tasks.formats.fields import parse_python, required_text, text
from counterplay.tasks.record import Message, Task
from counterplay.tasks.suites import Script


def read(fields: Fields) -> Task:
    stub, test = required_text(fields, "prompt"), required_text(fields, "test")
    entry_point = required_text(fields, "entry_point").strip()
    body = text(fields, "canonical_solution")
    if any(isinstance(node, ast.FunctionDef) and node.name == "check" for node in _statements(test, "test")):
        test += f"\n\ncheck({entry_point})\n"
    return Task(
        id="",
        kind="function",
        prompt=(Message("user", stub),),
        entry_point=entry_point,
        stub=stub,
        tests=Script(_helpers(stub + body, stub.count("\n"), entry_point) + test),
        reference=stub + body if body else None,
    )


def _helpers(program: str, stub_lines: int, entry_point: str) -> str:
    """What the prompt defines besides the entry point. Tests use these, and must not get the solution's."""
    nodes = [node for node in _statements(program, "prompt") if node.lineno <= stub_lines]
    return "".join(f"{ast.unparse(node)}\n" for node in nodes if getattr(node, "name", "") != entry_point)


def _statements(source: str, name: str) -> list[ast.stmt]:
    return [node for node in ast.iter_child_nodes(parse_python(source, name)) if isinstance(node, ast.stmt)]
