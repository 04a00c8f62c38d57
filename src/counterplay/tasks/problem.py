"""One new problem as a task. Unlike a row of a file, it may have no ground truth at all."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from counterplay.errors import InputError
from counterplay.settings import suggest
from counterplay.tasks.formats import own
from counterplay.tasks.formats.fields import Unusable
from counterplay.tasks.record import Kind, Task
from counterplay.tasks.settings import TASK_FIELDS

_FIELDS = (*TASK_FIELDS, "kind")
_DEFINED = re.compile(r"^def (\w+)\(", re.MULTILINE)


def read_problem(
    problem: str | Mapping[str, Any], kinds: Sequence[Kind], columns: Sequence[str] = ()
) -> Task:
    """Where neither its fields nor its `kind` say what it is, it is of the first of `kinds`.

    It must also have these other `columns`.
    """
    given: Mapping[str, Any] = {"prompt": problem} if isinstance(problem, str) else problem
    fields = {name: value for name, value in given.items() if value is not None and value != []}
    for name in fields:
        if name not in (known := (*_FIELDS, *columns)):
            raise InputError(f"a problem has no field '{name}'; {suggest(name, known)}")
    for name in columns:
        if name not in fields:
            raise InputError(f"this run reads the column '{name}'. Give it with --column {name}=TEXT.")
    if re.search("[\ud800-\udfff]", json.dumps(fields, ensure_ascii=False, default=str)):
        raise InputError("the problem has bytes that are not text. Give it as UTF-8.")
    others = {name: fields.pop(name) for name in columns}
    kind: Kind | None = fields.pop("kind", None)
    if (kind or kinds[0]) == "function" and not {"answer", "entry_point"} & fields.keys():
        fields["entry_point"] = defined_last(str(fields.get("prompt", "")))
    try:
        task = _read(fields)
    except Unusable as fault:
        cure = "Name the function with --entry-point." if "no 'entry_point'" in str(fault) else "Correct it."
        raise InputError(f"the problem cannot be used: {fault}. {cure}") from None
    if task.kind == "open" and not task.rubric:
        task = replace(task, kind=kind or kinds[0])
    if task.kind == "workspace" and task.tests is None:
        raise InputError("a workspace needs files and tests. Put the task in a file, for `eval --tasks`.")
    if kind not in (None, task.kind):
        raise InputError(f"the problem's fields are those of a {task.kind} task. Leave out --kind {kind}.")
    if task.kind not in kinds:
        raise InputError(
            f"this run plays {' and '.join(kinds)} tasks, not {task.kind} tasks. Give one of those."
        )
    return replace(task, id="0", source="ask", fields=others)


def defined_last(code: str) -> str | None:
    """The name of the last function, which is the one asked for: helpers come first."""
    names: list[str] = _DEFINED.findall(code)
    return names[-1] if names else None


def _read(fields: dict[str, Any]) -> Task:
    if fields.get("entry_point") and "tests" not in fields:
        # A file's function task must have tests. All else about it is read as for one that has.
        return replace(own.read(fields | {"tests": [f"assert {fields['entry_point']}"]}), tests=None)
    return own.read(fields)
