"""Whether a final answer says what its key does.

An answer is respelt as plain LaTeX and compared with the key like with like: a set with a set, a pair with a
pair, a time with a time, a word with a word. Only the formulas inside go to a prover. math-verify's own
comparison is not used, since it guesses: it takes a pair for a set, an equation for its right side, and all
tiny numbers for one.
"""

import re
from collections.abc import Callable, Sequence
from decimal import Decimal
from fractions import Fraction
from typing import Any
from unicodedata import normalize

from counterplay.grading.math_reply import FOREIGN, FUNCTIONS, OPERATIONS, SCALES, UNITS, WORD, label, plain
from counterplay.tasks.latex import group_end, last_boxes

_LONGEST_UNIT = 80

_SYMBOLS = str.maketrans(
    {
        **dict.fromkeys("\N{MULTIPLICATION SIGN}·⋅", r"\cdot "),
        **{"π": r"\pi ", "∞": r"\infty ", "√": r"\sqrt", "θ": r"\theta ", "°": r"^\circ", "±": r"\pm "},
        **{"≤": r"\le ", "≥": r"\ge ", "≠": r"\ne ", "\N{UNION}": r"\cup ", "∈": r"\in ", "÷": "/"},
        **{"∅": r"\emptyset ", "≈": r"\approx "},
        **{
            sign: " " + normalize("NFKC", sign).replace("\N{FRACTION SLASH}", "/")
            for sign in "½⅓⅔¼¾⅕⅖⅗⅘⅙⅚⅛⅜⅝⅞"
        },
        **{script: f"^{{{digit}}}" for digit, script in enumerate("⁰¹²³⁴⁵⁶⁷⁸⁹")},
        **{script: f"_{{{digit}}}" for digit, script in enumerate("₀₁₂₃₄₅₆₇₈₉")},
        **dict.fromkeys("$€£¥₹", ""),
    }
)
_TEXT = r"\\(?:text[a-z]*|mbox|mathrm) ?"
_RESPELLINGS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        # Layout. A tilde then marks a letter that was typeset as text, which is a unit and no variable.
        (r"(?<=\d)(?:,\\! ?|\{,\}|\\[,;]| )(?=\d{3}(?!\d|/))", ""),
        (r"(?<!\\)\\[()\[\]!]|\\(?:left|right|[bB]igg?[lr]?|displaystyle)(?![a-zA-Z])", ""),
        (r"(?<!\\)\\[,;: ]|\\q?quad|~|\s", " "),
        (r"\\(?:mathbf|boldsymbol|bm) ?\{([^{}]*)\}", r"\1"),
        (rf"(?<=[\d}}]) *{_TEXT}\{{ *([a-df-hj-zA-Z]) *\}}", r" ~\1"),
        (rf"\^\{{?{_TEXT}\{{(?:st|nd|rd|th)\}}\}}?|(?<=\d)(?:st|nd|rd|th)\b", ""),
        (rf"{_TEXT}\{{([^{{}}]*)\}}", r" \1 "),
        (r" +", " "),
        (r"(?<=\d) \(([a-z]{4}[a-z ]*)\) ?$", r" \1"),
        (r" ?\^ ?(?:\\circ|\{ ?\\circ ?\})(?: degrees?)?|\\degree", " degree "),
        (r"\\?%|\bpercent\b", "%"),
        (r"^ ?(?:about|approximately|\\approx) | ?\\approx ?-?[\d.]+[ .]*$", ""),
        (r"\\approx|& ?=", "="),
        # Typed mathematics.
        (r"(?<=\d)\}\^\{(?=\d)", ""),  # the digits of one Unicode exponent
        (r"\*\*", "^"),
        (r"(?<=\d) x (?=\d)", r" \\cdot "),
        (r"(?<![\\a-zA-Z])(?:oo|inf|infty|infinity)(?![a-zA-Z])", r"\\infty"),
        (rf"(?<![\\a-zA-Z])(?!sec ?$)({FUNCTIONS})(?![a-zA-Z])", r"\\\1"),
        (r"(\\sqrt(?:\[\d+\])?) ?(?:\(((?:[^()]|\([^()]*\))*)\)|(\d+(?:\.\d+)?|[a-z]))", r"\1{\2\3}"),
        (r"\\[dtc]?frac ?(?:(\d)|\{([^{}]*)\}) ?(?:(\d)|\{([^{}]*)\})", r"\\frac{\1\2}{\3\4}"),
        (r"(?<![\d.^_])(\d+) (\d+)/(\d+)", r"\1\\frac{\2}{\3}"),
        (r"(\d\.\d+|\d(?=[eE]\d))[eE]\+?(-?\d+)|(?<![\w.])(\d)e(-\d+)$", r"\1\3 \\times 10^{\2\4}"),
        (r"\^(-\d+)", r"^{\1}"),
        *((rf"(?<=\d) ?{word}(?![a-z])", rf" \\times 10^{{{power}}}") for word, power in SCALES.items()),
        # Relations and collections.
        (r"<=|\\leq(?:slant)?(?![a-z])|\\le(?![a-z])", "≤"),
        (r">=|\\geq(?:slant)?(?![a-z])|\\ge(?![a-z])", "≥"),
        (r"(?<![\d)])!=|\\neq?(?![a-z])", "≠"),
        (r"\\in(?![a-z])", "="),
        (r"\\langle(.*)\\rangle", r"(\1)"),
        (r"(?<=\\\\) ?\[[\d.]+(?:pt|ex|em|mm)\]", ""),
        (r"\\varnothing|\\\{ ?\\\}", r"\\emptyset"),
        (r"\\mathbb ?\{?R\}?", r"(-\\infty,\\infty)"),
        (r"(?<=[)\]}]) ?(?:U|\\cup) ?(?=[(\[]|\\\{)|(?:, ?)?\b(?:and|or)\b|;", ", "),
        (r"(?<![a-z])([apAP])\.? ?[mM]\b\.?(?<=[\d ]..)|(?<![a-z])([apAP])\.[mM]\b\.?", r"\1\2m"),
        (r" *(?<!\.)\.? *$|^ +", ""),
    )
]
_THOUSANDS = re.compile(  # between brackets, a comma parts two items
    r"(?P<bracketed>(?:(?<!\\)[(\[]|\\\{).*)|(?<![\d,.])[1-9]\d{0,2}(?:,\d{3})+(?!,?\d)"
)
_TOKEN = re.compile(r"\\[{}]|\\[a-zA-Z]+|\\.|.")
_RELATIONS = {"=": "=", "≠": "≠", "<": ">", "≤": "≥", ">": "<", "≥": "≤"}
"""Each with its mirror image."""
_VARIABLE = r"(?:[A-Za-z]+|\\(?!pi|infty|sqrt|frac)[A-Za-z]+(?: [A-Z]+)?)(?:_\w|_\{\w+\})?"
_NAME = re.compile(rf"{_VARIABLE}(?:\([\w, ]+\))?|\({_VARIABLE}(?:, ?{_VARIABLE})+\)")
_MATRIX = re.compile(r"\\begin\{[pbB]matrix\}((?:(?!\\end).)*)\\end\{[pbB]matrix\}")
_TIME = re.compile(r"([01]?\d|2[0-4])(?: ?: ?([0-5]\d)|(?= ?[ap]m))(?::([0-5]\d))? *([ap]m)?", re.I)
_NUMBER = re.compile(r"([-+]?) ?(?:(\d+\.?\d*|\.\d+)(?: ?/ ?(\d+))?|\\frac\{(-?\d+)\}\{(\d+)\})", re.ASCII)
_UNIT = re.compile(
    rf"(?<=[^\s,=(+*/^_-])(?:(?<=\d)_\{{?\d+\}}?| ?%|(?: ~[A-Za-z]|(?<=\d) [mgshlL]\b"
    r"|(?: |(?<=\d))(?:[ckm][mgl]s?|ft|lbs?|hrs?|mph|sq|[aApP]m)\b"
    rf"|(?: |(?<=\d)(?=[a-z]{{4}})){WORD}| ?{FOREIGN})"
    rf"(?:[A-Za-z ~./'-]|{FOREIGN}|\^\{{?[23]\}}?)*+)$"
)
_NO_UNIT = re.compile(rf"\b(?:(?!times$)(?:{OPERATIONS})|{'|'.join(SCALES)}|half|third|more|less)\b")
_NO_FORMULA = re.compile(r"\d+-\d+(?:-\d+)?|\d+/\d+/\d+|[A-Z][A-Za-z]|(?![xyz]+$)[A-Za-z]{3,}")
"""A score, a range, a date or a name, which as a formula would equal others of its kind."""

