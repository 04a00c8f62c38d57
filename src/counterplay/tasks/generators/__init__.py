"""Built-in tasks for the tiny models. Each name works wherever a source does."""

from collections.abc import Callable

from counterplay.tasks.record import Task

GENERATORS: dict[str, Callable[[], list[Task]]] = {}
