"""Answer keys: a math task's final answer, and a choice task's options and the right one."""

import re
from itertools import takewhile
from string import ascii_lowercase, ascii_uppercase
from typing import Any

from counterplay.tasks import limits
from counterplay.tasks.files import Fields
from counterplay.tasks.formats.fields import Unusable, decoded, is_missing, scalar_text
from counterplay.tasks.latex import braces_balance, last_boxes

_PLACEHOLDER = re.compile(r"n/a|nan|null|tbd|todo|unknown|#[a-z/0]+[!?]?", re.IGNORECASE)
_LAYOUT = re.compile(r"\\(?:[dt]?frac|sqrt|text[a-z]*|math[a-z]+|mbox|boxed|left|right|q?quad)(?![a-z])")
_EMPTY_SET = re.compile(r"\\?\{\s*\\?\}|∅")
_UNFINISHED = re.compile(r"(?:[/^_=\\]|\d-|\\(?:[dt]?frac(?:\{[^{}]*\})?|sqrt))$")
_MONTH = r"(?:jan|ene|f[eé][bv]|m[aä]r|mrz|a[pbv]r|ma[iy]|ju[inl]|aug|ago|sep|o[ck]t|nov|d[eéi][cz])\w?\.?"
# What a spreadsheet makes of 1/2, 3-4, 3:4 and a long integer.
_REWRITTEN = re.compile(
    rf"(?i:\d\d?(?:-|\. ?|/){_MONTH}(?:[-/ ]\d{{2,4}})?|{_MONTH}[-/]\d{{2,4}})|\d\d?月\d\d?日"
    r"|\d\d?([/.-])\d\d?\1(?:19|20)\d\d(?: .*)?|\d\d?/\d\d?/\d\d|\d{4}/\d\d?/\d\d?|\d{4}-\d\d-\d\d(?:[ T].*)?"
    r"|\d\d?:\d\d:00 [AP]M|0\d:\d\d:00|-?\d(?:[.,]\d{1,5})?E\+(?:1[1-9]|[2-9]\d)"
)
_SPACED_THOUSANDS = re.compile(r"-?\d{1,3}(?:[\xa0\u2009\u202f]\d{3})+(?:\.\d+)?")
OPTION_LISTS = ("choices", "options", "answer_choices", "answer_options", "endings")
_OPTION_COLUMN = re.compile(r"(option_?|choice_?|)([a01])")
_LABEL = re.compile(r"\(?([A-Za-z])[.):]\s*")
KEY_COLUMNS = ("answer", "answer_key", "answer_index", "answer_idx", "correct_answer", "correct", "label")


def answer_key(value: Any) -> str:
    """The final answer alone, where the field may hold a whole worked solution."""
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    key = scalar_text(value, "answer").strip()
    if "####" in key:
        key = key.rpartition("####")[2].strip().partition("\n")[0].strip()
    elif boxes := last_boxes(key):
        key = ", ".join(boxes)
    if _SPACED_THOUSANDS.fullmatch(key):
        key = "".join(key.split())
    if re.fullmatch(r"\(\d+(?:\.\d+)?\)", key):
        raise Unusable(f"its answer {key[:40]} may be a spreadsheet's negative; write it without brackets")
    if _REWRITTEN.fullmatch(key):
        raise Unusable(
            f"its answer {key[:40]} looks like a spreadsheet's rewriting of a fraction, a ratio or a long "
            r"number; store the column as text, or write a date as \text{...} and a power as 1.5e14"
        )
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


