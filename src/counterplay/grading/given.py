"""The code that comes with a task, and which names its tests may take from a solution.

A solution must not get to supply `abs`, `math` or a helper from the prompt, or it would be handed
the expected values, and would decide its own verdict.
"""

import ast
import builtins
import symtable
import sys
from dataclasses import dataclass
from functools import lru_cache


@dataclass(frozen=True)
class Given:
    for_solution: str
    """The stub, without what the solution is to write."""
    for_tests: str
    """Of that, all but the classes: their instances have to live with the solution."""


@lru_cache(maxsize=1024)
def read_stub(stub: str, entry_point: str | None) -> Given:
    kept = [node for node in _parse_stub(stub) if not _is_to_write(node, entry_point)]
    return Given(
        "\n".join(map(ast.unparse, kept)),
        "\n".join(ast.unparse(node) for node in kept if not isinstance(node, ast.ClassDef)),
    )


def _parse_stub(stub: str) -> list[ast.stmt]:
    for source in (stub, stub.rstrip() + " pass"):  # a stub may end at the colon of a signature
        if body := _statements(source):
            return body
    return []


def _statements(source: str) -> list[ast.stmt]:
    try:
        return ast.parse(source).body
    except (SyntaxError, ValueError):
        return []


def _is_to_write(node: ast.stmt, entry_point: str | None) -> bool:
    if isinstance(node, ast.ClassDef):
        return node.name in (entry_point, "Solution")
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
        is_empty = all(
            isinstance(line, ast.Pass)
            or (isinstance(line, ast.Expr) and isinstance(line.value, ast.Constant))
            for line in node.body
        )
        return is_empty or node.name == entry_point
    return not isinstance(node, ast.Import | ast.ImportFrom | ast.Assign | ast.AnnAssign)


def free_names(source: str) -> set[str]:
    """The global names that the source reads and never binds."""
    top = symtable.symtable(source, "tests", "exec")
    read: set[str] = set()
    pending = [top]
    while pending:
        scope = pending.pop()
        pending += scope.get_children()
        read |= {name.get_name() for name in scope.get_symbols() if name.is_global() and name.is_referenced()}
    return read - {name.get_name() for name in top.get_symbols() if name.is_assigned() or name.is_imported()}


def divide_names(free: set[str], setup: str, reference: str) -> tuple[str, tuple[str, ...]]:
    """Imports for the free names that have a trusted source, and the names that are left to the solution."""
    statements = _statements(reference) + _statements(setup)
    defined = {name for node in statements for name in _defined_by(node)}
    imports = {name: f"import {name}" for name in free if name in sys.stdlib_module_names}
    for node in statements:
        if isinstance(node, ast.Import | ast.ImportFrom):
            imports |= {(alias.asname or alias.name).split(".")[0]: ast.unparse(node) for alias in node.names}
    trusted = sorted((free & imports.keys()) - defined)
    wanted = {name for name in free if name in defined or not hasattr(builtins, name)} - set(trusted)
    return "\n".join(imports[name] for name in trusted), tuple(sorted(wanted))


def _defined_by(node: ast.stmt) -> list[str]:
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        return [node.name]
    targets = node.targets if isinstance(node, ast.Assign) else []
    return [target.id for target in targets if isinstance(target, ast.Name)]