Prover = Callable[[str, str, bool], bool]
"""Whether two formulas are equal or, given True, whether one is a positive multiple of the other."""


def equivalent(answer: str, key: str, prove: Prover) -> bool:
    given, expected = _respelt(answer), _respelt(key)
    chosen = label(given)
    if letter := re.fullmatch(r"\(([A-Za-z])\)|([A-Z])\)?", expected):
        return chosen[0] == (letter[1] or letter[2]).upper() if chosen else _same(given, expected, prove)
    if chosen and chosen[1] and ")" in given[:3] and not label(expected) and given.count(")") <= 1:
        return _same(given, expected, prove) or _same(chosen[1], expected, prove)  # `B) 14` for 14
    # A set of one number is how some write the only solution.
    given, expected = (re.sub(r"^\\\{([-\d./ ]+)\\\}$", r"\1", text) for text in (given, expected))
    return _same(given, expected, prove)


def _respelt(text: str) -> str:
    text = plain(", ".join(last_boxes(text) or [text])).replace("\\$", "").translate(_SYMBOLS)
    text = _THOUSANDS.sub(lambda found: found["bracketed"] or found[0].replace(",", ""), text)
    for pattern, replacement in _RESPELLINGS:
        text = pattern.sub(replacement, text)
    return text


def _same(given: str, key: str, prove: Prover) -> bool:
    given, key = given.strip(), key.strip()
    if re.findall(r"\d+|[^\s~]", given) == re.findall(r"\d+|[^\s~]", key):  # `3 1` is not `31`
        return True
    (ours, items), (theirs, wanted) = _collection(given), _collection(key)
    if {ours, theirs} == {"list", "()"}:
        items, wanted = _as_tuple(ours, items, len(items) > 2), _as_tuple(theirs, wanted, False)
    elif {ours, theirs} <= {"list", "set"}:
        for item in items if len(items) == len(wanted) else ():
            match = next((each for each in wanted if _same(item, each, prove)), None)
            if match is None:
                return False
            wanted.remove(match)
        return not wanted
    elif (ours, theirs) == ("list", "") and "=" not in given:  # one value, written in several ways
        return len(items) <= 3 and all(_same_value(item, key, prove) for item in items)
    elif not (ours and theirs):
        return _same_statement(given, key, prove)
    elif ours != theirs:
        return False
    return len(items) == len(wanted) > 0 and all(
        _same(*pair, prove) for pair in zip(items, wanted, strict=True)
    )