def option_columns(fields: Fields) -> dict[str, str]:
    """The columns that hold a row's options, each with its label where there is a column for each option."""
    for name in OPTION_LISTS:
        if isinstance(value := fields.get(name), str | list | dict) and value not in ("", "[]", [], {}):
            return {name: ""}
    for first in filter(None, map(_OPTION_COLUMN.fullmatch, sorted(fields))):
        order = ascii_lowercase if first[2] == "a" else map(str, range(int(first[2]), 26))
        names = takewhile(fields.__contains__, (first[1] + label for label in order))
        labels = {name: name.removeprefix(first[1]).upper() for name in names}
        while labels and is_missing(fields[next(reversed(labels))]):  # a row with fewer options than others
            labels.popitem()
        # Bare `a` and `b` may as well be a sum's operands.
        is_lettered = str(fields.get("answer")).strip(" ().").upper() in labels.values()
        if len(labels) > 1 and (first[1] or len(labels) > 3 or is_lettered):
            return labels
    return {}


def read_choices(fields: Fields) -> tuple[tuple[str, ...], str]:
    """The options, and the capital letter of the right one."""
    columns = option_columns(fields)
    first, labels = next(iter(columns)), list(filter(None, columns.values()))
    given = [fields[name] for name in columns] if labels else decoded(fields[first], first)
    if isinstance(given, list) and all(isinstance(each, dict) and "text" in each for each in given):
        given = {"label": [each.get("label") for each in given], "text": [each["text"] for each in given]}
    if isinstance(given, dict) and isinstance(given.get("text"), list):  # ARC
        labels, given = given.get("label") or [], given["text"]
    elif isinstance(given, dict):
        labels = sorted(label for label in given if not is_missing(given[label]))
        given = [given[label] for label in labels]
    if not isinstance(given, list) or not 2 <= len(given) <= len(ascii_uppercase):
        raise Unusable(f"'{first}' must be a list of 2 to 26 options, with commas between them")
    options = [scalar_text(option, first).strip() for option in given]
    marks = [_LABEL.match(option) for option in options]
    if all(mark and mark[1].upper() == letter for mark, letter in zip(marks, ascii_uppercase, strict=False)):
        options = [_LABEL.sub("", option, count=1) for option in options]
    if not all(options):
        raise Unusable("one of its options is empty")
    key = next((fields[name] for name in KEY_COLUMNS if not is_missing(fields.get(name))), None)
    is_typed = isinstance(fields[first], list | dict)
    index = _right_option(key, options, [str(label).upper() for label in labels], is_typed)
    if options.count(options[index]) > 1:
        raise Unusable(f"its right option, {options[index][:40]!r}, is given twice")
    return tuple(options), ascii_uppercase[index]


def _right_option(key: Any, options: list[str], labels: list[str], is_typed: bool) -> int:
    """Where a file keeps types, the number 2 is an index and "2" is first of all an option's text."""
    written = scalar_text(key[0] if isinstance(key, list) and len(key) == 1 else key, "answer").strip()
    if not written:
        raise Unusable("it has options, but its answer is empty; name the column with tasks.columns.answer")
    bare = re.sub(r"^(\d+)\.0$", r"\1", written).strip("().").upper()
    letters, numbers = list(ascii_uppercase[: len(options)]), [str(i) for i in range(len(options))]
    by_number = labels if "".join(labels).isdigit() else numbers
    named = next((order.index(bare) for order in (labels, letters, by_number) if bare in order), None)
    spelt = [
        [option, f"{letter}. {option}", f"{letter}) {option}", f"({letter}) {option}"]
        for letter, option in zip(letters, options, strict=True)
    ]
    quoted = [i for i, forms in enumerate(spelt) if written in forms] or [
        i for i, option in enumerate(options) if option.casefold() == written.casefold()
    ]
    if named is not None and quoted and named not in quoted:
        if not (is_typed and bare.isdigit()):
            raise Unusable(f"its answer {written[:40]!r} names one option and is the text of another")
        return quoted[0] if isinstance(key, str) else named
    if named is None and not quoted:
        raise Unusable(
            f"its answer {written[:40]!r} is no option's letter, text, or index from 0; "
            "if the file counts from 1, correct every row"
        )
    return quoted[0] if named is None else named
