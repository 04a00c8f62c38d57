"""From a row to a task. A row's format is told from its columns."""

import re
from collections.abc import Callable
from dataclasses import replace

from counterplay.tasks import limits
from counterplay.tasks.files.row import Fields
from counterplay.tasks.formats import apps, evalplus, humaneval, livecodebench, mbpp, own
from counterplay.tasks.formats.fields import Unusable, id_text
from counterplay.tasks.record import Task
from counterplay.tasks.settings import TASK_FIELDS

Reader = Callable[[Fields], Task]

# A row is in the first format whose columns it has.
_FORMATS: tuple[tuple[set[str], Reader], ...] = (
    ({"test_list", "prompt"}, mbpp.read),
    ({"test_list", "text"}, mbpp.read),
    ({"prompt", "test", "entry_point"}, humaneval.read),
    ({"question", "input_output"}, apps.read),
    ({"question_content", "public_test_cases"}, livecodebench.read),
    *(({column}, own.read) for column in own.PROMPT_COLUMNS),
)
_SURROGATE = re.compile("[\ud800-\udfff]")
_ID_COLUMNS = ("id", "task_id", "problem_id", "question_id", "unique_id")
KNOWN_COLUMNS = frozenset(TASK_FIELDS).union(_ID_COLUMNS, *(columns for columns, _ in _FORMATS))


def recognise(fields: Fields) -> Reader | None:
    if evalplus.recognises(fields):
        return evalplus.read
    return next((read for columns, read in _FORMATS if columns <= fields.keys()), None)


def written_id(fields: Fields) -> str:
    """The row's own id; empty if it has none."""
    return next(filter(None, (id_text(fields.get(name), name) for name in _ID_COLUMNS)), "")


def read_task(fields: Fields, task_id: str, row_number: int) -> Task:
    """The row's task, or else `Unusable`."""
    read = recognise(fields)
    if read is None:
        raise Unusable("'prompt' is missing or empty")
    task = replace(read(fields), id=task_id)
    if sum(len(message.content) for message in task.prompt) > limits.MAX_TEXT_CHARS:
        raise Unusable(f"its prompt is longer than {limits.MAX_TEXT_CHARS:,} characters")
    if any(_SURROGATE.search(message.content) for message in task.prompt):  # no tokenizer takes one
        raise Unusable("its prompt holds half of a Unicode character")
    # Tools differ in how they name a benchmark's tasks, and samples may come from any of them.
    written = written_id(fields)
    number = re.fullmatch(r"(?:Mbpp/)?(\d+)", written)
    if number and ("test_list" in fields or written.startswith("Mbpp/")):
        return replace(task, origin=f"Mbpp/{number[1]}", aliases=(number[1], f"Mbpp/{number[1]}"))
    if re.fullmatch(r"HumanEval/\d+", written):
        return replace(task, origin=written)
    if read is apps.read and written.startswith("0"):
        return replace(task, aliases=(written.lstrip("0") or "0",))
    if written and written == fields.get("unique_id"):
        return replace(task, aliases=(str(row_number),))
    return task
