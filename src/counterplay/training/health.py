"""Warnings for steps that teach nothing. Each is given once, and names the setting to change."""

import logging
from collections.abc import Mapping, Sequence

from counterplay.games.game import Role
from counterplay.training.update import Lesson

log = logging.getLogger("counterplay")


class Health:
    def __init__(self, roles: Mapping[str, Role]) -> None:
        self._roles = roles
        self._said: set[str] = set()

    def check(self, lessons: Sequence[Lesson], updates: Mapping[str, Mapping[str, float | None]]) -> None:
        speakers = dict.fromkeys(turn.role for turn, _ in lessons)
        if not lessons:
            self._warn(
                "No episode of a step reached the turn to be trained: the player before it abstained or was "
                "cut off every time. If this lasts, raise schedule.groups, or pay less for abstaining."
            )
        elif not any(turn.completion.finished for turn, _ in lessons):
            for role in speakers:
                self._warn(f"Every {role} reply of a step was cut off. Raise {self._roles[role].limit_key}.")
        elif not any(advantage for _, advantage in lessons):
            self._warn(
                f"Every {' and '.join(sorted(speakers))} group of a step was flat, so it taught nothing. "
                "If this lasts, raise schedule.group_size or sampling.temperature."
            )
        if any(row["grad_norm"] is None for row in updates.values()):
            self._warn("A gradient was not finite, so its step was dropped. Lower update.learning_rate.")

    def _warn(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            log.warning(message)
