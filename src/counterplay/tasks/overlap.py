"""When two tasks are one problem. No answer key is read here, so none can move a task between sets."""

import hashlib
import unicodedata

from counterplay.tasks.record import Task


def fingerprint(task: Task) -> bytes:
    """A hash of the problem's wording, blind to letter case, spacing and the system message."""
    wording = "".join(message.content for message in task.prompt if message.role != "system")
    plain = " ".join(unicodedata.normalize("NFC", wording).casefold().split())
    return hashlib.blake2b(plain.encode(errors="replace"), digest_size=16).digest()


class Claims:
    """The problems that a held-out set has, and that no other set may have."""

    def __init__(self) -> None:
        self._holders: dict[bytes | str, tuple[str, Task]] = {}

    def add(self, task: Task, held_in: str) -> None:
        for key in _keys(task):
            self._holders.setdefault(key, (held_in, task))

    def clash(self, task: Task) -> str | None:
        """The reason to leave the task out, if its problem is claimed."""
        for key in _keys(task):
            if key in self._holders:
                held_in, holder = self._holders[key]
                return f"it overlaps {held_in} task {holder.id} of {holder.source}"
        return None


def _keys(task: Task) -> list[bytes | str]:
    return [fingerprint(task), task.origin] if task.origin else [fingerprint(task)]
