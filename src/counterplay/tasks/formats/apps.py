"""APPS: contest problems, as the hub's rows or as a folder for each problem."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from counterplay.errors import InputError
from counterplay.tasks import limits
from counterplay.tasks.files.row import Fields, Row
from counterplay.tasks.formats.contest import contest_task
from counterplay.tasks.formats.fields import Unusable, decoded, list_of, required_text, text
from counterplay.tasks.formats.own import stream_text
from counterplay.tasks.record import Task
from counterplay.tasks.suites import JsonCalls, Stdio

QUESTION_FILE = "question.txt"
_FILES = {
    "question": QUESTION_FILE,
    "input_output": "input_output.json",
    "solutions": "solutions.json",
    "starter_code": "starter_code.py",
}


def read(fields: Fields) -> Task:
    tests = decoded(fields.get("input_output"), "input_output") or {}
    if not isinstance(tests, dict) or not tests.get("inputs"):
        raise Unusable("it has no tests")
    inputs, outputs, function = tests["inputs"], tests.get("outputs"), tests.get("fn_name")
    if not isinstance(inputs, list) or not isinstance(outputs, list) or len(inputs) != len(outputs):
        raise Unusable("its tests have unequal numbers of inputs and outputs")
    return contest_task(
        required_text(fields, "question"),
        starter=text(fields, "starter_code"),
        entry_point=function or None,
        tests=_calls(inputs, outputs, fields) if function else _runs(inputs, outputs),
        reference=next(iter(list_of(fields, "solutions", str)), None),
    )


def folder_rows(folder: Path) -> Iterator[Row]:
    """The one row of a problem's folder, with the hub's columns."""
    fields = {"problem_id": folder.resolve().name}
    for column, name in _FILES.items():
        file = folder / name
        try:
            if file.exists() and file.stat().st_size > limits.MAX_ROW_CHARS:
                raise InputError(f"{file}: longer than {limits.MAX_ROW_CHARS:,} bytes. Shorten or remove it.")
            fields[column] = file.read_text("utf-8-sig") if file.exists() else ""
        except (OSError, UnicodeError) as error:
            raise InputError(f"{file}: cannot be read ({error}). It must be UTF-8 text.") from error
    yield Row(fields, str(folder))


def _runs(inputs: list[Any], outputs: list[Any]) -> Stdio:
    return Stdio(tuple(zip(map(stream_text, inputs), map(stream_text, outputs), strict=True)))


def _calls(inputs: list[Any], outputs: list[Any], fields: Fields) -> JsonCalls:
    if not all(isinstance(arguments, list) for arguments in inputs):
        raise Unusable("its tests do not give a list of arguments")
    # Some tasks wrap every expected value in a list. A method's own lists may just be short.
    starter = text(fields, "starter_code")
    may_return_list = "class Solution" in starter and not re.search(r"->\s*(?![\sLl])", starter)
    if not may_return_list and all(isinstance(output, list) and len(output) == 1 for output in outputs):
        outputs = [output[0] for output in outputs]
    return JsonCalls(tuple(zip(map(json.dumps, inputs), map(json.dumps, outputs), strict=True)))
