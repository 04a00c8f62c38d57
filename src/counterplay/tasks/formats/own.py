"""A user's own tasks, whose kind is decided row by row. GSM8K and MATH are such rows under other names."""

import json
import re
import textwrap
from dataclasses import replace
from typing import Any

from counterplay.tasks.files.row import Fields, column_name
from counterplay.tasks.formats.answers import answer_key
from counterplay.tasks.formats.fields import Unusable, decoded, is_missing, parse_python, scalar_text, text
from counterplay.tasks.record import Message, Task
from counterplay.tasks.suites import JsonCalls, Script, Stdio, Suite

PROMPT_COLUMNS = ("prompt", "question", "problem", "messages")
NAMING = "\nName the function `{}`."
_ROLES = ("system", "user", "assistant")
_LIST_OF_OBJECTS = re.compile(r"""\s*\[\s*\{\s*["'](?:role|content)["']""")


def read(fields: Fields) -> Task:
    prompt = next((fields[name] for name in PROMPT_COLUMNS if not is_missing(fields.get(name))), None)
    task = Task(id="", kind="open", prompt=_messages(prompt), rubric=_rubric(fields.get("rubric")))
    entry_point = text(fields, "entry_point").strip()
    if tests := _tests(fields.get("tests")):
        strong = _tests(fields.get("strong_tests"))
        task = replace(
            task,
            kind="function" if entry_point else "program",
            reference=text(fields, "reference") or None,
            tests=_suite(tests, entry_point),
            strong_tests=_suite(strong, entry_point) if strong else None,
            contract=_contract(fields.get("contract")),
        )
        return _function_task(task, entry_point) if entry_point else task
    if _is_math(fields, task):
        return replace(task, kind="math", answer=answer_key(fields["answer"]))
    if r"\boxed" in str(fields.get("solution")):  # MATH, as first published
        return replace(task, kind="math", answer=answer_key(fields["solution"]))
    if entry_point or (not task.rubric and _lacks_tests(fields)):
        raise Unusable("it has no tests")
    return task


def stream_text(value: Any) -> str:
    """Standard input or output, which may have come as a list of lines."""
    if isinstance(value, list):
        return "".join(scalar_text(line, "tests").removesuffix("\n") + "\n" for line in value)
    return value if isinstance(value, str) else "" if value is None else scalar_text(value, "tests")


def _is_math(fields: Fields, task: Task) -> bool:
    """In a table of mixed kinds every row has every column, so there a null answer marks no math task."""
    if "answer" not in fields:
        return False
    if is_missing(fields["answer"]):
        return not {"rubric", "tests"} & fields.keys()
    return fields["answer"] != "" or not task.rubric


def _lacks_tests(fields: Fields) -> bool:
    if "tests" not in fields:
        return False
    return not is_missing(fields["tests"]) or not {"rubric", "answer"} & fields.keys()


def _messages(prompt: Any) -> tuple[Message, ...]:
    if isinstance(prompt, str) and _LIST_OF_OBJECTS.match(prompt):
        prompt = decoded(prompt, "prompt")
    turns = prompt if isinstance(prompt, list) else [{"role": "user", "content": prompt}]
    messages = [_message(turn) for turn in turns]
    if messages and messages[-1].role == "assistant":  # a demonstration's reply is no part of the problem
        messages.pop()
    if not messages or not messages[-1].content.strip():
        raise Unusable("'prompt' is missing or empty")
    if messages[-1].role != "user":
        raise Unusable("the last message of 'prompt' must be the user's")
    return tuple(messages)


def _message(turn: Any) -> Message:
    turn = {column_name(str(name)): value for name, value in turn.items()} if isinstance(turn, dict) else {}
    role, content = str(turn.get("role")).strip().lower(), turn.get("content")
    if role not in _ROLES:
        raise Unusable(f"each message of 'prompt' needs a 'content', and a 'role' among {', '.join(_ROLES)}")
    if isinstance(content, list):
        if not all(isinstance(part, dict) and isinstance(part.get("text"), str) for part in content):
            raise Unusable("a message of 'prompt' has a part that is not text")
        content = "".join(part["text"] for part in content)
    return Message(role, scalar_text(content, "prompt").replace("\r\n", "\n"))


