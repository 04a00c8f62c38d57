"""Read descriptions from the package's source: docstrings, and notes.

A note is a comment that begins with `#:`. It describes a name that is a string in the code, such as a metric
or a key of some JSON. That is the first string on its own line or, if it stands alone, on the next line of
code. A line that begins with `*(` gives all of its strings. A note may instead open with its names, as in
"`low`, `high`: The interval."
"""

import ast
import inspect
import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import counterplay

Notes = list[tuple[tuple[str, ...], str]]
"""Each text, after the names that it describes."""

_NAMED = re.compile(r"(`[^`]+`(?:, `[^`]+`)*): (.+)")
_STRING = re.compile(r'"([^"]+)"')


@cache
def read(module: str) -> tuple[ast.Module, list[str]]:
    """The tree and the lines of a module, which is named without `counterplay.`."""
    path = Path(counterplay.__file__).parent.joinpath(*module.split("."))
    text = (path / "__init__.py" if path.is_dir() else path.with_suffix(".py")).read_text(encoding="utf-8")
    return ast.parse(text), text.split("\n")


def members(parent: ast.Module | ast.ClassDef) -> dict[str, tuple[ast.stmt, str]]:
    """What it defines, each with its docstring. That of a field or a constant follows it."""
    found = {}
    for node, following in zip(parent.body, [*parent.body[1:], None], strict=True):
        match node:
            case ast.ClassDef() | ast.FunctionDef() | ast.AsyncFunctionDef():
                found[node.name] = node, ast.get_docstring(node) or ""
            case ast.AnnAssign(target=ast.Name(name)) | ast.Assign(targets=[ast.Name(name)]):
                is_described = isinstance(following, ast.Expr) and isinstance(following.value, ast.Constant)
                found[name] = node, inspect.cleandoc(following.value.value) if is_described else ""
    return found


def find(place: str) -> tuple[ast.stmt, str]:
    """The definition at `module:Name.member`, and its docstring."""
    module, _, names = place.partition(":")
    node, text = read(module)[0], ""
    for name in names.split("."):
        node, text = members(node)[name]
    return node, text


def docstring(place: str) -> str:
    return required(find(place)[1], place)


def required(text: str | None, what: str) -> str:
    if not text:
        raise LookupError(f"{what} has no description, and the reference needs one.")
    return text


def fields(place: str, prefix: str = "") -> Notes:
    """Those of a class."""
    return [
        ((prefix + name,), required(text, f"{place}.{name}"))
        for name, (node, text) in members(find(place)[0]).items()
        if isinstance(node, ast.AnnAssign)
    ]


def notes(*places: str) -> Notes:
    """Those inside these definitions, or anywhere in a module."""
    found: Notes = []
    for place in places:
        module, _, name = place.partition(":")
        lines = read(module)[1]
        if name:
            node = find(place)[0]
            lines = lines[node.lineno - 1 : node.end_lineno]
        found += required(_notes_in(lines), place)
    return found


def _notes_in(lines: list[str]) -> Notes:
    found, waiting = [], []
    for line in lines:
        code, _, comment = (part.strip() for part in line.partition("#: "))
        if comment and (code or not waiting or _NAMED.match(comment)):
            waiting.append(comment)
        elif comment:
            waiting[-1] += f" {comment}"
        while code and waiting:
            if named := _NAMED.fullmatch(text := waiting.pop(0)):
                found.append((tuple(re.findall("`(.+?)`", named[1])), named[2]))
            else:
                strings = required(_STRING.findall(code), f"What the note {text!r} is on")
                found.append((tuple(strings if code.startswith("*(") else strings[:1]), text))
    return found


def covering(found: Notes, names: Iterable[str]) -> Notes:
    """These notes, if they describe all of the names and no others."""
    if differing := {name for described, _ in found for name in described} ^ set(names):
        raise LookupError(
            f"These lack a `#:` note, or have one and are gone: {', '.join(sorted(differing))}."
        )
    return found
