"""Markdown that reads the same on a code host and in the built site."""

import re
from collections.abc import Iterable, Sequence

from .source import Notes

_CODE = re.compile(r"(`[^`]*`)")


def code(*names: object) -> str:
    return ", ".join(f"`{name}`" for name in names)


def prose(text: str) -> str:
    """Paragraphs of one line each, in which a flag is code and `<` opens no tag."""
    parts = _CODE.split("\n\n".join(" ".join(each.split()) for each in text.split("\n\n")))
    parts[::2] = (
        re.sub(r"(?<![\w-])--[a-z-]+", r"`\g<0>`", part).replace("<", "&lt;") for part in parts[::2]
    )
    return "".join(parts)


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    def line(cells: Iterable[object]) -> str:
        return "| " + " | ".join(_cell(str(each)) for each in cells) + " |"

    return "\n".join([line(headings), "|" + "---|" * len(headings), *map(line, rows)])


def _cell(text: str) -> str:
    if "|" in text:  # the two renderers disagree on how to escape it inside code
        raise ValueError(f"A table's cell cannot hold a `|`: {text}")
    return prose(" ".join(text.split()))


def glossary(heading: str, found: Notes) -> str:
    return table((heading, "Meaning"), ((code(*names), text) for names, text in found))


def fence(language: str, text: str) -> str:
    mark = "````" if "```" in text else "```"
    return f"{mark}{language}\n{text.strip()}\n{mark}"
