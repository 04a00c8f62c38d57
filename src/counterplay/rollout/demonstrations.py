"""A user's own demonstrations, played through the game so that each reply gets the prompt it would have."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from counterplay.core.episode import Demonstration, Reply, read_reply
from counterplay.core.game import Play
from counterplay.core.stage import Stage
from counterplay.errors import InputError
from counterplay.tasks.files import Fields, read_rows
from counterplay.tasks.formats.fields import Unusable, id_text, list_of
from counterplay.tasks.record import Message, Task

Scripts = Mapping[str, Sequence[Sequence[str]]]
"""By task id: plays of that task, each as a reply for each turn."""

_LIST_OF_TEXTS = re.compile(r"""\s*\[\s*["'\u2018\u201c\]]""")
_SURROGATE = re.compile("[\ud800-\udfff]")


def read_scripts(path: Path) -> Scripts:
    scripts: dict[str, list[list[str]]] = {}
    for row in read_rows(path, ("task_id", "replies")):
        try:
            task_id, replies = _script(row.fields)
        except Unusable as fault:
            raise InputError(
                f"{row.place}: {fault}. Give each row a 'task_id', and 'replies' as a list of texts."
            ) from None
        scripts.setdefault(task_id, []).append(replies)
    if not scripts:
        raise InputError(f"{path}: there are no demonstrations in it. Add some, or unset warm_start.file.")
    return scripts


def _script(fields: Fields) -> tuple[str, list[str]]:
    task_id, written = id_text(fields.get("task_id"), "task_id"), fields.get("replies")
    # A table's cell holds either the first reply alone, or the list as text.
    is_lone = isinstance(written, str) and written.strip() and not _LIST_OF_TEXTS.match(written)
    replies = [str(written)] if is_lone else list_of(fields, "replies", str)
    if not task_id or not replies:
        raise Unusable(f"'{'replies' if task_id else 'task_id'}' is missing or empty")
    if any(_SURROGATE.search(reply) for reply in replies):  # no tokenizer takes one
        raise Unusable("a reply holds half of a Unicode character")
    return task_id, [reply.replace("\r\n", "\n") for reply in replies]


async def follow(play: Play, scripts: Scripts, task: Task, stage: Stage) -> list[Demonstration]:
    made: list[Demonstration] = []
    for replies in scripts[task.id]:
        reading = _Reading(**vars(stage), replies=replies)
        with suppress(_OutOfReplies):
            await play(task, reading)
        made += reading.made
    return made


class _OutOfReplies(Exception):
    pass


@dataclass
class _Reading(Stage):
    replies: Sequence[str] = ()
    made: list[Demonstration] = field(default_factory=list)

    async def speak(self, role: str, messages: Sequence[Message], start: str = "") -> Reply:
        if len(self.made) == len(self.replies):  # a second speaker at the same time
            raise _OutOfReplies
        text = self.replies[len(self.made)]
        self.made.append(Demonstration(role, tuple(messages), text))
        if len(self.made) == len(self.replies):
            raise _OutOfReplies
        return read_reply(text, finished=True)
