"""Answer keys of math tasks: a user's own, GSM8K's and MATH's."""

import re
from typing import Any

from counterplay.tasks import limits
from counterplay.tasks.formats.fields import Unusable, scalar_text
from counterplay.tasks.latex import braces_balance, last_boxes

_PLACEHOLDER = re.compile(r"n/a|nan|null|tbd|todo|unknown|#[a-z/0]+[!?]?", re.IGNORECASE)
_LAYOUT = re.compile(r"\\(?:[dt]?frac|sqrt|text[a-z]*|math[a-z]+|mbox|boxed|left|right|q?quad)(?![a-z])")
_EMPTY_SET = re.compile(r"\\?\{\s*\\?\}|∅")
_UNFINISHED = re.compile(r"(?:[/^_=\\]|\d-|\\(?:[dt]?frac(?:\{[^{}]*\})?|sqrt))$")


def answer_key(value: Any) -> str:
    """The final answer alone, where the field may hold a whole worked solution."""
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    key = scalar_text(value, "answer").strip()
    if "####" in key:
        key = key.rpartition("####")[2].strip().partition("\n")[0].strip()
    elif boxes := last_boxes(key):
        key = ", ".join(boxes)
    if re.fullmatch(r"\(\d+(?:\.\d+)?\)", key):
        raise Unusable(f"its answer {key[:40]} may be a spreadsheet's negative; write it without brackets")
    if fault := key_fault(key):
        raise Unusable(fault)
    return key


def key_fault(key: str) -> str | None:
    """Why no reply could be checked against this key."""
    if not key.strip():
        return "its answer is empty"
    if len(key) > limits.MAX_ANSWER_CHARS:
        return f"its answer is longer than {limits.MAX_ANSWER_CHARS:,} characters"
    has_content = re.search(r"[^\W_]|∞", _LAYOUT.sub("", key)) or _EMPTY_SET.fullmatch(key)
    if not has_content or not braces_balance(key) or _PLACEHOLDER.fullmatch(key) or _UNFINISHED.search(key):
        return f"its answer is unreadable: {key[:40]!r}"
    return None
