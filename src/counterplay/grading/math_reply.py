"""The final answer of a reply that has no box."""

import re

_WINDOW = 4_000
"""How much text is searched for one answer, which keeps the patterns below cheap."""
_ANNOUNCEMENT = re.compile(
    r"<answer>"
    r"|####(?=[ \t]*+(?:[^\sA-Za-z*\d]|\*\*[^A-Za-z]|\d(?!\d?[.)] [A-Z*])|[A-Za-z]\w?[^\w:]|\S++[ \t]*+$))"
    r"|^[ \t]*+(?-i:A):"
    r"|\banswer[*_]{0,2}[ \t]*+(?:[:=]|$(?<=final answer)|(?:is|would be|will be|should be)\b[*_]{0,2}:?)",
    re.IGNORECASE | re.MULTILINE,
)
_MATH = re.compile(
    r"\$\$(.+?)\$\$|\\\[(.+?)\\\]|\\\((.+?)\\\)|(?<!\\)\$(?!\s)((?:[^$\n\\]|\\.)++)(?<!\s)\$(?!\d)", re.DOTALL
)
_NUMBER = re.compile(
    r"(?:(?<![\w)])[-\u2212])?(?:\\?\$)?"
    r"(?:\d++ \d++/\d++|(?:\d{1,3}(?:,\d{3})++(?!\d)|\d++)(?:\.\d++)?|(?<!\w)\.\d++)"
    r"(?:/\d++|e[-+]?\d++|:\d\d)?(?: ?%| (?:thousand|million|billion)\b)?"
)
_END_OF_CLAUSE = re.compile(
    r"</answer>|(?<![ap]\.m)\.(?:\s|$)|[,;]? (?:because|since|which|so|as|but|when|after)\b"
    r"| \((?=[a-z]{2})|\n"
)
_WORD = re.compile(
    r"(?<![\\A-Za-z])(?!(?:sqrt|sin|cos|tan|cot|log|and|inf|infinity)(?![a-z]))[A-Za-z]{3,}|\b(?:is|it|so|he|we|of|to)\b"
)
_TEXT_COMMAND = re.compile(r"\\(?:text[a-z]*|mbox|mathrm|begin|end)\{[^{}]*\}")
_BETWEEN_ITEMS = re.compile(r"\s*+(?:,|,? ?and|(?:[a-z]++ ?)?,? ?\bor(?: maybe| perhaps)?|or)\s*+")


def final_answer(text: str) -> str | None:
    """What follows the last "Answer:" or the like; or else the bare reply; or else its last value."""
    announcements = list(_ANNOUNCEMENT.finditer(text))
    # After `####` prose may follow, and what that prose calls the answer does not replace it.
    formal = [found for found in announcements if found[0] in ("####", "<answer>")]
    if announcements:
        start = (formal or announcements)[-1].end()
        return _announced(text[start : start + _WINDOW])
    tail = _plain(text[-_WINDOW:])
    if "\n" not in tail and not _has_words(tail):
        return tail if re.search(r"[^\W_]", tail) else None
    return _value(tail, last=True)


def _announced(text: str) -> str | None:
    text = text.replace("**", "", 1).lstrip() if text.startswith("**") else text.lstrip()
    if again := _ANNOUNCEMENT.match(text.removeprefix("The ")):
        text = text.removeprefix("The ")[again.end() :].lstrip()
    span = _MATH.match(text)  # which may hold line ends and full stops of its own
    end = _END_OF_CLAUSE.search(text, span.end() if span else 0)
    clause = _plain(text[: end.start()] if end else text)
    if not re.search(r"[^\W_]", clause) or re.match(r"(?:not|neither|never) [-$\\\d]", clause):
        return None
    if not _has_words(clause) and not _MATH.search(clause):
        return clause
    return _value(clause, last="=" in clause) or (clause if len(clause.split()) <= 3 else None)


def _value(text: str, last: bool) -> str | None:
    """The first or last formula or number in prose, with any that are listed beside it."""
    found: list[tuple[int, int, str]] = []
    at = 0
    for span in [*_MATH.finditer(text), None]:
        numbers = _NUMBER.finditer(text, at, span.start() if span else len(text))
        found += [(number.start(), number.end(), number[0]) for number in numbers]
        if span:
            found.append((span.start(), span.end(), span[span.lastindex or 0].strip()))
            at = span.end()
    lists: list[list[str]] = []
    at = 0
    for start, end, value in found:
        if not (lists and _BETWEEN_ITEMS.fullmatch(text, at, start)):
            lists.append([])
        lists[-1].append(value)
        at = end
    return ", ".join(lists[-1 if last else 0]) or None if lists else None


def _has_words(text: str) -> bool:
    return _WORD.search(_TEXT_COMMAND.sub("", text)) is not None


def _plain(text: str) -> str:
    """Without emphasis, and without a closing full stop."""
    return re.sub(r"(?<![\w)])\*\*|\*\*(?![\w(])|`", "", text).strip().removesuffix(".").strip("*_ ")
