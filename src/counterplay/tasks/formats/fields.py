"""Typed values from a row's fields, whether the file kept their types or made text of them."""

import ast
import json
import math
import re
import warnings
from decimal import Decimal
from typing import Any

from counterplay.tasks import limits
from counterplay.tasks.files import Fields, column_name, nests_too_deeply

# In JSON, `\f`, `\b`, `\t`, `\r` and `\n` are control characters, so a single backslash is lost.
_LOST_BACKSLASH = re.compile(
    r"[\f\x08](?:rac|box|orall|oxed|eta|inom|egin|ar|ig[a-z]*|mod|oldsymbol|ullet|f|ot)(?![a-z])"
    r"|(?<=[^\n\t])\t(?:imes|heta|riangle|ilde)(?![a-z])|\t(?:ext[a-z]*|frac)\{|^\t(?:heta|an)\b"
    r"|\r(?:ight|ightarrow|ho|angle|floor|ceil)(?![a-z])|\n(?:abla|otin)(?![a-z])"
    r"|\$[^$\n\t]*(?:\t(?:an|au|o|op)|\n(?:eq?|u|eg|ot|mid))(?![a-z.):])[^$\n]*\$|\neq -?\d"
)
_ESCAPES = {"\f": "f", "\b": "b", "\t": "t", "\r": "r", "\n": "n"}


class Unusable(Exception):
    """The row makes no task. It is left out, and the message is the reason."""


def is_missing(value: Any) -> bool:
    """Null, or the NaN that pandas writes for it."""
    return value is None or (isinstance(value, float) and math.isnan(value))


def scalar_text(value: Any, name: str) -> str:
    """Text or a number as text, with no trace of a float column: `7`, not `7.0`."""
    if is_missing(value):
        return ""
    if isinstance(value, float | Decimal) and math.isfinite(value):
        digits = format(Decimal(str(value)), "f")
        return digits.rstrip("0").rstrip(".") if "." in digits else digits
    if isinstance(value, dict | list | bytes):
        raise Unusable(f"'{name}' must be text or a number, not {type(value).__name__}")
    return str(value)


def id_text(value: Any, name: str) -> str:
    """An id, which a spreadsheet may have padded or made `7.0`."""
    return re.sub(r"^(\d+)\.0$", r"\1", scalar_text(value, name).strip())


def text(fields: Fields, name: str) -> str:
    """The field with newlines for line ends; empty if it is missing or blank."""
    value = scalar_text(fields.get(name), name)
    return value.replace("\r\n", "\n") if value.strip() else ""


def required_text(fields: Fields, name: str) -> str:
    if value := text(fields, name):
        return value
    raise Unusable(f"'{name}' is missing or empty")


def decoded(value: Any, name: str) -> Any:
    """A list or object that may be held in a string, as JSON or as Python prints it. None if empty."""
    if not isinstance(value, str):
        return None if is_missing(value) else value
    if not value.strip():
        return None
    try:
        try:
            value = json.loads(value, strict=False)
        except json.JSONDecodeError:
            value = ast.literal_eval(parse_python(value.strip(), name, mode="eval"))
    except (Unusable, ValueError, TypeError, RecursionError):
        raise Unusable(f"'{name}' is not valid JSON") from None
    if nests_too_deeply(value):
        raise Unusable(f"'{name}' is nested more than {limits.MAX_NESTING} levels deep")
    return value


def nested(fields: Fields, name: str) -> Any:
    """The value of a column, or of `column.key.0`: the key of an object in it, or the index of a list."""
    if name in fields:  # as in a table that was flattened
        return fields[name]
    column, *steps = name.split(".")
    value = fields.get(column)
    for step in steps:
        try:
            value = decoded(value, column)
        except Unusable:
            return None
        items = (
            enumerate(value) if isinstance(value, list) else value.items() if isinstance(value, dict) else ()
        )
        value = next((item for key, item in items if column_name(str(key)) == step), None)
    return value


def lost_backslash(value: str) -> str | None:
    """The LaTeX command that JSON has made into a control character, if there is one."""
    found = _LOST_BACKSLASH.search(value)
    command = found and re.search(r"([\f\x08\t\r\n])([a-z]+)", found[0])
    return f"\\{_ESCAPES[command[1]]}{command[2]}" if command else None


def list_of(fields: Fields, name: str, item: type) -> list[Any]:
    items = decoded(fields.get(name), name) or []
    if not isinstance(items, list) or not all(isinstance(each, item) for each in items):
        raise Unusable(f"'{name}' must be a list of {'objects' if item is dict else 'strings'}")
    return items


def parse_python(source: str, name: str, mode: str = "exec") -> ast.AST:
    try:
        with warnings.catch_warnings(action="ignore"):  # old code is full of invalid escapes
            tree: ast.AST = ast.parse(source, mode=mode)
    except SyntaxError as error:
        raise Unusable(f"'{name}' is not valid Python: {error.msg} (its line {error.lineno})") from None
    except (ValueError, RecursionError, MemoryError):
        raise Unusable(f"'{name}' is not valid Python, or is nested too deeply") from None
    return tree
