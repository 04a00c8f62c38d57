"""LiveCodeBench: contest problems with public tests, and private ones that are packed."""

import base64
import json
import pickletools
import zlib
from typing import Any

from counterplay.tasks import limits
from counterplay.tasks.files.row import Fields
from counterplay.tasks.formats.contest import contest_task
from counterplay.tasks.formats.fields import Unusable, decoded, list_of, required_text, text
from counterplay.tasks.record import Task
from counterplay.tasks.suites import JsonCalls, Stdio

_PRIVATE = "private_test_cases"
_STRING_OPCODES = {"UNICODE", "BINUNICODE", "SHORT_BINUNICODE", "BINUNICODE8"}
_FRAMING_OPCODES = {"PROTO", "FRAME", "MEMOIZE", "PUT", "BINPUT", "STOP"}


def read(fields: Fields) -> Task:
    tests = list_of(fields, "public_test_cases", dict) + _private_tests(fields.get(_PRIVATE))
    if not tests:
        raise Unusable("it has no tests")
    if not all(isinstance(test.get(key), str) for test in tests for key in ("input", "output")):
        raise Unusable("each of its tests needs an 'input' and an 'output'")
    cases = tuple((test["input"], test["output"]) for test in tests)
    metadata = decoded(fields.get("metadata"), "metadata")
    function = metadata.get("func_name") if isinstance(metadata, dict) else None
    return contest_task(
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
