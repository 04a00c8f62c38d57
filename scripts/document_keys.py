"""Rewrite the reference of keys in docs/recipes.md from the schema: python scripts/document_keys.py"""

import json
from pathlib import Path
from typing import Literal, get_args, get_origin

from pydantic.fields import FieldInfo

from counterplay.recipes.games import schema_with
from counterplay.recipes.schema import keys

PAGE = Path(__file__).parent.parent / "docs" / "recipes.md"
MARK = "<!-- The rest of this page is written by scripts/document_keys.py. -->\n"
BOUNDS = {"gt": ">", "ge": "≥", "lt": "<", "le": "≤"}


def default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    value = field.get_default(call_default_factory=True)
    if isinstance(value, str) and "\n" in value:
        return "built in"
    return "unset" if value is None else f"`{json.dumps(value)}`"


def allowed(field: FieldInfo) -> str:
    if get_origin(field.annotation) is Literal:
        return ", ".join(f"`{choice}`" for choice in get_args(field.annotation))
    bounds = ((sign, getattr(rule, name, None)) for rule in field.metadata for name, sign in BOUNDS.items())
    return ", ".join(f"{sign} {bound}" for sign, bound in bounds if bound is not None)


def reference() -> str:
    fields, sections = keys(schema_with()), {}
    for key, field in fields.items():
        if not any(other.startswith(f"{key}.") for other in fields):
            table, _, name = key.rpartition(".")
            cells = (f"`{name}`", default(field), allowed(field), " ".join((field.description or "").split()))
            sections.setdefault(table, []).append(" | ".join(cell.replace("|", "\\|") for cell in cells))
    lines = []
    for table, rows in sections.items():
        lines += ["", f"### `[{table}]`" if table else "### Top level", ""]
        if table and (about := fields[table.removesuffix(".NAME")].description):
            lines += [" ".join(about.split()), ""]
        lines += ["| Key | Default | Range | Is |", "|---|---|---|---|", *(f"| {row} |" for row in rows)]
    return "\n".join(lines) + "\n"


def page() -> str:
    return PAGE.read_text(encoding="utf-8").partition(MARK)[0] + MARK + reference()


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
