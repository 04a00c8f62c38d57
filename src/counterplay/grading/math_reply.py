"""The final answer that a reply states, taken whole.

Outside a box, a reply is prose with runs of mathematics in it. Words and punctuation end a run and nothing
else does, so a formula is never cut down to one of its numbers: it is compared as it stands, or it fails.
"""

import re
import unicodedata

from counterplay.tasks.latex import last_boxes

_WINDOW = 4_000
"""How much text is searched for one answer, which keeps the patterns below cheap."""
_MOST_ANNOUNCEMENTS = 8

_FULL_WIDTH = {0xFEE0 + code: code for code in range(0x21, 0x7F)}
_DASHES = "\N{MINUS SIGN}\N{EN DASH}\N{FIGURE DASH}\N{HYPHEN}\N{NON-BREAKING HYPHEN}\N{SMALL HYPHEN-MINUS}"
_PLAIN = str.maketrans(_FULL_WIDTH | dict.fromkeys(map(ord, _DASHES), ord("-")))

UNITS = {
    spelling: names.split()[0]
    for names in (
        *("mm millimeter millimetre", "cm centimeter centimetre", "m meter metre", "km kilometer kilometre"),
        *("inch inche", "ft foot feet", "yd yard", "mi mile", "mg milligram", "g gram", "kg kilogram"),
        *("oz ounce", "lb pound", "ml milliliter", "l liter litre", "s sec second", "min minute"),
        *("h hr hour", "day", "week", "month", "year yr", "cent", "dollar", "degree deg", "rad radian"),
        *("north", "south", "east", "west"),
    )
    for spelling in names.split()
}
"""A standard name for each spelling of a common unit."""
SCALES = {"hundred": 2, "thousand": 3, "million": 6, "billion": 9, "trillion": 12, "万": 4, "亿": 8}
FUNCTIONS = "sqrt|pi|(?:arc)?(?:sin|cos|tan|cot|sec|csc)h?|log|ln|exp|alpha|beta|theta"
OPERATIONS = (
    "and|or|not|to|plus|minus|negative|times|over|divided by|out of|(?:more|less|fewer|greater) than"
    "|(?:square |cube )?roots? of|(?:to the )?power of|squared|cubed|factorial|mod|dozen|percent"
    "|half of|twice|halves|thirds|fourths|quarters of|fifths|tenths|inf|infinity|oo"
)
"""Words that change the value beside them, so that they are neither prose nor a unit."""
WORD = (
    rf"(?<![\\A-Za-z])(?!(?:{FUNCTIONS}|abcd?|a[bcdrxyz]|[abk]i|uv)\b)"
    r"(?:(?=[A-Za-z]*?[AEIOUaeiou]|[A-Z]{3})[A-Za-z]{2,}|(?:[Ww]hy|[Tt]ry)\b)"
)
"""Letters that spell something, and are no product of variables such as `xy`."""
FOREIGN = (
    r"(?:(?![万亿千百负]|分之|根号|млн|тыс)[^\W\d_\x00-\xbf\u0370-\u03ff\u2070-\u218f]|[\u0370-\u03ff]{3,}+)"
)
"""A letter of another script, unless it scales a number or is a Greek variable."""

