"""A user's own tasks, whose kind is decided row by row. Most data sets are such rows under other names."""

import ast
import json
import re
import textwrap
from dataclasses import replace
from string import ascii_uppercase
from typing import Any

from counterplay.tasks.files import Fields, column_name
from counterplay.tasks.formats.answers import answer_key, option_columns, read_choices
from counterplay.tasks.formats.fields import (
    Unusable,
    decoded,
    is_missing,
    lost_backslash,
    parse_python,
    scalar_text,
    text,
)
from counterplay.tasks.formats.workspaces import FAULT, is_workspace, read_workspace
from counterplay.tasks.record import Message, Task, workspace_task
from counterplay.tasks.suites import JsonCalls, Script, Stdio, Suite

PROMPT_COLUMNS = ("prompt", "question", "problem", "messages", "problem_statement")
NAMING = "\nName the function `{}`."
_ROLES = ("system", "user", "assistant")
_LIST_OF_OBJECTS = re.compile(r"""\s*\[\s*\{\s*["'](?:role|content)["']""")
_NO_ARGUMENTS = "for a function, tests are asserts, or each 'input' is a list of arguments"
CASE_KEYS = (("input", "output"), ("inputs", "outputs"), ("stdin", "stdout"), ("input", "expected_output"))


def read(fields: Fields) -> Task:
    if FAULT in fields:
        raise Unusable(fields[FAULT])
    prompt = next((fields[name] for name in PROMPT_COLUMNS if not is_missing(fields.get(name))), None)
    task = Task(id="", kind="open", prompt=_messages(prompt), rubric=_rubric(fields.get("rubric")))
    _refuse_lost_backslashes([[message.content for message in task.prompt], fields.get("rubric")])
    if is_workspace(fields):
        return replace(workspace_task("", task.prompt, read_workspace(fields)), rubric=task.rubric)
    entry_point = text(fields, "entry_point").strip()
    if tests := listed_tests(fields.get("tests"), "tests", entry_point):
        return _code_task(task, fields, tests, entry_point)
    if columns := option_columns(fields):
        _refuse_lost_backslashes([fields[name] for name in columns])
        return _choice_task(task, *read_choices(fields))
    is_boxed = re.search(r"(?:\\b|\x08)oxed", str(fields.get("solution")))  # MATH, as first published
    if column := "answer" if _is_math(fields, task) else is_boxed and "solution":
        _refuse_lost_backslashes(fields[column])
        return replace(task, kind="math", answer=answer_key(fields[column]))
    if entry_point or (not task.rubric and _lacks_tests(fields)):
        raise Unusable("it has no tests")
    return task


def without_naming(task: Task) -> Task:
    """For a built-in model, which cannot read the line that was added to name the function."""
    return _with_text(task, task.text.removesuffix(NAMING.format(task.entry_point)))


def _with_text(task: Task, content: str) -> Task:
    return replace(task, prompt=(*task.prompt[:-1], Message("user", content)))


def _refuse_lost_backslashes(value: Any) -> None:
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        _refuse_lost_backslashes(item)
    if isinstance(value, str) and (command := lost_backslash(value)):
        raise Unusable(f"JSON has read its {command} as a control character; write \\{command} in the file")


def _choice_task(task: Task, options: tuple[str, ...], letter: str) -> Task:
    lettered = list(zip(ascii_uppercase, options, strict=False))
    if not all(re.search(rf"\b{each}[.):]\s*{re.escape(option)}", task.text) for each, option in lettered):
        task = _with_text(
            task, task.text.rstrip() + "\n" + "".join(f"\n{each}. {option}" for each, option in lettered)
        )
    return replace(task, kind="choice", choices=options, answer=letter)


def _stream_text(value: Any) -> str:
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
    if "test_files" in fields and fields.get("files"):
        return True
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
    role = "system" if role == "developer" else role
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


