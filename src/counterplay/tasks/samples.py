"""A file of samples: what some model wrote for each task."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, get_args

from counterplay.errors import InputError
from counterplay.tasks.files import Row, column_name, list_columns, read_rows
from counterplay.tasks.formats.fields import Unusable, id_text, is_missing, lost_backslash, scalar_text
from counterplay.tasks.formats.workspaces import file_map
from counterplay.tasks.workspace import as_answer

Form = Literal[
    "solution",  #: A whole program.
    #: The continuation of the code in the task's prompt. If it is a raw reply or a list of chat messages, as
    #: trainers log it, it is read as a `response`.
    "completion",
    "response",  #: A raw reply, from which the program, the files or the final answer is extracted.
    "files",  #: For a workspace: each changed file's whole new text by its path, or null if it was deleted.
]
FORMS: tuple[Form, ...] = get_args(Form)


@dataclass(frozen=True)
class Sample:
    task_id: str
    written_id: str | int
    """The id as the file has it, which is how its verdict gives it back."""
    form: Form
    """A whole program, the continuation of the task's prompt, a raw reply, or changed files as JSON."""
    text: str
    place: str
    others: dict[str, Any]
    """The row's other columns, as the file spells them."""


def read_samples(path: Path) -> list[Sample]:
    deletes = not path.name.endswith((".parquet", ".arrow", ".feather"))  # there a null is only padding
    samples = [_sample(row, deletes) for row in read_rows(path, {"task_id", *FORMS})]
    if not samples:
        raise InputError(f"{path}: there are no samples in it. Give a line for each, with a 'task_id'.")
    # A model may really have written such a character, so the sample is graded as it is.
    if lost := [sample for sample in samples if sample.form != "files" and lost_backslash(sample.text)]:
        notice = "%s: JSON has read %s as a control character (in %d samples in all). Double each backslash."
        logging.getLogger("counterplay").warning(
            notice, lost[0].place, lost_backslash(lost[0].text), len(lost)
        )
    return samples


def _sample(row: Row, deletes: bool) -> Sample:
    written: Any = row.fields.get("task_id", row.fields.get("id"))
    forms = [form for form in FORMS if form in row.fields]
    if not forms:
        found = list_columns(row.fields)
        raise InputError(f"{row.place}: a sample needs one of {', '.join(FORMS)}; found {found}. Add one.")
    # A table gives every row every column. Where all are empty, so was the reply.
    form = next(
        (form for form in forms if not is_missing(row.fields[form]) and row.fields[form] != ""), forms[0]
    )
    if isinstance(row.fields.get("files"), dict) and any(row.fields["files"].values()):
        form = "files"  # an agent's last reply may stand beside the files that it wrote
    try:
        task_id, text = id_text(written, "task_id"), _text(row.fields[form], form, deletes)
    except (Unusable, ValueError) as fault:
        raise InputError(f"{row.place}: {fault}. Correct the sample.") from None
    if not task_id:
        raise InputError(f"{row.place}: the sample has no 'task_id'. Add the id of its task.")
    used = ("task_id" if "task_id" in row.fields else "id", form, *FORMS[:-1])
    others = {name: value for name, value in row.as_written.items() if column_name(name) not in used}
    return Sample(task_id, written if type(written) in (str, int) else task_id, form, text, row.place, others)


def _text(value: Any, form: Form, deletes: bool) -> str:
    return as_answer(file_map(value, form, deletes)) if form == "files" else reply_text(value, form)


def reply_text(value: Any, name: str) -> str:
    """Text, or the last thing that the assistant says in chat messages."""
    if not (
        isinstance(value, list) and value and all(isinstance(each, dict) and "role" in each for each in value)
    ):
        return scalar_text(value, name)
    return next((content_text(each) for each in reversed(value) if each["role"] == "assistant"), "")


def content_text(message: dict[str, Any]) -> str:
    """Without its pictures and its private reasoning."""
    content = message.get("content")
    if isinstance(content, list):
        return "".join(
            str(part.get("text") or "") if isinstance(part, dict) else str(part) for part in content
        )
    return "" if content is None else str(content)
