"""Contest problems: a statement, and either standard input or a function to fill in."""

import base64
import json
import pickletools
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from counterplay.errors import InputError
from counterplay.tasks import limits
from counterplay.tasks.files import Fields, Row
from counterplay.tasks.formats.fields import Unusable, decoded, list_of, nested, required_text, text
from counterplay.tasks.formats.own import case_suite, listed_tests
from counterplay.tasks.record import Message, Task
from counterplay.tasks.suites import JsonCalls, Stdio, Suite

APPS_QUESTION = "question.txt"
_APPS_FILES = {
    "question": APPS_QUESTION,
    "input_output": "input_output.json",
    "solutions": "solutions.json",
    "starter_code": "starter_code.py",
}
CODE_CONTESTS_TESTS = ("public_tests", "private_tests", "generated_tests")
_PYTHON_3 = (3, "PYTHON3")  # CodeContests' label for it, by number and by name
_CODEFORCES_SECTIONS = {"input_format": "Input", "output_format": "Output", "examples": "", "note": "Note"}
_PRIVATE = "private_test_cases"
_STRING_OPCODES = {"UNICODE", "BINUNICODE", "SHORT_BINUNICODE", "BINUNICODE8"}
_FRAMING_OPCODES = {"PROTO", "FRAME", "MEMOIZE", "PUT", "BINPUT", "STOP"}


def _task(
    statement: str, starter: str, entry_point: object, tests: Suite, reference: str | None = None
) -> Task:
    if entry_point is not None and not (isinstance(entry_point, str) and entry_point.isidentifier()):
        raise Unusable("the name of its function is not a Python name")
    prompt = statement.strip()
    if starter:
        prompt += f"\n\nStart from this code:\n```python\n{starter.strip()}\n```"
    elif entry_point:
        prompt += f"\n\nName the function `{entry_point}`."
    return Task(
        id="",
        kind="function" if entry_point else "program",
        prompt=(Message("user", prompt),),
        entry_point=entry_point,
        stub=starter if entry_point else "",
        tests=tests,
        reference=reference,
    )


def read_apps(fields: Fields) -> Task:
    """APPS, which may also be a folder for each problem, and TACO. The first solution is the reference."""
    tests, starter = listed_tests(fields.get("input_output"), "input_output"), text(fields, "starter_code")
    if not tests or not all(isinstance(test, dict) for test in tests):
        raise Unusable("it has no tests")
    function = tests[0].get("fn_name") or None
    reference = next(iter(list_of(fields, "solutions", str)), None)
    return _task(required_text(fields, "question"), starter, function, case_suite(tests, starter), reference)


def apps_folder_rows(folder: Path) -> Iterator[Row]:
    """The one row of a problem's folder, with the hub's columns."""
    fields = {"problem_id": folder.resolve().name}
    for column, name in _APPS_FILES.items():
        file = folder / name
        try:
            if file.exists() and file.stat().st_size > limits.MAX_ROW_CHARS:
                raise InputError(f"{file}: longer than {limits.MAX_ROW_CHARS:,} bytes. Shorten or remove it.")
            fields[column] = file.read_text("utf-8-sig") if file.exists() else ""
        except (OSError, UnicodeError) as error:
            raise InputError(f"{file}: cannot be read ({error}). It must be UTF-8 text.") from error
    yield Row(fields, str(folder))


def code_contests_fields(fields: Fields) -> Fields:
    """CodeContests: its public, private and generated tests, and the first Python 3 solution. A task that
    accepts several outputs is graded against one, and one that needs files is left out."""
    if text(fields, "input_file") or text(fields, "output_file"):
        raise Unusable("its program must read or write a file, not standard input and output")
    solutions = zip(
        nested(fields, "solutions.language") or [], nested(fields, "solutions.solution") or [], strict=False
    )
    return {
        "prompt": fields.get("description"),
        "tests": [test for name in CODE_CONTESTS_TESTS for test in listed_tests(fields.get(name), name)],
        "reference": next((code for language, code in solutions if language in _PYTHON_3), None),
    }


def codeforces_fields(fields: Fields) -> Fields:
    """open-r1's Codeforces problems: the statement's sections and `official_tests`, but not the generated
    tests. Those that need a checker, interaction, files or another language are left out."""
    if text(fields, "generated_checker"):
        raise Unusable("it accepts several outputs, which only its own checker can tell apart")
    if text(fields, "interaction_format") or text(fields, "input_mode") not in ("", "stdio"):
        raise Unusable("its program must interact or use files, not just read its input and print")
    examples = list_of(fields, "examples", dict)
    sections = [text(fields, "description")]
    for name, title in _CODEFORCES_SECTIONS.items():
        if name == "examples":
            sections += [
                f"Example input:\n{e.get('input')}\nExample output:\n{e.get('output')}" for e in examples
            ]
        elif text(fields, name):
            sections.append(f"{title}:\n{text(fields, name)}")
    # The examples are in the prompt, so alone they are no tests.
    return {"prompt": sections[0] and "\n\n".join(sections), "tests": list_of(fields, "official_tests", dict)}


def read_livecodebench(fields: Fields) -> Task:
    """LiveCodeBench. Private tests are unpacked without running their pickle. A task that accepts several
    outputs is graded against one."""
    tests = list_of(fields, "public_test_cases", dict) + _private_tests(fields.get(_PRIVATE))
    if not tests:
        raise Unusable("it has no tests")
    if not all(isinstance(test.get(key), str) for test in tests for key in ("input", "output")):
        raise Unusable("each of its tests needs an 'input' and an 'output'")
    cases = tuple((test["input"], test["output"]) for test in tests)
    metadata = decoded(fields.get("metadata"), "metadata")
    function = metadata.get("func_name") if isinstance(metadata, dict) else None
    return _task(
        required_text(fields, "question_content"),
        starter=text(fields, "starter_code"),
        entry_point=function or None,
        tests=JsonCalls(tuple(_call(*case) for case in cases)) if function else Stdio(cases),
    )


def _call(lines: str, expected: str) -> tuple[str, str]:
    """The input has a line of JSON for each argument."""
    arguments = "[" + ", ".join(line for line in lines.split("\n") if line.strip()) + "]"
    try:
        json.loads(arguments), json.loads(expected)
    except (ValueError, RecursionError):
        raise Unusable("the input or output of a test is not JSON") from None
    return arguments, expected


def _private_tests(value: Any) -> list[dict[str, Any]]:
    if isinstance(value, str) and value.strip() and not value.lstrip().startswith("["):
        value = _unpack(value)
    return list_of({_PRIVATE: value}, _PRIVATE, dict)


def _unpack(packed: str) -> str:
    """Base64 of zlib of a pickled string. The pickle is disassembled, never run."""
    try:
        inflater = zlib.decompressobj()
        pickled = inflater.decompress(base64.b64decode(packed), limits.MAX_ROW_CHARS)
        if inflater.unconsumed_tail:
            raise Unusable(f"its private tests unpack to more than {limits.MAX_ROW_CHARS:,} bytes")
        strings: list[str] = []
        for opcode, argument, _ in pickletools.genops(pickled):
            if opcode.name in _STRING_OPCODES and not strings:
                strings.append(str(argument))
            elif opcode.name not in _FRAMING_OPCODES:
                raise Unusable("its private tests are a pickle of more than a string, which is never run")
        return strings[0]
    except (ValueError, IndexError, zlib.error):
        raise Unusable("its private tests are damaged") from None
