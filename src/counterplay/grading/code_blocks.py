"""The stretches of Python in a reply, fenced or bare.

Code is told from prose by how its lines begin, not by parsing: a program with a syntax error is still an
attempt, and this is many times quicker.
"""

import ast
import html
import keyword
import re
import textwrap
import warnings

from counterplay.grading.syntax import Definition, Index, root_name, statements

_PYTHON_TAGS = re.compile(r"(?:i?python|py)[\d.]*(?![\w-])|\{\.?python", re.IGNORECASE)
_FENCE = re.compile(r"```++|^[ \t]*+~~~++")
_ONE_LINE_BLOCK = re.compile(r"[ \t]*```(?:python3? |py )?([^`]++)```[ \t]*")
_OPENING_TAG = re.compile(
    r"(?P<html><pre>\s*+)?<(code|python|solution|answer|program)(?: [^<>\n]*+)?>"
    r"|\[(python|code|solution|begin)\]|\\begin\{(code|python|lstlisting|verbatim|minted)\}(?:\{\w++\}|\[[\w=]++\])?",
    re.IGNORECASE,
)
_TOP_LEVEL_ACTION = re.compile(r"^(?![\s#@)]|(?:def|class|import|from)\b).", re.MULTILINE)
_SHOWS = {"print", "pprint", "input", "stdin", "argv", "unittest", "pytest", "doctest"}
_LONGEST_PARSED = 50_000
_MOST_STATEMENTS = 300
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
    r"|\[(?:/[A-Z]++|DONE)\]\s*+$|\\end\{"
)
_STRING_OR_COMMENT = re.compile(r'''"""|\'\'\'|"(?:[^"\\]|\\.)*+"?|'(?:[^'\\]|\\.)*+'?|#.*''')


def is_code(text: str) -> bool:
    return _ANY_STATEMENT.search(text) is not None


def code_blocks(text: str) -> list[str]:
    """The fenced blocks of Python; or, where there are none, the bare code between the prose."""
    lines = text.split("\n")
    blocks = _fenced(lines) if "```" in text or "~~~" in text else []
    blocks = blocks or _tagged(text)
    if not blocks and (bare := _bare(lines)):
        return [bare]
    return blocks


def without_demo(program: str, entry_point: str) -> str:
    """The program without the statements that only try its function out, or show it at work."""
    if len(program) > _LONGEST_PARSED or not _TOP_LEVEL_ACTION.search(program):
        return program
    with warnings.catch_warnings(action="ignore"):
        if not (body := statements(program)) and (body := statements(program.partition("\n>>> ")[0])):
            program = program.partition("\n>>> ")[0]
    if len(body) > _MOST_STATEMENTS:  # what follows takes quadratic time
        return program
    definitions = {node.name: Index([node]) for node in body if isinstance(node, Definition)}
    uses = {name: inner.read - _locals(inner) for name, inner in definitions.items()}
    for node in body:
        if isinstance(node, ast.Assign | ast.AnnAssign):
            inner = Index([node])
            uses |= {name: uses.get(name, set()) | inner.read for name in inner.bound}
    roots = {entry_point, "Solution"} & uses.keys()
    needed = _reached(roots, uses)
    lines: list[str | None] = list(program.split("\n"))
    dropped: set[str] = set()
    for before, node, after in zip([None, *body], body, [*body[1:], None], strict=False):
        shares_line = (before and before.end_lineno == node.lineno) or (
            after and after.lineno == node.end_lineno
        )
        if not roots or shares_line or isinstance(node, Definition | ast.Import | ast.ImportFrom):
            continue
        inner = Index([node])
        called = _reached(inner.read - roots, {name: uses[name] for name in definitions.keys() - roots})
        parts = [inner, *(definitions[name] for name in (called - roots) & definitions.keys())]
        words = {*called, *inner.read, *(each.attr for part in parts for each in part[ast.Attribute])}
        changed = inner.bound.union(*map(_changed, parts))
        is_demo = inner[ast.Assert] or words & (_SHOWS | roots | dropped)
        if is_demo and "__name__" not in inner.read and not changed & needed:
            dropped |= inner.bound
            lines[node.lineno - 1 : node.end_lineno] = [None] * len(lines[node.lineno - 1 : node.end_lineno])
    return "\n".join(line for line in lines if line is not None).rstrip()


