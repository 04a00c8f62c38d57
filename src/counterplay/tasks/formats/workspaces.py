"""A workspace from a row's fields."""

import re
from typing import Any

from counterplay.tasks.files import Fields
from counterplay.tasks.formats.fields import Unusable, decoded, is_missing, list_of, text
from counterplay.tasks.settings import WORKSPACE_FIELDS
from counterplay.tasks.workspace import Workspace, inner_path, test_modules, unfit

FAULT = "folder fault"
"""The field in which the reader of a task folder says why it makes no task. No column's name has a space."""
_IMAGE = re.compile(r"\w[\w./:@+-]*")


def is_workspace(fields: Fields) -> bool:
    """In a table of mixed kinds every row has every column, so only what they hold can tell."""
    return any(file_map(fields.get(name), name) for name in ("test_files", "hidden_test_files"))


def read_workspace(fields: Fields) -> Workspace:
    files, tests, hidden, reference = (_files(fields.get(name), name) for name in WORKSPACE_FIELDS)
    if not test_modules(tests) and not test_modules(hidden):
        raise Unusable("none of its test files is a Python file with a test in it")
    if fault := unfit(files | reference | tests | hidden):
        raise Unusable(fault)
    image = text(fields, "image").strip() if isinstance(fields.get("image"), str) else ""
    if image and not _IMAGE.fullmatch(image):
        raise Unusable(f"'image' must name a container image, not {image[:40]!r}")
    # Data sets often repeat the tests among the other files.
    files, reference = (
        {path: each[path] for path in each if path not in tests} for each in (files, reference)
    )
    return Workspace(files, tests, hidden, reference, tuple(list_of(fields, "withheld", str)), image or None)


def file_map(value: Any, name: str, keeps_null: bool = False) -> dict[str, Any]:
    """Paths with their text, from an object, from JSON in a cell, or from a list of pairs.

    Arrow gives each row's object every path that any row has, so a null is no file unless `keeps_null`.
    """
    value = decoded(value, name) or {}
    if isinstance(value, list):
        pairs = [_pair(each) for each in value]
        value = dict(filter(None, pairs)) if all(pairs) else None
    if not isinstance(value, dict) or not all(isinstance(path, str) for path in value):
        raise Unusable(f"'{name}' must map each path to the text of its file")
    for path, content in value.items():
        if not isinstance(content, str) and not is_missing(content):
            raise Unusable(f"in '{name}', {path[:80]!r} must be text, not {type(content).__name__}")
    files = {path: content if isinstance(content, str) else None for path, content in value.items()}
    return {path: content for path, content in files.items() if keeps_null or content is not None}


def _pair(item: Any) -> tuple[str, Any] | None:
    if isinstance(item, dict):
        keys = next((each for each in (("path", "content"), ("key", "value")) if item.keys() >= {*each}), ())
        item = [item[key] for key in keys]
    is_pair = isinstance(item, list | tuple) and len(item) == 2 and isinstance(item[0], str)
    return (item[0], item[1]) if is_pair else None


def _files(value: Any, name: str) -> dict[str, str]:
    files: dict[str, str] = {}
    for path, content in file_map(value, name).items():
        if (plain := inner_path(path)) is None:
            raise Unusable(f"in '{name}', {path[:80]!r} is not a relative path inside the workspace")
        if files.setdefault(plain, content) != content:
            raise Unusable(f"'{name}' has {plain[:80]!r} twice")
    return files
