"""Every key of a recipe, from the settings models."""

import json
from collections.abc import Iterator
from typing import Literal, get_args, get_origin

from pydantic.fields import FieldInfo

from counterplay.recipes.games import schema_with, shipped_games
from counterplay.recipes.schema import keys
from counterplay.runs.config import may_change

from .layout import code, fence, prose, table
from .source import required

_BOUNDS = {"gt": ">", "ge": "≥", "lt": "<", "le": "≤"}


def page() -> Iterator[str]:
    fields, tables = keys(schema_with()), {}
    for key, field in fields.items():
        if not any(other.startswith(f"{key}.") for other in fields):
            tables.setdefault(key.rpartition(".")[0], {})[key] = field
    yield "# Settings"
    yield (
        "Each heading is a table of a recipe. On the command line, write a key as `--set schedule.rounds=4`. "
        'A run resumes after a change only if the key has "yes" under Resume.'
    )
    for name, own in tables.items():
        yield f"## {name or 'Top level'}"
        yield prose(fields[name.removesuffix(".NAME")].description or "") if name else ""
        yield table(("Key", "Default", "Range", "Resume", "Meaning"), (_row(*each) for each in own.items()))
    yield "## Built-in prompts"
    for key, field in fields.items():
        if _is_long(field):
            yield from (f"### {key}", fence("jinja", field.default))


def _row(key: str, field: FieldInfo) -> tuple[str, ...]:
    is_free = any(may_change(key, game) for game in shipped_games().values())
    meaning = required(field.description, key)
    return code(key.rpartition(".")[2]), _default(key, field), _range(field), "yes" * is_free, meaning


def _is_long(field: FieldInfo) -> bool:
    return isinstance(field.default, str) and "\n" in field.default


def _default(key: str, field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    if _is_long(field):
        return f"[built in](#{key.replace('.', '')})"
    value = field.get_default(call_default_factory=True)
    return "unset" if value is None else code(json.dumps(value))


def _range(field: FieldInfo) -> str:
    if get_origin(field.annotation) is Literal:
        return code(*get_args(field.annotation))
    bounds = ((sign, getattr(rule, name, None)) for rule in field.metadata for name, sign in _BOUNDS.items())
    return ", ".join(f"{sign} {bound}" for sign, bound in bounds if bound is not None)
