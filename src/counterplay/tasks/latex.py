"""Braces and boxes in LaTeX, for answer keys and replies alike. Linear in the text."""

import re

_BOX = re.compile(r"\\(?:boxed|fbox|framebox)(?![a-zA-Z])\s*")
_BRACE = re.compile(r"\\.|[{}]", re.DOTALL)
_UNBRACED = re.compile(r"[^\s$]+")
_LISTED = re.compile(r"(?:[\s,$]|\\[()\[\], ]|\\q?quad|\\text\{|\}|and|or)*+")


def braces_balance(text: str) -> bool:
    return group_end("{" + text + " }", 0) == len(text) + 3


def group_end(text: str, start: int) -> int | None:
    """The index after the brace that closes the one at `start`."""
    depth = 0
    for token in _BRACE.finditer(text, start):
        depth += {"{": 1, "}": -1}.get(token[0], 0)
        if depth == 0:
            return token.end()
    return None


def last_boxes(text: str) -> list[str] | None:
    """The last box, after those that only a comma or an "and" parts from it: they are one answer.

    None where there is no box. Empty where the last one is empty or is never closed.
    """
    openings = list(_BOX.finditer(text))
    if not openings:
        return None
    boxes: list[str] = []
    limit = len(text)
    for opening in reversed(openings):
        content, rest = _open_box(text[opening.end() : limit])
        if not content or (boxes and not _LISTED.fullmatch(rest)):
            break
        boxes.append(content)
        limit = opening.start()
    return list(dict.fromkeys(boxes))[::-1]


def _open_box(text: str) -> tuple[str, str]:
    """The content that `text` begins with, and what follows it."""
    if text.startswith("{"):
        end = group_end(text, 0)
        return (text[1 : end - 1].strip(), text[end:]) if end else ("", "")
    word = _UNBRACED.match(text)
    return (re.sub(r"\\[)\]].*", "", word[0]).rstrip(".,"), text[word.end() :]) if word else ("", "")