def _rubric(value: Any) -> str | None:
    points = value if isinstance(value, list) else [value]
    lines = [json.dumps(p, default=str) if isinstance(p, dict) else scalar_text(p, "rubric") for p in points]
    return "\n".join(lines).strip() or None


def _tests(value: Any) -> list[Any]:
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        value = decoded(value, "tests")
    tests = value if isinstance(value, list) else [value]
    return [test for test in tests if not is_missing(test) and (not isinstance(test, str) or test.strip())]


def _case(test: dict[str, Any]) -> tuple[Any, Any]:
    case = {column_name(str(name)): value for name, value in test.items()}
    if not {"input", "output"} <= case.keys():
        raise Unusable("each of its tests needs an 'input' and an 'output'")
    return case["input"], case["output"]


def _suite(tests: list[Any], entry_point: str) -> Suite:
    are_cases = all(isinstance(test, dict) for test in tests)
    if entry_point:
        if not entry_point.isidentifier():
            raise Unusable(f"'entry_point' must be a Python name, not {entry_point[:40]!r}")
        return _calls(tests) if are_cases else _script(tests, entry_point)
    if not are_cases:
        raise Unusable("its tests are statements, but it has no 'entry_point'")
    return Stdio(tuple((stream_text(given), stream_text(expected)) for given, expected in map(_case, tests)))


def _contract(value: Any) -> str | None:
    if not (lines := _tests(value)):
        return None
    source = "\n".join(textwrap.dedent(str(line).replace("\r\n", "\n")).strip() for line in lines)
    parse_python(source, "contract")
    if not re.search(r"assert|raise", source):  # a bare condition would allow every input
        raise Unusable("its contract holds no assert")
    return source


def _function_task(task: Task, entry_point: str) -> Task:
    task = replace(task, entry_point=entry_point)
    if not any(re.search(rf"\b{entry_point}\b", message.content) for message in task.prompt):
        named = Message("user", task.text.rstrip() + NAMING.format(entry_point))
        return replace(task, prompt=(*task.prompt[:-1], named))
    return replace(task, stub=task.text) if is_stub(task.text, entry_point) else task


def _calls(tests: list[dict[str, Any]]) -> JsonCalls:
    cases = [_case(test) for test in tests]
    if not all(isinstance(arguments, list) for arguments, _ in cases):
        raise Unusable("with an 'entry_point', tests are asserts, or each 'input' is a list of arguments")
    return JsonCalls(tuple((json.dumps(arguments), json.dumps(expected)) for arguments, expected in cases))


def _script(tests: list[Any], entry_point: str) -> Script:
    if not all(isinstance(test, str) for test in tests):
        raise Unusable("'tests' must be all assert statements, or all objects with 'input' and 'output'")
    source = "".join(textwrap.dedent(test.replace("\r\n", "\n")).strip() + "\n" for test in tests)
    parse_python(source, "tests")
    # Tests that cannot fail would pay every reply.
    if not re.search(r"assert|raise", source):
        raise Unusable("its tests hold no assert")
    if (
        entry_point != "check"
        and re.search(r"^def check\(\w+\)", source, re.M)
        and source.count("check(") == 1
    ):
        source += f"check({entry_point})\n"
    for name in re.findall(r"^def (test\w*)\(\)", source, re.MULTILINE):
        source += f"{name}()\n" if source.count(f"{name}()") == 1 else ""
    if not re.search(rf"\b{entry_point}\b", source):
        raise Unusable(f"its tests never use '{entry_point}'")
    return Script(source)


def is_stub(prompt: str, entry_point: str) -> bool:
    """Whether the prompt is itself the start of the program, as in HumanEval."""
    if not re.search(rf"^[ \t]*def {re.escape(entry_point)} *\(", prompt, re.MULTILINE):
        return False
    for body in ("", "\n        pass"):
        try:
            parse_python(prompt + body, "prompt")
        except Unusable:
            continue
        return True
    return False
