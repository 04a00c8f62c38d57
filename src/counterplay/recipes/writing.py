"""A recipe written out in full, with each key explained, for a user to edit."""

import textwrap
import tomllib
from collections.abc import Iterator
from itertools import takewhile
from typing import Any

import tomlkit

from counterplay.core.definition import Table
from counterplay.recipes.games import build_game, shipped_games
from counterplay.recipes.loading import SHIPPED, load_recipe, read_table, shipped_names
from counterplay.settings import Settings

LEGEND = "A key behind one # shows its default. Take the # away to change it."


def about(name: str) -> str:
    """The comment with which a shipped recipe opens."""
    lines = SHIPPED[name].read_text(encoding="utf-8").splitlines()
    return " ".join(line.lstrip("# ") for line in takewhile(lambda line: line.startswith("#"), lines))


def commented(name: str) -> str:
    """It extends nothing, and loads back to the same recipe in each arm."""
    recipe, table = load_recipe(name), read_table(name)
    unread = tuple(name for name in shipped_games() if name != recipe.definition.name)
    unread += () if build_game(recipe).needs_judge else ("judge",)
    if len(recipe.controller.profiles) == 1:  # it has no controller, and that table would ask for one
        unread += ("controller",)
    opening = _comment(about(name)) if name in shipped_names() else []
    lines = [*opening, *_comment(LEGEND), *_table(type(recipe), table, "", unread)]
    if arms := table.get("arms"):
        lines += ["", *_comment("Each arm is a set of changes to all of the above.")]
        lines.append(tomlkit.dumps({"arms": arms}).rstrip())
    return "\n".join(lines) + "\n"


def _table(schema: type[Settings], given: Table, prefix: str, unread: tuple[str, ...] = ()) -> Iterator[str]:
    inner = {}
    for key, field in schema.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, Settings):
            inner[key] = field.annotation  # after the plain keys, which TOML would else put in it
            continue
        yield from ("", *_comment(field.description or ""))
        if key in given:
            yield f"{key} = {_spelt(given[key])}"
        elif (default := field.get_default(call_default_factory=True)) is None:
            yield f"# {key} = (unset)"
        else:
            yield from (f"# {line}".rstrip() for line in f"{key} = {_spelt(default)}".split("\n"))
    for key, kind in inner.items():
        if key in given or key not in unread:
            yield from ("", "", f"[{prefix}{key}]")
            yield from _table(kind, given.get(key, {}), f"{prefix}{key}.")


def _comment(text: str) -> list[str]:
    return textwrap.wrap(" ".join(text.split()), 110, initial_indent="## ", subsequent_indent="## ")


def _spelt(value: Any) -> str:
    if isinstance(value, dict):
        pairs = (f"{tomlkit.key(key).as_string()} = {_spelt(item)}" for key, item in value.items())
        return "{" + ", ".join(pairs) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_spelt, value)) + "]"
    if isinstance(value, str) and "\n" in value and _survives(block := f"'''\n{value}'''", value):
        return block  # so that a prompt reads as the model will see it
    return str(tomlkit.item(value).as_string())


def _survives(spelling: str, value: str) -> bool:
    try:
        return tomllib.loads(f"value = {spelling}") == {"value": value}
    except tomllib.TOMLDecodeError:
        return False