def _collection(text: str) -> tuple[str, list[str]]:
    """Its kind and items: a bare list, a set, a tuple or interval by its brackets, or a matrix. Else ""."""
    if matrix := _MATRIX.fullmatch(text):
        rows = [row.split("&") for row in matrix[1].split("\\\\") if row.strip()]
        # A vector is the same answer as the tuple of its entries.
        kind = "()" if all(len(row) == 1 for row in rows) else str([len(row) for row in rows])
        return kind, [entry for row in rows for entry in row]
    if len(items := _items(text)) > 1:
        return "list", items
    enclosed = re.fullmatch(r"(\\?\{|[(\[])(.*?)(\\?\}|[)\]])", text)
    if enclosed and not _split(text[:-1].removesuffix("\\"), ())[1]:
        items = _items(enclosed[2])
        if enclosed[1] == "\\{" or (enclosed[1] == "{" and len(items) > 1):
            return "set", items
        if len(items) > 1:
            brackets = enclosed[1] + enclosed[3]
            return "()" if brackets == "[]" and len(items) > 2 else brackets, items
    return "", []


def _items(text: str) -> list[str]:
    """What commas part, with an item for each sign of a ±."""
    items = _split(text, (",",))[0][::2]
    for _ in range(3):
        items = [
            each.replace("\\pm", sign, 1)
            for each in items
            for sign in ("+-" if re.search(r"\\pm(?![a-z])", each) and "\\{" not in each else "+")
        ]
    return items


