"""A fitted judge's folder: a PEFT adapter, and `judge.json`, which names its base and its tasks."""

import hashlib
import os
from pathlib import Path

from pydantic import BaseModel, ValidationError

from counterplay.errors import InputError
from counterplay.tasks.record import Task
from counterplay.tasks.splits import fingerprint

RECORD = "judge.json"


class Fitted(BaseModel):
    base: str
    base_digest: str
    rank: int
    alpha: float
    digest: str
    """Of the adapter's weights."""
    passage: str
    """The column, if any, by which tasks were taken together."""
    seen: set[str]
    """The `marks` of the tasks that it was fitted on."""

    def has_seen(self, task: Task) -> bool:
        return not self.seen.isdisjoint(marks(task, self.passage))


def marks(task: Task, passage: str) -> list[str]:
    """Hashes of its passage and its public problem, if it has those, and of its wording."""
    text = " ".join(str(task.fields.get(passage, "")).casefold().split())
    shared = (hashlib.blake2b(ascii(each).encode(), digest_size=16) for each in (text, task.origin) if each)
    return [*(each.hexdigest() for each in shared), fingerprint(task).hex()]


def read_fitted(name: str | None) -> Fitted | None:
    """None if the name is that of any other model."""
    if not name or not os.path.isfile(path := Path(name, RECORD)):  # noqa: PTH113 (a name may be no path)
        return None
    try:
        return Fitted.model_validate_json(path.read_bytes())
    except (OSError, ValidationError):
        raise InputError(
            f"{path} cannot be read as fit-judge wrote it. Copy the whole folder again."
        ) from None
