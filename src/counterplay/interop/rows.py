"""Tasks and replies, from the forms in which other trainers hand them to a reward function."""

import ast
import builtins
import collections
import json
import math
import re
import textwrap
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import Any

from counterplay.errors import InputError
from counterplay.grading.syntax import Index
from counterplay.tasks import formats, limits
from counterplay.tasks.files import column_name, list_columns
from counterplay.tasks.formats.fields import Unusable, decoded, is_missing, nested, parse_python, text
from counterplay.tasks.formats.own import PROMPT_COLUMNS, imported_names, listed_tests
from counterplay.tasks.problem import defined_last
from counterplay.tasks.record import Skipped, Task
from counterplay.tasks.samples import reply_text
from counterplay.tasks.splits import fingerprint

Row = Mapping[str, Any]

NO_PROMPT = "(The prompt is not known.)"
# Not `answer`: verl's own data sets keep a worked solution under that name.
_EXTRA_INFO = (*PROMPT_COLUMNS, "entry_point", "reference", "choices", "rubric", "contract")
_OWN_TRUTH = {"tests", "answer", "test_list", "test", "test_files", "hidden_test_files", "rubric"}


def trl_rows(prompts: Sequence[Any], columns: Mapping[str, Any]) -> list[Row]:
    """TRL passes its state and its loggers among the columns, and adds to those from time to time."""
    kept = {
        name: values
        for name, values in columns.items()
        if isinstance(values, list | tuple) and len(values) == len(prompts) and name != "completion_ids"
    }
    return [
        {"prompt": prompt} | {name: values[index] for name, values in kept.items()}
        for index, prompt in enumerate(prompts)
    ]


def verl_row(ground_truth: Any, extra_info: Row | None) -> Row:
    """verl passes no prompt, unless its data set repeats it in `extra_info`."""
    row = {name: value for name in _EXTRA_INFO if (value := (extra_info or {}).get(name)) is not None}
    with suppress(Unusable):
        whole = decoded(ground_truth, "") if str(ground_truth).startswith("{") else None
        if isinstance(whole, dict) and _OWN_TRUTH & whole.keys():
            row |= {name: value for name, value in whole.items() if value is not None}
    if row.keys().isdisjoint(PROMPT_COLUMNS):
        row["prompt"] = NO_PROMPT
    return row | {"ground_truth": ground_truth} if row.keys().isdisjoint(_OWN_TRUTH - {"rubric"}) else row


def completion_text(completion: Any) -> str:
    """Of chat messages, the model's last. A tool's output is never the model's answer."""
    is_chat = isinstance(completion, list) and all(isinstance(m, dict) and "role" in m for m in completion)
    if not (is_chat or isinstance(completion, str)):
        raise InputError("a reply is a text, or a list of chat messages with a 'role' and a 'content'.")
    return reply_text(completion or "", "completion")


def read_row(row: Row, columns: Mapping[str, str]) -> Task | Skipped:
    """`columns` gives the row's own names for a task's fields."""
    if not isinstance(row, Mapping):
        raise InputError(f"a task is a dict with a prompt, and tests or an answer, not {type(row).__name__}.")
    fields = {column_name(str(name)): value for name, value in row.items()}
    fields |= {
        field: value
        for field, column in columns.items()
        if (value := nested(fields, column_name(column))) is not None
    }
    with limits.long_integers():
        # As text, so that a group's copies of a row are read once, and NumPy's arrays become lists.
        return _read(json.dumps(fields, default=_plain, skipkeys=True))


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    return dict(value) if isinstance(value, Mapping) else str(value)


@lru_cache(maxsize=256)
def _read(row: str) -> Task | Skipped:
    fields = json.loads(row)
    try:
        task = formats.read_task(_completed(fields), "", 0)
    except Unusable as reason:
        return Skipped("", f"a row with the columns {list_columns(fields)}", str(reason))
    return replace(task, id=fingerprint(task).hex(), source="rows")


def _completed(fields: dict[str, Any]) -> dict[str, Any]:
    """With what these trainers' data sets leave out, or hold under other names."""
    if all(is_missing(fields.get(name)) for name in _OWN_TRUTH - {"rubric"}):
        truth, solution = fields.get("ground_truth"), fields.get("solution")
        if is_missing(truth) and not is_missing(solution) and "\n" not in str(solution).strip():
            truth = solution  # the column that TRL's own accuracy reward reads
        if not is_missing(truth):
            fields |= formats.verl_fields({"reward_model.ground_truth": truth}) or {"tests": truth}
    tests = None if fields.get("entry_point") else listed_tests(fields.get("tests"), "tests")
    if tests and all(isinstance(test, str) for test in tests) and not imported_names("\n".join(tests)):
        fields["entry_point"] = _entry_point(tests, fields)
    return fields


def _entry_point(tests: list[str], fields: Row) -> str | None:
    """Never a guess among several: a solution that supplied `isclose` would decide its own verdict."""
    code = Index([parse_python("\n".join(textwrap.dedent(test) for test in tests), "tests")])
    called = {call.func.id for call in code[ast.Call] if isinstance(call.func, ast.Name)}
    free = called - code.bound - {*dir(builtins), *dir(math), *dir(collections)}
    prompt = next((fields[name] for name in PROMPT_COLUMNS if fields.get(name)), "")
    asked = set(re.findall(r"(?:def |`)(\w+)", text(fields, "reference") + str(prompt)))
    asked |= set(re.findall(r"(\w+)\(", re.sub(r"assert.*", "", str(prompt))))
    for names in (free & asked, free, called & asked):
        if len(names) == 1:
            return names.pop()
    return None if free else defined_last(str(prompt))  # as in HumanEval's `check(candidate)`