def _split(text: str, separators: Sequence[str]) -> tuple[list[str], bool]:
    """Pieces and the separators between them, outside all brackets; and whether any text was outside."""
    pieces, depth, outside = [""], 0, False
    for token in _TOKEN.findall(text):
        depth += (token in ("(", "[", "{", "\\{")) - (token in (")", "]", "}", "\\}"))
        outside |= depth <= 0
        if depth == 0 and token in separators:
            pieces += [token, ""]
        else:
            pieces[-1] += token
    return [piece.strip() for piece in pieces], outside


def _as_tuple(kind: str, items: list[str], in_order: bool) -> list[str]:
    """`y = 2, x = 1` is the point (1, 2). A bare `1, 2` is not: it may be two solutions."""
    named = {name.strip(): value for name, sign, value in (item.partition("=") for item in items) if sign}
    if kind == "list" and len(named) == len(items):
        return [named[name] for name in sorted(named, key=lambda name: (name.startswith("\\"), name))]
    return items if kind != "list" or (in_order and not named) else []


def _same_statement(given: str, key: str, prove: Prover) -> bool:
    """Where either may be an equation or an inequality, or give its value a name."""
    ours, theirs = _split(given, tuple(_RELATIONS))[0], _split(key, tuple(_RELATIONS))[0]
    if len(ours) == len(theirs) == 1:
        return not (_collection(given)[0] or _collection(key)[0]) and _same_value(given, key, prove)
    (our_name, value), (their_name, wanted) = _named(ours), _named(theirs)
    if value and wanted and (our_name == their_name or not (our_name and their_name)):
        is_equation = their_name and not _NAME.fullmatch(their_name) and not our_name
        return not is_equation and _same(value, wanted, prove)
    if len(ours) != 3 or len(theirs) != 3 or "" in (*ours, *theirs):
        return False
    left, relation, right = ours
    readings = [(left, relation, right), (right, _RELATIONS[relation], left)]
    expected = f"({theirs[0]})-({theirs[2]})"
    return any(sign == theirs[1] and prove(f"({a})-({b})", expected, True) for a, sign, b in readings)


def _named(pieces: list[str]) -> tuple[str, str]:
    """The name and value in `x = 5`, `3 + 4 = 7` or `x > 5`, whose value is an interval. Else no value."""
    sides, signs = pieces[::2], "".join(pieces[1::2])
    if not signs.strip("="):
        first, has_digits = sides[0], re.search(r"\d", sides[0])
        if len(sides) == 1:
            return "", first
        if _NAME.fullmatch(first) or (not has_digits and sides[-1] != "0"):
            return first.replace(" ", ""), sides[-1]
        is_arithmetic = not re.search("[a-zA-Z]", re.sub(rf"\\[a-zA-Z]+|{WORD}| [ckm][mgl]\b", "", first))
        return "", sides[-1] if is_arithmetic or len(sides) > 2 else ""
    if not signs.strip(">≥"):
        sides, signs = sides[::-1], "".join(_RELATIONS[sign] for sign in reversed(signs))
    variables = [bool(re.fullmatch(_VARIABLE, side)) for side in sides]
    if variables == [True, False]:
        sides, signs = ["-\\infty", *sides], "<" + signs
    elif variables == [False, True]:
        sides, signs = [*sides, "\\infty"], signs + "<"
    if len(sides) != 3 or signs.strip("<≤") or not re.fullmatch(_VARIABLE, sides[1]):
        return "", ""
    return sides[1], f"{'(['[signs[0] == '≤']}{sides[0]},{sides[2]}{')]'[signs[1] == '≤']}"