def _locals(inner: Index) -> set[str]:
    return inner.bound - {name for node in inner[ast.Global] for name in node.names}


def _changed(inner: Index) -> set[str]:
    """The variables whose values these statements may change, or declare global."""
    parts: list[ast.Attribute | ast.Subscript] = [*inner[ast.Attribute], *inner[ast.Subscript]]
    stored = [part for part in parts if type(part.ctx) is not ast.Load]
    calls = [node.value.func for node in inner[ast.Expr] if isinstance(node.value, ast.Call)]
    methods = [
        call for call in calls if isinstance(call, ast.Attribute) and not isinstance(call.value, ast.Call)
    ]
    return {
        *map(root_name, [*stored, *methods]),
        *(name for node in inner[ast.Global] for name in node.names),
    }


def _reached(names: set[str], uses: dict[str, set[str]]) -> set[str]:
    found, pending = set(names), list(names)
    while pending:
        new = uses.get(pending.pop(), set()) - found
        found |= new
        pending += new
    return found


def _tagged(text: str) -> list[str]:
    """The code between tags such as `<code>` and `[PYTHON]`. A tag after the code has begun is part of it."""
    blocks: list[str] = []
    at = 0
    while (tag := _OPENING_TAG.search(text, at)) and not is_code(text[at : tag.start()]):
        at = tag.end()
        if _OPENING_TAG.match(text[at : at + 200].lstrip()):
            continue
        closing = rf"</{tag[2]}>|\[/{tag[3]}\]|\[(?:done|end)\][ \t]*+$|\\end\{{{tag[4]}\}}"
        ends = re.compile(closing, re.IGNORECASE | re.MULTILINE).finditer(text, at)
        end = next((end for end in ends if not _is_in_string(text, tag.end(), end)), None)
        body = text[tag.end() : end.start() if end else None].lstrip(" ")
        # Prose sets a name as code too.
        if "\n" in body or body.startswith(("def ", "assert ")) or tag.start() == 0:
            blocks += _python((html.unescape(body) if tag["html"] else body).split("\n"), "", 0)
        at = end.end() if end else len(text)
    return blocks


def _is_in_string(text: str, start: int, tag: re.Match[str]) -> bool:
    line = text[max(start, tag.start() - 200) : tag.start()].rpartition("\n")[2]
    tokens = _STRING_OR_COMMENT.finditer(f"{line}_")
    return any(token.end() > len(line) and token[0][0] != "#" for token in tokens)


def _fenced(lines: list[str]) -> list[str]:
    blocks: list[str] = []
    body: list[str] = []
    tag: str | None = None  # of the open fence
    quote = ""  # of the open string, inside which a fence is text
    margin = 0
    first = True
    width = 0  # of the open fence
    quotes_left = {mark: sum(line.count(mark) for line in lines) for mark in ('"""', "'''")}
    for line in lines:
        fence = _FENCE.search(line)
        if fence and tag is not None and (inside := _open_string(line[: fence.start()], quote)):
            is_closed_later = (quotes_left[inside] - line[: fence.start()].count(inside)) % 2 == 1
            fence = None if is_closed_later or len(fence[0].strip()) < width else fence
        quotes_left = {mark: left - line.count(mark) for mark, left in quotes_left.items()}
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
            tag, margin, width = after, len(line) - len(line.lstrip()), len(fence[0].strip())
        body, quote, first = [], "", False
    return blocks if tag is None else blocks + _python(body, tag, margin)


def _closes(bare: str, lines: list[str]) -> bool:
    """Whether the lines before the first fence are a program, and not prose with a formula in it."""
    written = [line for line in lines if line.strip()]
    return bool(bare) and ("def " in bare or not written or not _is_prose(written[-1]))


def _is_quoted(line: str, fence: re.Match[str], quote: str, margin: int) -> bool:
    """Whether a fence is inside a string or comment. One at the margin ends code that was cut short."""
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
