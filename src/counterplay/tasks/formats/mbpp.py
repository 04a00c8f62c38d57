"""MBPP, full and sanitized: a sentence, a reference and a few asserts."""

import ast
import builtins
import re

from counterplay.tasks.files.row import Fields
from counterplay.tasks.formats.fields import Unusable, list_of, parse_python, required_text, text
from counterplay.tasks.record import Message, Split, Task
from counterplay.tasks.suites import Script

_PUBLISHED_SPLITS: dict[Split, range] = {"validation": range(11, 511), "loop": range(511, 601)}
_SLOW = {"123": 5}  # its reference needs about the default limit, and would pass or fail by chance


def read(fields: Fields) -> Task:
    sentence = text(fields, "text") or required_text(fields, "prompt")
    asserts = [line.strip() for line in list_of(fields, "test_list", str)]
    if not asserts:
        raise Unusable("it has no tests")
    reference, setup = text(fields, "code"), text(fields, "test_setup_code")
    source = "\n".join([*list_of(fields, "test_imports", str), *asserts]) + "\n"
    # The sentence names neither the function nor its arguments, so the first assert is shown with it.
    example = "\n".join(filter(None, [setup.strip(), asserts[0]]))
    return Task(
        id="",
        kind="function",
        prompt=(Message("user", f"{sentence.strip()}\n{example}"),),
        entry_point=_entry_point(source, reference),
        tests=Script(source, setup, time_factor=_SLOW.get(text(fields, "task_id"), 1)),
        reference=reference or None,
        split=_published_split(text(fields, "task_id")),
    )


def _entry_point(tests: str, reference: str) -> str:
    """The outermost function that the tests call and the reference defines: not the `set` of `set(f(x))`."""
    calls = (node.func for node in ast.walk(parse_python(tests, "test_list")) if isinstance(node, ast.Call))
    called = [function.id for function in calls if isinstance(function, ast.Name)]
    defined = set(re.findall(r"^def\s+(\w+)", reference, re.MULTILINE))
    names = [name for name in called if name in defined] or [n for n in called if not hasattr(builtins, n)]
    if not names:
        raise Unusable("its tests call no function of the solution")
    return names[0]


def _published_split(task_id: str) -> Split | None:
    if not re.fullmatch(r"\d{1,3}", task_id):
        return None
    return next((split for split, ids in _PUBLISHED_SPLITS.items() if int(task_id) in ids), "train")
