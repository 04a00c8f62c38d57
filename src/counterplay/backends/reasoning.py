"""How a model's family writes its private reasoning, as its own chat template shows it."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from counterplay.core.sampling import CLOSE, OPEN

TAG = re.compile(r"<[^<>\s]+>|\[[^\[\]\s]+\]")

USUAL_TAGS = (
    ("<|channel>thought\n", "\n<channel|>"),
    ("[THINK]", "[/THINK]"),
    (f"{OPEN}\n", f"\n{CLOSE}\n\n"),
)
"""Gemma 4's, Magistral's and DeepSeek-R1's, for the templates that never print a reply's reasoning."""

_FIELDS = ("reasoning_content", "thinking", "reasoning")
_THOUGHT, _ANSWER = "Hmmm", "Goodbye"

Tail = Callable[..., str]
"""What the template prints after a user's message, given an assistant's message or None, and arguments."""


@dataclass(frozen=True)
class Markup:
    """A whole reply is `open`, its reasoning, `close`, `header` and its public text."""

    open: str
    close: str
    header: str
    """Empty, unless the family writes in channels, of which only the one with this header is public."""
    is_opened: bool
    """Whether the prompt has written `open`."""
    is_closed: bool
    """Whether the prompt has written `close`, as it does with thinking switched off."""
    lead: str
    """What comes between the prompt and the public text of a reply that does not reason."""


def find_markup(tokenizer: Any, tail: Tail) -> Markup | None:
    """None if nothing says that the model reasons."""
    found = _as_printed(tail) or _as_declared(tokenizer)
    if not found:
        return None
    open, close, header = found
    prompt, unthinking = tail(None), tail(None, enable_thinking=False)
    is_opened = prompt.rstrip().endswith(open.strip())
    lead = unthinking.partition(prompt)[2] if prompt else ""
    is_closed = prompt.rstrip().endswith(close.strip()) and not header
    return Markup(open, close, header, is_opened, is_closed, lead or close * is_opened + header)


def _as_printed(tail: Tail) -> tuple[str, str, str] | None:
    reply = {"role": "assistant", "content": _ANSWER}
    prompt, plain, thought = (
        tail(each, enable_thinking=True).partition(_ANSWER)[0]
        for each in (None, reply, reply | dict.fromkeys(_FIELDS, _THOUGHT))
    )
    before, is_printed, close = thought.partition(_THOUGHT)
    if not (is_printed and before.startswith(prompt) and TAG.search(close)):
        return None
    open = before.removeprefix(prompt)
    if not open.strip() and (tags := TAG.findall(prompt)):
        open = before[before.rindex(tags[-1]) :]
    header = plain.removeprefix(prompt)
    if not (header.strip() and close.endswith(header) and close.removesuffix(header).strip()):
        header = ""
    return (open, close.removesuffix(header), header) if open.strip() else None


def _as_declared(tokenizer: Any) -> tuple[str, str, str] | None:
    fields = (tokenizer.response_template or {}).get("fields", {})
    for field in (fields[name] for name in _FIELDS if name in fields):
        if isinstance(field.get("open"), str) and isinstance(field.get("close"), str):
            return field["open"], field["close"], ""
    known = "".join([str(tokenizer.chat_template), *tokenizer.get_added_vocab()])
    return next(((a, b, "") for a, b in USUAL_TAGS if TAG.findall(a)[0] in known or b.strip() in known), None)
