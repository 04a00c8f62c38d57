"""The many ways to write one answer: typed or Unicode mathematics as LaTeX, and answers that are words."""

import re

from counterplay.tasks.latex import last_boxes

_SYMBOLS = str.maketrans(
    {
        **{chr(0xFEE0 + code): chr(code) for code in range(0x21, 0x7F)},  # full-width forms
        **dict.fromkeys("\N{MINUS SIGN}\N{EN DASH}", "-"),
        **dict.fromkeys("\N{MULTIPLICATION SIGN}·⋅", r"\cdot "),
        **{"π": r"\pi ", "∞": r"\infty ", "√": r"\sqrt", "θ": r"\theta ", "°": r"^\circ", "±": r"\pm "},
        **{"≤": r"\le ", "≥": r"\ge ", "≠": r"\ne ", "\N{UNION}": r"\cup ", "∈": r"\in ", "÷": "/"},
        **{"½": r"\frac{1}{2}", "¼": r"\frac{1}{4}", "¾": r"\frac{3}{4}", "∅": r"\emptyset "},
        **{script: f"^{{{digit}}}" for digit, script in enumerate("⁰¹²³⁴⁵⁶⁷⁸⁹")},
        **{script: f"_{{{digit}}}" for digit, script in enumerate("₀₁₂₃₄₅₆₇₈₉")},
    }
)
_TEXT = r"\\(?:text[a-z]*|mbox|mathrm)\s*"
_REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"\\?\$|(?<!\\)\\[()\[\]]|\\(?:left|right|[bB]igg?[lr]?|displaystyle)(?![a-zA-Z])|\\!\s*", ""),
        (r"(?<=\d)\\[,;](?=\d{3})", ""),
        (r"(?<!\\)\\[,;: ]|\\q?quad|~|\s", " "),
        (r"(?<=\d)\}\^\{(?=\d)", ""),  # the digits of one Unicode exponent
        (r"\\(?:mathbf|boldsymbol|bm)(?![a-zA-Z])\s*\{([^{}]*)\}", r"\1"),
        (r"\\[dtc]frac", r"\\frac"),
        (r"\*\*", "^"),
        (r"<=", r"\\le "),
        (r">=", r"\\ge "),
        (r"(?<![\\a-zA-Z])(sqrt|pi|sin|cos|tan|cot|sec|csc|log|ln)(?![a-zA-Z])", r"\\\1"),
        (r"(?<![\\a-zA-Z])(?:oo|inf|infty|infinity)(?![a-zA-Z])", r"\\infty"),
        (r"(?<=[)\]]) ?U ?(?=[(\[])", r"\\cup "),
        (r"\\sqrt ?(?:\(([^()]*)\)|(\d+))", r"\\sqrt{\1\2}"),
        (r"\\frac ?(\d|\{[^{}]*\}) ?(\d)", r"\\frac\1{\2}"),
        (r"\\frac ?(\d) ?\{", r"\\frac{\1}{"),
        (r"(\d\.\d+|\d(?=[eE]\d))[eE]\+?(-?\d+)", r"\1 \\times 10^{\2}"),
        (r"\^(\d{2,}|-\d+)", r"^{\1}"),
        (r"\\langle(.*)\\rangle", r"(\1)"),
        (r"\\begin\{[bB]matrix\}(.*)\\end\{[bB]matrix\}", r"\\begin{pmatrix}\1\\end{pmatrix}"),
        (r"(?<=\\\\) ?\[[\d.]+(?:pt|ex|em|mm)\]", ""),
        (r"\\varnothing|\\\{ ?\\\}", r"\\emptyset"),
        (rf"\^\{{?{_TEXT}\{{(?:st|nd|rd|th)\}}\}}?$", ""),
        (r"\^ ?(?:\\circ|\{ ?\\circ ?\})|\\degree", ""),
        (rf"{_TEXT}\{{ ?([ie]) ?\}}", r"\1"),
        (rf"(?:, *)?(?:{_TEXT}\{{[ ,]*(?:and|or) *\}}|\b(?:and|or)\b)", ","),
        (r"^ *(?:about|approximately|≈|\\approx) *", ""),
        (r" ?(?:≈|\\approx) ?-?[\d.]+ *$", ""),
        (r"[ .]+$|^ +", ""),
    )
]
_UNIT = re.compile(
    rf"(?<=[^\s,=(])\s*(?:{_TEXT}\{{(?P<typeset>[A-Za-z ./]+)\}}(?:\^\{{?[23]\}}?)?"
    r"|(?<=[\d})i]) (?P<typed>(?:square |cubic )?(?:[a-z]{4,}|cm|ft|km|mm)(?:\^\{?[23]\}?)?))$"
)
_CHANGES_THE_VALUE = re.compile(
    r"\b(?:not|or|squared|cubed|percent|hundred|thousand|[a-z]+illion|pi|theta|[ap]\.?m)\b"
)
_IN_BASE = re.compile(r"(\d[\dA-F]*)(?:_\{?(\d+)\}?)?")
_COLUMN = re.compile(r"\\begin\{pmatrix\}((?:(?!\\end)[^&])+)\\end\{pmatrix\}")
_CHOICE = re.compile(r"\(([A-Ea-e])\)|([A-E])\)?")


def as_latex(text: str) -> str:
    """Plain LaTeX, without delimiters, spacing, degree signs or a closing unit."""
    text = ", ".join(last_boxes(text) or [text]).translate(_SYMBOLS)
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    while (unit := _UNIT.search(text)) and not _CHANGES_THE_VALUE.search(unit[0]):
        text = text[: unit.start()]
    if column := _COLUMN.fullmatch(text):  # a vector is the same answer as the tuple of its entries
        return "(" + ", ".join(entry for entry in column[1].split("\\\\") if entry.strip()) + ")"
    return text


def compare_spellings(answer: str, gold: str) -> bool | None:
    """A verdict where the spelling settles it: equal text, words, a choice, or digits in some base."""
    given, expected = _bare(answer), _bare(gold)
    if given.replace(" ", "") == expected.replace(" ", "") and _digits(given) == _digits(expected):
        return True
    if choice := _CHOICE.fullmatch(expected):
        chosen = re.fullmatch(r"\(?([A-Za-z])\)?|\(([A-E])\) [^(,]+", given)
        if chosen:
            return (chosen[1] or chosen[2]).upper() == (choice[1] or choice[2]).upper()
    is_words = re.search(_TEXT, gold) or re.search(r"[^\W\d_]{4}|^(?:yes|no|odd)$", expected, re.IGNORECASE)
    if is_words and re.fullmatch(r"[^\W\d_]{2,}(?:[ '-][^\W\d_]+)*", expected):
        return re.sub(r"^(?:an?|the) ", "", given.casefold()) == expected.casefold()
    ours, theirs = _IN_BASE.fullmatch(given), _IN_BASE.fullmatch(expected)
    if ours and theirs and (ours[2] or theirs[2]):
        return ours[1] == theirs[1] and (ours[2] == theirs[2] or None in (ours[2], theirs[2]))
    return None


def _bare(text: str) -> str:
    return " ".join(re.sub(rf"{_TEXT}\{{([^{{}}]*)\}}", r"\1", as_latex(text)).split())


def _digits(text: str) -> list[str]:
    """Spaces do not matter, except between digits: `3 1/2` is not `31/2`."""
    return re.findall(r"\d+", text)
