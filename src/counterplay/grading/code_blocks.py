"""The stretches of Python in a reply, fenced or bare.

Code is told from prose by how its lines begin, not by parsing: a program with a syntax error is still an
attempt, and this is many times quicker.
"""

import keyword
import re
import textwrap

_PYTHON_TAGS = re.compile(r"(?:i?python|py)[\d.]*(?![\w-])|\{\.?python", re.IGNORECASE)
_FENCE = re.compile(r"```++|^[ \t]*+~~~++")
_ONE_LINE_BLOCK = re.compile(r"[ \t]*```(?:python3? |py )?([^`]++)```[ \t]*")
_STATEMENT = re.compile(
    r"""[ \t]*+(?:
        (?:async[ ])?def[ \t]++\w++[ \t]*+[(\[:] | class[ ]\w++[ ]*+[(\[:] | @[\w.]++(?:\(|$)
      | import[ ][\w.]++(?:[ ]as[ ]\w++)?[ ]*+(?:[,;#]|$) | from[ ]++[\w.]++[ ]++import\b
      | (?:for[ ][^\n]{1,200}?[ ]in\b|while\b|if\b|with[ ]|try\b)[^\n#]*:[ \t]*+(?:\#|$)
      | for[ ][\w, ()]{1,80}[ ]in[ ][\w.]++\( | (?:if|while)[ ][^\n:]{1,200}+:[ ]?[\w.]++[ ]?[(=]
      | assert[ (](?!that[ ]) | (?<=[ \t])return\b | return[ ](?![a-z]++[ ](?!if|and|or|in|is|not)[a-z]++)
      | [*(\[]?[A-Za-z_](?:[\w.]++|\[[^\n=\]]*+\]|[ ]*+,[ ]*+\*?)*+[)\]]?  # the targets of an assignment
        (?::[ ][\w\[\], ]++)?[ ]*+[-+*/|&]?=(?!=)
      | [a-z_][\w.]*+\((?!s\))
    )""",
    re.VERBOSE | re.MULTILINE,
)
_ANY_STATEMENT = re.compile(f"^{_STATEMENT.pattern}", _STATEMENT.flags)
_PROSE = re.compile(
    r"(?P<first>[A-Za-z]++)(?:'[a-z]++)?,?[ ]++(?P<second>[A-Za-z]++|[`\d])"
    r"|[A-Z][a-z]*+[:.!]?\s*+$|[A-Z][a-z]++:[ ]|\*\*|[-*][ ]|\d++\.[ ]|>>>|`|---|ABSTAIN\W*+$|</?[a-z|]"
)
_STRING_OR_COMMENT = re.compile(r'''"""|\'\'\'|"(?:[^"\\]|\\.)*+"?|'(?:[^'\\]|\\.)*+'?|#.*''')


def is_code(text: str) -> bool:
    return _ANY_STATEMENT.search(text) is not None


def code_blocks(text: str) -> list[str]:
    """The fenced blocks of Python; or, where there are none, the bare code between the prose."""
    lines = text.split("\n")
    blocks = _fenced(lines) if "```" in text or "~~~" in text else []
    if not blocks and (bare := _bare(lines)):
        return [bare]
    return blocks


def _fenced(lines: list[str]) -> list[str]:
    blocks: list[str] = []
    body: list[str] = []
    tag: str | None = None  # of the open fence
    quote = ""  # of the open string, inside which a fence is text
    margin = 0
    first = True
    for line in lines:
        fence = _FENCE.search(line)
        in_code = tag is not None or bool(quote) or (first and bool(_STATEMENT.match(line)))
        if fence is None or (in_code and _is_quoted(line, fence, quote, margin)):
            body.append(line)
            quote = _open_string(line, quote)
            continue
        before, after = line[: fence.start()], line[fence.end() :].strip()
        if tag is not None:
            blocks += _python([*body, before], tag, margin)
            tag = after if _PYTHON_TAGS.match(after) else None  # a new block, with the last left open
        elif inline := _ONE_LINE_BLOCK.fullmatch(line, fence.start()):
            blocks += _python([inline[1].strip()], "", 0)
        elif "```" in after:
            pass  # prose that quotes a fence
        elif first and not after and _closes(bare := _bare([*body, before]), body):
            blocks.append(bare)  # the prompt opened this fence
        else:
            if first and _closes(bare := _bare(body), body) and "def " in bare:
                blocks.append(bare)  # bare code, and then a fenced example
            tag, margin = after, len(line) - len(line.lstrip())
        body, quote, first = [], "", False
    return blocks if tag is None else blocks + _python(body, tag, margin)


def _closes(bare: str, lines: list[str]) -> bool:
    """Whether the lines before the first fence are a program, and not prose with a formula in it."""
    written = [line for line in lines if line.strip()]
    return bool(bare) and ("def " in bare or not written or not _is_prose(written[-1]))


def _is_quoted(line: str, fence: re.Match[str], quote: str, margin: int) -> bool:
    """Whether a fence is inside a string or comment. One at the margin never is: code may be cut short."""
    before = line[: fence.start()]
    if not before.strip():
        return bool(quote) and len(before) > margin
    return bool(quote) or any(t.start() < fence.start() < t.end() for t in _STRING_OR_COMMENT.finditer(line))


def _python(lines: list[str], tag: str, margin: int) -> list[str]:
    block = "\n".join(lines).rstrip().lstrip("\n")
    if margin or (block[:1].isspace() and block.lstrip().startswith(("def ", "class ", "import ", "from "))):
        block = textwrap.dedent(block)
    if _PYTHON_TAGS.match(tag):
        written = [line for line in block.split("\n") if line.strip() and not line.lstrip().startswith("#")]
        declines = not written or written[0].strip(" .\"'").upper() == "ABSTAIN"
        return [] if declines and not is_code(block) else [block]
    return [block] if tag.lower() in ("", "code") and is_code(block) else []


def _bare(lines: list[str]) -> str:
    """From the first statement to the first line of prose after it."""
    start = opening = None
    end = len(lines)
    quote = ""
    for index, line in enumerate(lines):
        if not quote and start is None:
            if _STATEMENT.match(line):
                start = index if opening is None else opening
            elif line.strip():  # a docstring or comments just above the code belong to it
                is_preamble = line.startswith(("#", '"""', "'''"))
                opening = (index if opening is None else opening) if is_preamble else None
        elif not quote and _is_prose(line) and not lines[index - 1].rstrip().endswith(tuple(",([{\\")):
            end = index
            break
        if start is not None or opening is not None:
            quote = _open_string(line, quote)
    return "" if start is None else "".join(_python(lines[start:end], "python", 0))


def _is_prose(line: str) -> bool:
    found = _PROSE.match(line)
    if found is None or _STATEMENT.match(line):
        return False
    if found["first"] is None:
        return True
    return found["first"][0].isupper() or not any(map(keyword.iskeyword, found.group("first", "second")))


def _open_string(line: str, quote: str) -> str:
    """The triple quote that is open after this line, given the one that was open before it."""
    if '"""' not in line and "'''" not in line:
        return quote
    at = 0
    while True:
        if quote:
            if (at := line.find(quote, at)) < 0:
                return quote
            at, quote = at + 3, ""
        if (token := _STRING_OR_COMMENT.search(line, at)) is None:
            return ""
        at, quote = token.end(), token[0] if token[0] in ('"""', "'''") else ""
