"""The fence around a task's other columns.

A game is handed a placeholder for each. It is filled in only in the prompt of a role that may see that field,
so no mistake in a game or a template can show it to another.
"""

import re
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from counterplay.core.episode import ToolOffer
from counterplay.core.judging import Case
from counterplay.errors import InputError
from counterplay.tasks.record import Message, Task

GAME, JUDGE = "game", "judge"
"""Who may be shown fields, beside the roles."""

_SECRET = secrets.token_hex(8)  # no prompt ever holds it, so no player can write a placeholder
_PLACEHOLDER = re.compile(rf"\[\[field (\d+) {_SECRET}\]\]")


@dataclass(frozen=True)
class Fields:
    task: Task
    show: Mapping[str, Sequence[str]]
    """The names of the fields that each may see."""

    @property
    def sealed(self) -> Task:
        """The task as its game gets it."""
        fields = {
            name: value if name in self.show.get(GAME, ()) else f"[[field {place} {_SECRET}]]"
            for place, (name, value) in enumerate(self.task.fields.items())
        }
        return replace(self.task, fields=fields) if fields else self.task

    def restore(self, task: Task) -> Task:
        """For a grader, which may read every field."""
        return replace(task, fields=self.task.fields) if task.fields else task

    def reveal(self, role: str, messages: Sequence[Message]) -> tuple[Message, ...]:
        def fill(placeholder: re.Match[str]) -> str:
            name = list(self.task.fields)[int(placeholder[1])]
            if name not in self.show.get(role, ()):
                raise InputError(
                    f"the {role}'s prompt holds the field '{name}', which it may not see. "
                    f"Take it out of the prompt, or add it to show.{role}."
                )
            return str(self.task.fields[name])

        def filled(message: Message) -> Message:
            if isinstance(message, ToolOffer):
                message = replace(message, with_tools=_PLACEHOLDER.sub(fill, message.with_tools))
            return replace(message, content=_PLACEHOLDER.sub(fill, message.content))

        return tuple(map(filled, messages) if self.task.fields else messages)

    def reveal_case(self, case: Case) -> Case:
        return replace(
            case, messages=self.reveal(JUDGE, case.messages), exchange=self.reveal(JUDGE, case.exchange)
        )
