"""Reading Python source without running it."""

import ast
import warnings
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, TypeVar

Node = TypeVar("Node", bound=ast.AST)
Function = ast.FunctionDef | ast.AsyncFunctionDef
Definition = Function | ast.ClassDef


def statements(source: str) -> list[ast.stmt]:
    """A program's top-level statements. There are none if it is not Python."""
    try:
        with warnings.catch_warnings(action="ignore"):  # models write invalid escapes
            return ast.parse(source).body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return []


def signature(source: str, name: str) -> ast.arguments | None:
    """The parameters of a program's function, or those after `self` of a method of its `class Solution`."""
    found = None
    for node in statements(source) or statements(source.rstrip() + " pass"):
        is_class = isinstance(node, ast.ClassDef) and node.name == "Solution"
        for each in node.body if isinstance(node, ast.ClassDef) and is_class else [node]:
            if isinstance(each, Function) and each.name == name:
                found = each.args
                del found.args[: is_class and not each.decorator_list]
    return found


class Index:
    """The nodes of some statements by their type, from one walk: a script can hold a megabyte of data."""

    def __init__(self, body: Iterable[ast.AST]) -> None:
        self._nodes: defaultdict[type, list[Any]] = defaultdict(list)
        pending: list[Any] = list(body)
        for node in pending:
            kind = type(node)
            if kind is ast.Constant:
                continue
            self._nodes[kind].append(node)
            if kind is ast.List or kind is ast.Tuple:
                pending += node.elts
            elif kind is not ast.Name:
                pending += ast.iter_child_nodes(node)

    def __getitem__(self, kind: type[Node]) -> list[Node]:
        return self._nodes[kind]

    @property
    def read(self) -> set[str]:
        return {node.id for node in self[ast.Name] if type(node.ctx) is ast.Load}

    @property
    def imports(self) -> list[ast.Import | ast.ImportFrom]:
        return [*self[ast.Import], *self[ast.ImportFrom]]

    @property
    def bound(self) -> set[str]:
        kinds = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.ExceptHandler, ast.MatchAs)
        return {
            *(node.id for node in self[ast.Name] if type(node.ctx) is not ast.Load),
            *(node.name for kind in (*kinds, ast.MatchStar) for node in self._nodes[kind]),
            *(node.arg for node in self[ast.arg]),
            *(bound_by(alias) for alias in self[ast.alias]),
        }


def module_of(node: ast.ImportFrom) -> str:
    return "." * node.level + (node.module or "")


def bound_by(alias: ast.alias) -> str:
    return (alias.asname or alias.name).partition(".")[0]


def root_name(node: ast.AST) -> str:
    """The `a` of `a.b[0](c)`."""
    while isinstance(node, ast.Attribute | ast.Subscript | ast.Call):
        node = node.func if isinstance(node, ast.Call) else node.value
    return node.id if isinstance(node, ast.Name) else ""
