"""What a reply says: a program, an assert, an abstention or a final answer.

These run on every sample. They take linear time, run nothing, and accept any text.
"""

import ast
import re
import textwrap
import warnings
from collections.abc import Sequence

from counterplay.grading.choices import read_choice
from counterplay.grading.code_blocks import code_blocks, is_code, without_demo
from counterplay.grading.math_reply import final_answer
from counterplay.tasks.latex import last_boxes

_MAX_ASSERT_CHARS = 20_000
_END_OF_REASONING = re.compile(r"""(?<!["'])</think>|</think>(?!["'])""")
_DEFINED = re.compile(r"^(?:def|class)[ \t]+(\w+)", re.MULTILINE)
_NOT_A_DEFINITION = re.compile(r"^(?![\s#@)]|(?:def|class|import|from)\b|[A-Z_]+ ?=).", re.MULTILINE)
_CALLED = re.compile(r"\b(\w++)\(")
_READS_INPUT = re.compile(r"\binput\b|\bstdin\b|open\(0")
_ASSERT_LINE = re.compile(r"^assert\b.*", re.MULTILINE)
_ASSERT_IN_PROSE = re.compile(r"`(assert\b[^`\n]*+)`|: (assert\b.*+)")
_THE_WORD_ALONE = re.compile(r"[\W_]*+(?:(?:final )?(?:answer|verdict)[\W_]++)?(?:i )?abstain[\W_]*+", re.I)
_THE_WORD_IN_PROSE = re.compile(
    r"(?<!not )(?<!NOT )(?<!n't )(?<!than )(?<!need to )(?<![A-Za-z])ABSTAIN(?![A-Za-z])"
    r"|(?i:\bI(?:'ll| will| must| have to| choose to| am going to)? abstain\b|^\W{0,4}abstain\b)"
)


def extract_program(reply: str, entry_point: str | None = None) -> str | None:
    """The program in a reply, sound or not, without prose or usage examples. None if it holds no code."""
    blocks = code_blocks(public(reply))
    if not blocks:
        return None
    program = blocks[0] if len(blocks) == 1 else _joined(blocks, entry_point)
    return without_demo(program, entry_point) if entry_point else program


def _joined(blocks: list[str], entry_point: str | None) -> str:
    main = _main_block(blocks, entry_point)
    # A reply may give its imports or helpers apart from the function that uses them.
    own = set(_DEFINED.findall(blocks[main]))
    called = set(_CALLED.findall(blocks[main]))

    def supports(block: str) -> bool:
        defined = set(_DEFINED.findall(block))
        return (
            not _NOT_A_DEFINITION.search(block)
            and not defined & own
            and bool(defined & called or not defined)
        )

    return "\n\n".join([*(b for i, b in enumerate(blocks) if i != main and supports(b)), blocks[main]])


def abstains(reply: str) -> bool:
    """Whether the reply declines: it ends on the word, or says it and offers no code."""
    if "abstain" not in reply.lower():
        return False
    text = public(reply).strip()
    lines = [line for line in text.split("\n") if line.strip("`~ \t\r") and not line.startswith("```py")]
    if not lines:
        return False
    if code_blocks(text):
        return bool(_THE_WORD_ALONE.fullmatch(lines[-1])) and not re.search(r"""^\s|["'#]""", lines[-1])
    said = _THE_WORD_IN_PROSE.search(text) or _THE_WORD_ALONE.fullmatch(lines[-1])
    return bool(said) and extract_assert(text) is None


def extract_assert(reply: str) -> str | None:
    """The reply's one assert statement. None if it has none, several, or other code beside it."""
    text = public(reply)
    if "assert" not in text:
        return None
    blocks = [block for block in code_blocks(text) if "assert" in block]
    found = set(blocks or (quoted or rest for quoted, rest in _ASSERT_IN_PROSE.findall(text)))
    if len(found) != 1 or len(source := textwrap.dedent(found.pop())) > _MAX_ASSERT_CHARS:
        return None
    if len(set(_ASSERT_LINE.findall(text))) > 1:  # prose between two asserts must not hide the second
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            statements = ast.parse(source).body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    if len(statements) != 1 or not isinstance(statements[0], ast.Assert):
        return None
    return ast.get_source_segment(source, statements[0])


def extract_answer(reply: str, choices: Sequence[str] = ()) -> str | None:
    """The final answer to a math task, or the letter of the one of `choices` that the reply picks."""
    text = public(reply)
    return read_choice(text, choices) if choices else final_answer(text)


def extract_boxed(reply: str) -> str | None:
    """What the last box holds. None if that box is empty or is never closed."""
    boxes = last_boxes(public(reply))
    return boxes[-1] if boxes else None


def public(reply: str) -> str:
    """The reply after its private reasoning, whose opening tag the chat template may have written."""
    if "think>" in reply:
        reply = _END_OF_REASONING.split(reply)[-1]
        if reply.lstrip().startswith("<think>"):
            return ""
    return reply.replace("\r\n", "\n")


def _main_block(blocks: list[str], entry_point: str | None) -> int:
    """The last block that is a solution, since a reply that corrects itself ends on the correction."""
    marks = [_READS_INPUT, _DEFINED]
    if entry_point:
        name = re.escape(entry_point)
        marks = [re.compile(rf"^[ \t]*+def[ \t]++{name}\b|^{name} ?= ?lambda", re.MULTILINE), _DEFINED]
    for mark in marks:
        if matching := [index for index, block in enumerate(blocks) if mark.search(block)]:
            return matching[-1]
    return next((index for index, block in enumerate(blocks) if is_code(block)), 0)