def _same_value(given: str, key: str, prove: Prover) -> bool:
    """A time, a ratio, words, or a number or formula with its unit."""
    given, key = (t[1:-1] if t[:1] == "{" and group_end(t, 0) == len(t) else t for t in (given, key))
    ours, theirs = _TIME.fullmatch(given), _TIME.fullmatch(key)
    if ours and theirs:
        hours = 24 if all(time[4] or int(time[1]) > 12 for time in (ours, theirs)) else 12
        return _seconds(ours) % (hours * 3600) == _seconds(theirs) % (hours * 3600)
    if ":" in given + key:
        terms, wanted = (
            re.sub(r"^\\frac\{(\d+)\}\{(\d+)\}$|^(\d+)/(\d+)$", r"\1\3:\2\4", t) for t in (given, key)
        )
        if theirs or (ours and ":" not in key) or terms.count(":") != wanted.count(":"):
            return False
        (first, *rest), (base, *others) = terms.split(":"), wanted.split(":")
        pairs = zip(rest, others, strict=True)
        return _number(first.strip()) != 0 and all(
            prove(f"({a})*({base})", f"({b})*({first})", False) for a, b in pairs
        )
    (value, unit), (wanted, their_unit) = _without_unit(given), _without_unit(key)
    if unit and their_unit and unit != their_unit:
        return False
    if re.search(rf"{WORD}|{FOREIGN}", f"{value} {wanted}") or _NO_FORMULA.fullmatch(wanted):
        return _words(given) == _words(key) or (value == wanted and value[:1].isdigit())
    readings = [(value, wanted)]
    if (unit, their_unit) in (("%", ""), ("", "%")):  # 40% may stand for 40 or for 0.4
        readings.append((_hundredth(value), wanted) if unit else (value, _hundredth(wanted)))
    for value, wanted in readings:
        a, b = _number(value), _number(wanted)
        if value == wanted or (
            prove(value, wanted, False) if a is None or b is None else is_close(a, b, value, wanted)
        ):
            return True
    return False


def _seconds(time: re.Match[str]) -> int:
    hour = int(time[1]) % 12 + 12 * (time[4].lower() == "pm") if time[4] else int(time[1])
    return hour * 3600 + int(time[2] or 0) * 60 + int(time[3] or 0)


def _words(text: str) -> list[str]:
    return re.sub(r"^(?:an?|the) ", "", text.casefold()).split()


def _without_unit(text: str) -> tuple[str, str]:
    """The value, and its unit in a standard spelling. The base of a numeral counts as a unit."""
    found = _UNIT.search(text, max(0, len(text) - _LONGEST_UNIT))
    if not found or _NO_UNIT.search(found[0]) or not re.search(r"[\d\\]", text[: found.start()]):
        return text, ""
    unit = re.sub(r"\^\{?(\d)\}?", r" \1", found[0].lower().replace("/", " per ").partition(" of ")[0])
    unit = re.sub(r"\b(?:square|sq)\b", "2", unit.replace("cubic", "3").replace("mph", "mi per h"))
    words = re.findall(r"[^\W_]+|%", re.sub(r"\bin\b", "inch", unit))
    names = [UNITS.get(word) or UNITS.get(word.removesuffix("s"), word.removesuffix("s")) for word in words]
    return text[: found.start()].strip(), "" if "unit" in names else " ".join(sorted(names))


def _hundredth(text: str) -> str:
    return f"{Decimal(f'{text}e-2'):f}" if re.fullmatch(r"-?\d*\.?\d+", text) else f"({text})/100"


def _number(text: str) -> Fraction | None:
    if not (found := _NUMBER.fullmatch(text)):
        return None
    # By way of Decimal, which has no limit of 4,300 digits.
    top, bottom = (Fraction(Decimal(part)) for part in (found[2] or found[4], found[3] or found[5] or "1"))
    return top / bottom * (-1 if found[1] == "-" else 1) if bottom else None


def is_close(given: Any, expected: Any, *texts: str) -> bool:
    """A decimal of six places or more stands for what rounds to it, if that leaves four digits right."""
    places = [len(digits) for text in texts for digits in re.findall(r"\.(\d{6,})", text)]
    gap = abs(given - expected)
    return bool(gap == 0 or (places and gap * 10 ** min(*places, 12) < 1 and gap * 10**4 <= abs(expected)))