_UNIT = rf"(?:(?:square|sq|cubic) )?(?:{'|'.join(UNITS)})s?\b"
_SPAN = r"\$\$.+?\$\$|\\\[.+?\\\]|\\\(.+?\\\)|(?<!\\)\$(?!\s)(?:[^$\n\\]|\\.)++(?<!\s)\$(?!\d)"
_PROSE = re.compile(
    r"\\(?:begin|end)\{(?:align|equation|gather)\w*\*?\}"
    rf"|(?P<mathematics>{_SPAN}|\\(?:text[a-z]*|mbox|mathrm|begin|end)\{{[^{{}}]*\}}|\\[A-Za-z]+,?|\\."
    rf"|(?<=[\d}}π]) ?(?:{_UNIT}(?:(?:/| per ){_UNIT})?|(?i:[ap]\.?m)\b)"
    r"|(?<![A-Za-z])[A-Za-z]++(?=\([-\d])"
    rf"|(?<=\d)[A-Za-z]{{1,3}}\b|(?<![A-Za-z])(?:{OPERATIONS}|{'|'.join(SCALES)})(?![A-Za-z]))"
    # Words, with what clings to them.
    rf"|(?:(?<=\d)[-/](?=[A-Za-z]{{3}}))?(?:{WORD}|[A-Za-z]{{0,20}}+{FOREIGN}+[A-Za-z]*|[A-Z]&[A-Z]s?)"
    r"(?:['\u2019-][A-Za-z]+)*(?:\^[23]|[²³])?"
    r"|(?<![-+*/=^] )(?<![^\s(])(?:[aAI]|[bBmM]y)(?:['\u2019][a-z]+)?(?= [\w$\\])"
    # Punctuation and markup.
    r"|(?<=[A-Za-z]{2})[,!]|(?<=[^\x00-\u2fff]),|,(?=[^\x00-\u2fff])|(?<! ):(?!\d)|(?<![\d )]):"
    r"|\.(?!\d)(?<!\.\.)(?!\.)|!(?=\s*$)|[?\"\n。、—⇒→“”]"
    r"|[-=]>|<<[^<>]*>>|</?answer>|^ *[-*•#]+ "
    r"|[\U0001f300-\U0001faff✅✓✔]",
    re.DOTALL | re.MULTILINE,
)
_LOOSE_ENDS = re.compile(
    r"^(?:[\s,;=≈*_>]|(?:and|to|over|times)\b)+"
    r"|(?<![\s,;:*_(\[-])(?:[\s,;:*_(\[-]|\b(?:and|to|over|times|not|out of|\w+ than)\b)++$"
)
_HAS_VALUE = re.compile(r"[\d\\$π∞¼-¾⅐-⅞]|\b(?:pi|infinity)\b")
_CONTINUES = re.compile(r"(?:or\b|plus\b|minus\b|[-+*/] )(?!.*=)")

_ANNOUNCEMENT = re.compile(
    r"<answer>"
    r"|####(?=[ \t]*+(?:[^\sA-Za-z*\d]|\*\*[^A-Za-z]|\d(?!\d?[.)] [A-Z*])|[A-Za-z]\w?[^\w:]|\S++[ \t]*+$))"
    r"|^[ \t]*+(?-i:A):(?![^\n]*+\s*+(?-i:B):)|答案[是为]?:?"
    r"|\b(?:answer|(?:correct|right|best) (?:option|choice))[*_]{0,2}[ \t]*+"
    r"(?:[:=]|$(?<=final answer)|(?:is|would be|will be|should be|must be)\b[*_]{0,2}:?)",
    re.IGNORECASE | re.MULTILINE,
)
_REMARK = re.compile(
    r"(?:(?:indeed|also|therefore|thus|\w+ly) )?(?:(?:in)?consistent|correct|right|valid|reasonable|plausible"
    r"|verified|confirmed|unique|unchanged|the same|in line|within|close to|based on|supported"
    r"|helpful|clear|divisible|a multiple|between|(?:less|more|greater|smaller|larger) than)\b"
)
_RETRACTION = re.compile(r"\b(?:wrong|incorrect|undefined|impossible|none|no solutions?|unknown)\b", re.I)
_NEXT_QUESTION = re.compile(r"^[ \t#*\[]*+(?:Question|Q|Problem|Human|User|问题)(?: \d+)?\**[:\]]", re.M)
_END_OF_CLAUSE = re.compile(
    r"</answer>|(?<![apAP]\.[mM])(?<!\.)\.(?:\s|$)|[,;]? (?:because|since|which|so|as|but|when|after)\b"
    r"| \((?=[a-z]{2}[a-z ])|[\n。]"
)
_LABEL = re.compile(
    r"(?:(?i:(?:the )?(?:option|choice|letter)) )?"
    r"(?:[(\[](?P<bracketed>[A-Z]|[a-z](?=[)\]](?:$| \w)))[)\]]|(?P<bare>[A-Z]|[a-z](?=\)|\.?$))"
    r"(?:[).:,]|$|(?= (?:\(|- [A-Za-z]{2}|is\b|because\b|since\b))|(?<![AI])(?= \w)))(?! ?[+*/^=])\s*"
)
_OTHER_LABEL = re.compile(r"(?:^|\b(?:or|and|maybe|perhaps) |[,/] ?)(?:option )?\(?([A-Z])(?:[).,]|$| or\b)")


