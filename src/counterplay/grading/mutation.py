"""Small changes to a program, each of which may be a bug. Nothing here runs it.

A change replaces one token in the text as it was written, so that layout gives no mutant away.
"""

import ast
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate
from typing import Literal

BugKind = Literal[
    "constant",  #: An integer changes by 1, or a truth value flips.
    "operator",  #: One of `+`, `*`, `and` and the like changes.
    "comparison",  #: `<` becomes `<=`, `==` becomes `!=`, and the like.
    "function",  #: `min` becomes `max`, `any` becomes `all`, and the like.
    "variable",  #: One local name takes the place of another.
]
"""The kinds of change that `mutations` makes."""

_OPERATORS = {
    "+": "-",
    "-": "+",
    "*": "+",
    "//": "*",
    "/": "*",
    "%": "//",
    "**": "*",
    "and": "or",
    "or": "and",
}
_COMPARISONS = {"<": "<=", "<=": "<", ">": ">=", ">=": ">", "==": "!=", "!=": "==", "in": "not in"}
_FUNCTIONS = {"min": "max", "any": "all", "lower": "upper", "floor": "ceil", "startswith": "endswith"}
_FUNCTIONS |= {new: old for old, new in _FUNCTIONS.items()}
_SYMBOL = re.compile(rb"[\s()]*([^\s()]+?)=?[\s()]*")
_COMPARATOR = re.compile(rb"[\s()]*([^\s()]+)[\s()]*")
_LONGEST = 20_000


@dataclass(frozen=True)
class Mutation:
    kind: BugKind
    start: int
    end: int
    """In bytes, as the parser counts."""
    text: str

    def apply(self, program: str) -> str:
        source = program.encode()
        return (source[: self.start] + self.text.encode() + source[self.end :]).decode()


@lru_cache(maxsize=4096)
def mutations(program: str) -> tuple[Mutation, ...]:
    """Every small change that could plant a bug in a program. There are none if it is not Python."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(program if len(program) <= _LONGEST else "")
        return tuple(_Source(program.encode()).mutations(tree))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return ()


class _Source:
    def __init__(self, source: bytes) -> None:
        self._source = source
        self._lines = [0, *accumulate(map(len, source.splitlines(keepends=True)))]

    def mutations(self, tree: ast.AST) -> Iterator[Mutation]:
        # Before Python 3.12, the places of what is inside an f-string are not exact.
        quoted = {id(n) for node in ast.walk(tree) if isinstance(node, ast.JoinedStr) for n in ast.walk(node)}
        for node in ast.walk(tree):
            if id(node) not in quoted:
                yield from self._of(node, quoted)

    def _of(self, node: ast.AST, quoted: set[int]) -> Iterator[Mutation]:
        match node:
            case ast.Constant(bool(value)):
                yield Mutation("constant", *self._span(node), str(not value))
            case ast.Constant(int(value)):
                for other in (value + 1, value - 1)[: 1 + (value > 0)]:
                    yield Mutation("constant", *self._span(node), str(other))
            case ast.BinOp(left, _, right) | ast.AugAssign(left, _, right) | ast.BoolOp(_, [left, right, *_]):
                yield from self._between("operator", left, right, _SYMBOL, _OPERATORS)
            case ast.Compare(left, _, [right, *_]):
                yield from self._between("comparison", left, right, _COMPARATOR, _COMPARISONS)
            case ast.Call(ast.Name(name) | ast.Attribute(_, name) as function) if name in _FUNCTIONS:
                end = self._span(function)[1]
                yield Mutation("function", end - len(name), end, _FUNCTIONS[name])
            case ast.FunctionDef():
                uses = [n for n in ast.walk(node) if isinstance(n, ast.Name) and id(n) not in quoted]
                own = [each.arg for each in node.args.args if each.arg != "self"]
                own = list(dict.fromkeys(own + [n.id for n in uses if isinstance(n.ctx, ast.Store)]))
                for use in uses if len(own) > 1 else ():
                    if use.id in own and isinstance(use.ctx, ast.Load):
                        # One that is bound earlier, where there is one: a NameError is too easy to catch.
                        yield Mutation("variable", *self._span(use), own[abs(own.index(use.id) - 1)])

    def _between(
        self, kind: BugKind, left: ast.expr, right: ast.expr, symbol: re.Pattern[bytes], swaps: dict[str, str]
    ) -> Iterator[Mutation]:
        found = symbol.fullmatch(self._source, self._span(left)[1], self._span(right)[0])
        if found and (other := swaps.get(found[1].decode())):
            yield Mutation(kind, *found.span(1), other)

    def _span(self, node: ast.expr) -> tuple[int, int]:
        start = self._lines[node.lineno - 1] + node.col_offset
        return start, self._lines[(node.end_lineno or 1) - 1] + (node.end_col_offset or 0)