def listed_tests(value: Any, name: str, entry_point: str = "") -> list[Any]:
    """A test for each item: statements, or objects with `input`, `output` and perhaps APPS's `fn_name`."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        value = decoded(value, name)
    if isinstance(value, dict) and any(each is not None for each in value.values()):
        case = _case(value)
        inputs, outputs = case["input"], case["output"]
        # One call's arguments are a list too, but hardly a list of as many lists as it has results.
        if isinstance(inputs, list) and isinstance(outputs, list):
            is_equal = len(inputs) == len(outputs)
            if is_equal and (not entry_point or all(isinstance(each, list) for each in inputs)):
                return [
                    case | {"input": one, "output": other} for one, other in zip(inputs, outputs, strict=True)
                ]
            if not entry_point or "inputs" in value:
                raise Unusable(
                    "its tests have unequal numbers of inputs and outputs" if not is_equal else _NO_ARGUMENTS
                )
    elif isinstance(value, dict):
        return []
    tests = value if isinstance(value, list) else [value]
    kept = (test for test in tests if not is_missing(test) and (not isinstance(test, str) or test.strip()))
    return [_case(test) if isinstance(test, dict) else test for test in kept]


def _case(test: dict[str, Any]) -> dict[str, Any]:
    case = {column_name(str(name)): value for name, value in test.items()}
    for given, expected in CASE_KEYS:
        if given in case and expected in case:
            return {"input": case[given], "output": case[expected], "fn_name": case.get("fn_name")}
    raise Unusable("each of its tests needs an 'input' and an 'output'")


def case_suite(cases: list[dict[str, Any]], starter: str = "", entry_point: str = "") -> Suite:
    inputs, outputs = [case["input"] for case in cases], [case["output"] for case in cases]
    if not (entry_point or cases[0]["fn_name"]):
        return Stdio(tuple(zip(map(_stream_text, inputs), map(_stream_text, outputs), strict=True)))
    if not all(isinstance(arguments, list) for arguments in inputs):
        raise Unusable(_NO_ARGUMENTS)
    # Some of APPS's tasks wrap every expected value in a list. A method's own lists may just be short.
    may_return_list = "class Solution" in starter and not re.search(r"->\s*(?![\sLl])", starter)
    is_wrapped = all(isinstance(output, list) and len(output) == 1 for output in outputs)
    if cases[0]["fn_name"] and is_wrapped and not may_return_list:
        outputs = [output[0] for output in outputs]
    return JsonCalls(tuple(zip(map(json.dumps, inputs), map(json.dumps, outputs), strict=True)))


def imported_names(tests: str) -> list[str]:
    """What a test file imports from `solution`, by name."""
    nodes = ast.walk(parse_python(textwrap.dedent(tests), "tests")) if "from solution" in tests else ()
    imports = (node for node in nodes if isinstance(node, ast.ImportFrom) and node.module == "solution")
    return list(dict.fromkeys(name.name for node in imports for name in node.names if name.name != "*"))


def _code_task(task: Task, fields: Fields, tests: list[Any], entry_point: str) -> Task:
    named = [tests[0]["fn_name"]] if isinstance(tests[0], dict) else imported_names(_source(tests))
    names = [str(name) for name in dict.fromkeys([entry_point, *named]) if name]
    entry_point = names[0] if names else ""
    strong = listed_tests(fields.get("strong_tests"), "strong_tests", entry_point)
    task = replace(
        task,
        kind="function" if entry_point else "program",
        entry_point=entry_point or None,
        reference=text(fields, "reference") or None,
        tests=_suite(tests, entry_point, task.text),
        strong_tests=_suite(strong, entry_point, task.text) if strong else None,
        contract=_contract(fields.get("contract")),
    )
    wording = "\n".join(message.content for message in task.prompt)
    if unnamed := [name for name in names if not re.search(rf"\b{name}\b", wording)]:
        return _with_text(task, task.text.rstrip() + "".join(map(NAMING.format, unnamed)))
    return replace(task, stub=task.text) if entry_point and is_stub(task.text, entry_point) else task


def _suite(tests: list[Any], entry_point: str, prompt: str) -> Suite:
    if entry_point and not entry_point.isidentifier():
        raise Unusable(f"'entry_point' must be a Python name, not {entry_point[:40]!r}")
    if all(isinstance(test, dict) for test in tests):
        return case_suite(tests, prompt, entry_point)
    if not entry_point:
        raise Unusable("its tests are statements, but it has no 'entry_point' to name the function")
    return _script(_source(tests), entry_point)


def _source(tests: list[Any]) -> str:
    if not all(isinstance(test, str) for test in tests):
        raise Unusable("'tests' must be all assert statements, or all objects with 'input' and 'output'")
    return "".join(textwrap.dedent(test.replace("\r\n", "\n")).strip() + "\n" for test in tests)


def _contract(value: Any) -> str | None:
    if not (lines := listed_tests(value, "contract")):
        return None
    source = "\n".join(textwrap.dedent(str(line).replace("\r\n", "\n")).strip() for line in lines)
    parse_python(source, "contract")
    if not re.search(r"assert|raise", source):  # a bare condition would allow every input
        raise Unusable("its contract holds no assert")
    return source


def _script(source: str, entry_point: str) -> Script:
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
    # Grading drops these calls and runs pytest. They stay, as a format-1 run's digest of its tasks has them.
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