def final_answer(reply: str) -> str | None:
    """The last box; or else what the last "Answer:" or the like announces; or else the last value."""
    reply = before_next_question(reply)
    if (boxes := last_boxes(reply)) is not None:
        return ", ".join(boxes) or None
    if statements := announcements(reply):
        answers = [_announced(statement) for statement in statements]
        # Words after a stated value are a remark on it ("so the answer is even"), unless they take it back.
        firm = (a for a in answers if a is None or _HAS_VALUE.search(a) or _RETRACTION.search(a) or label(a))
        return next(firm, answers[0])
    tail = plain(reply[-_WINDOW:])
    if label(tail) and "\n" not in tail and re.match(r"(?i:.{1,3}$|.?.\)|option |choice )", tail):
        return tail
    values = _values(tail)
    if values:
        return values[-1]
    is_bare = " " not in tail or not re.search(WORD, tail)
    return tail if is_bare and "\n" not in tail and _said(tail) else None


def before_next_question(reply: str) -> str:
    """The reply up to any further question, which a base model may invent and answer after the real one."""
    answered = _ANNOUNCEMENT.search(reply), re.search(r"\\boxed(?!\{\})", reply)
    first = min((found.end() for found in answered if found), default=len(reply))
    question = _NEXT_QUESTION.search(reply, first)
    return reply[: question.start()] if question else reply


def announcements(reply: str) -> list[str]:
    """What follows each "Answer:" or the like, the last first."""
    found = list(_ANNOUNCEMENT.finditer(reply := reply.translate(_PLAIN)))
    # After `####` prose may follow, and what that prose calls the answer does not replace it.
    found = [each for each in found if each[0] in ("####", "<answer>")] or found
    rests = (plain(reply[each.end() : each.end() + _WINDOW]) for each in found[::-1][:_MOST_ANNOUNCEMENTS])
    return [rest for rest in rests if not _REMARK.match(rest)]


def label(text: str) -> tuple[str, str] | None:
    """The option's letter that `text` begins with, and the rest. None if it denies it, or offers another."""
    found = _LABEL.match(text)
    if not found:
        return None
    letter, rest = (found["bracketed"] or found["bare"]).upper(), text[found.end() :]
    is_firm = set(_OTHER_LABEL.findall(rest)) <= {letter} and not re.match("is (?:not|wrong|inc|false)", rest)
    return (letter, rest) if is_firm else None


def first_clause(text: str) -> str:
    span = re.match(_SPAN, text, re.DOTALL)  # which may hold line ends and full stops of its own
    end = _END_OF_CLAUSE.search(text, span.end() if span else 0)
    return plain(text[: end.start()] if end else text)


def plain(text: str) -> str:
    """In ASCII's digits and signs, without emphasis or a closing full stop."""
    text = re.sub(r"[^\D0-9]", lambda digit: str(unicodedata.digit(digit[0])), text.translate(_PLAIN))
    text = re.sub(r"(?<![\w)])\*\*|\*\*(?![\w(])|[`\u200b]", "", re.sub(r"[^\S\n]+", " ", text))
    return re.sub(r"(?<!\.)\.$", "", text.strip()).strip("*_ ")


def _announced(statement: str) -> str | None:
    if again := _ANNOUNCEMENT.match(statement.removeprefix("The ")):
        statement = statement.removeprefix("The ")[again.end() :].lstrip()
    clause = first_clause(statement)
    if not _said(clause) or re.match(r"(?:not|neither|never) [-$\\\d]", clause):
        return None
    if label(clause):
        return clause
    if word := re.match(r"(?i:yes|no|true|false)(?=,)", clause):
        return word[0]
    if values := _values(clause):
        return values[-1 if "=" in clause else 0]
    return clause


def _values(text: str) -> list[str]:
    """The runs of mathematics that hold a number. One that goes on from the run before is part of it."""
    values: list[str] = []
    for line in _PROSE.sub(_mask, text).split("\1"):
        goes_on = False
        for run in line.split("\0"):
            run = _LOOSE_ENDS.sub("", run)
            if run.count(")") + run.count("]") > run.count("(") + run.count("["):
                run = run.removesuffix(")")
            elif run.count("(") > run.count(")") + run.count("]"):
                run = run.removeprefix("(")
            if goes_on and _CONTINUES.match(run):
                values[-1] += f" {run}"
            elif _HAS_VALUE.search(run):
                values.append(run[2:-2].strip() if re.fullmatch(r"\\\[[^\]]*\\\]", run) else run)
                goes_on = True
    return values


def _mask(found: re.Match[str]) -> str:
    return found["mathematics"] or ("\1" if found[0] in ".?\n。" else "\0")


def _said(text: str) -> bool:
    return re.search(r"[^\W_]|[∞∅]", text) is not None
