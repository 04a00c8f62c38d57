"""A user's own demonstrations, played through the game so that each reply gets the prompt it would have."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from counterplay.errors import InputError
from counterplay.games.episode import Demonstration, Reply, read_reply
from counterplay.games.game import Play
from counterplay.games.stage import Stage
from counterplay.tasks.files import read_rows
from counterplay.tasks.record import Message, Task

Scripts = Mapping[str, Sequence[Sequence[str]]]
"""By task id: plays of that task, each as a reply for each turn."""


def read_scripts(path: Path) -> Scripts:
    scripts: dict[str, list[list[str]]] = {}
    for row in read_rows(path, ("task_id", "replies")):
        task_id, replies = row.fields.get("task_id"), row.fields.get("replies")
        replies = [replies] if isinstance(replies, str) else replies
        if task_id is None or not (
            isinstance(replies, list) and replies and all(type(r) is str for r in replies)
        ):
            raise InputError(
                f"{row.place}: a demonstration needs `task_id`, and `replies` as a list of texts."
            )
        scripts.setdefault(str(task_id), []).append(replies)
    return scripts


async def follow(play: Play, scripts: Scripts, task: Task, stage: Stage) -> list[Demonstration]:
    made: list[Demonstration] = []
    for replies in scripts[task.id]:
        reading = _Reading(stage.grader, stage.notes, stage.address, replies=replies)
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
        text = self.replies[len(self.made)]
        self.made.append(Demonstration(role, tuple(messages), text))
        if len(self.made) == len(self.replies):
            raise _OutOfReplies
        return read_reply(text, finished=True)
