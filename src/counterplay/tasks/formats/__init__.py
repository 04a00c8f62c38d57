"""From a row to a task. A row's format is told from its columns."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace

from counterplay.tasks import limits
from counterplay.tasks.files.row import Fields
from counterplay.tasks.formats import apps, humaneval, livecodebench, mbpp, own
from counterplay.tasks.formats.fields import Unusable, id_text
from counterplay.tasks.record import Task
from counterplay.tasks.settings import TASK_FIELDS


@dataclass(frozen=True)
class Format:
    name: str
    columns: frozenset[str]
    """A row that has all of these is in this format."""
    read: Callable[[Fields], Task]


def _format(name: str, columns: str, read: Callable[[Fields], Task]) -> Format:
    return Format(name, frozenset(columns.split()), read)


# The first match wins, so an edition comes before the set that it extends.
_FORMATS = (
    _format("MBPP", "test_list prompt", mbpp.read),
    _format("MBPP", "test_list text", mbpp.read),
    _format("HumanEval", "prompt test entry_point", humaneval.read),
    _format("APPS", "question input_output", apps.read),
    _format("LiveCodeBench", "question_content public_test_cases", livecodebench.read),
    *(_format("own", column, own.read) for column in own.PROMPT_COLUMNS),
)
_SURROGATE = re.compile("[\ud800-\udfff]")
_ID_COLUMNS = ("id", "task_id", "problem_id", "question_id", "unique_id")
KNOWN_COLUMNS = frozenset(TASK_FIELDS).union(_ID_COLUMNS, *(each.columns for each in _FORMATS))


def recognise(fields: Fields) -> Format | None:
    return next((each for each in _FORMATS if each.columns <= fields.keys()), None)


def written_id(fields: Fields) -> str:
    """The row's own id; empty if it has none."""
    return next(filter(None, (id_text(fields.get(name), name) for name in _ID_COLUMNS)), "")


def read_task(fields: Fields, task_id: str, row_number: int) -> Task:
    """The row's task, or else `Unusable`."""
    found = recognise(fields)
    if found is None:
        raise Unusable("'prompt' is missing or empty")
    task = replace(found.read(fields), id=task_id)
    if sum(len(message.content) for message in task.prompt) > limits.MAX_TEXT_CHARS:
        raise Unusable(f"its prompt is longer than {limits.MAX_TEXT_CHARS:,} characters")
    if any(_SURROGATE.search(message.content) for message in task.prompt):  # no tokenizer takes one
        raise Unusable("its prompt holds half of a Unicode character")
    # Tools differ in how they name a benchmark's tasks, and samples may come from any of them.
    written = written_id(fields)
    if number := re.fullmatch(r"(?:Mbpp/)?(\d+)", written) if "MBPP" in found.name else None:
        return replace(task, origin=f"Mbpp/{number[1]}", aliases=(number[1], f"Mbpp/{number[1]}"))
    if re.fullmatch(r"HumanEval/\d+", written):
        return replace(task, origin=written)
    if found.name == "APPS" and written.startswith("0"):
        return replace(task, aliases=(written.lstrip("0") or "0",))
    if written and written == fields.get("unique_id"):
        return replace(task, aliases=(str(row_number),))
    return task
