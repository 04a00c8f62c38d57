"""A task: a problem, with whatever ground truth it has."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from counterplay.tasks.suites import Suite
from counterplay.tasks.workspace import Workspace, as_answer

Kind = Literal["function", "program", "math", "choice", "open", "workspace"]
Split = Literal["train", "loop", "validation"]


@dataclass(frozen=True)
class Message:
    """A chat message."""

    role: str
    """`system`, `user`, `assistant` or `tool`."""
    content: str
    """Its text."""


@dataclass(frozen=True)
class Task:
    """A problem, with whatever ground truth it has."""

    id: str
    """Its id in its source."""
    kind: Kind
    """`function`, `program`, `math`, `choice`, `open` or `workspace`."""
    prompt: tuple[Message, ...]
    """What a player is shown. The last message is the user's."""
    source: str = ""
    """The name of the source that it was read from. With `id`, it identifies the task."""
    entry_point: str | None = None
    """The name of the function to write."""
    stub: str = ""
    """Code that the prompt gives and a completion continues. Its imports and helpers are the solution's."""
    tests: Suite | None = None
    """The tests of a code task."""
    reference: str | None = None
    """A whole program that should pass `tests`."""
    answer: str | None = None
    """A math task's final answer, or the capital letter of a choice task's right option."""
    rubric: str | None = None
    """What a judge is told to look for."""
    split: Split | None = None
    """The set that the task must go to, where its source says so."""
    origin: str | None = None
    """The public problem that it is an edition of, such as `Mbpp/2`. Editions overlap, however worded."""
    aliases: tuple[str, ...] = ()
    """Other ids by which samples may name it."""
    strong_tests: Suite | None = None
    """A second suite, for measuring only."""
    base_tests: Suite | None = None
    """The fewer tests that it was first published with. Only the reader of its source sees them."""
    contract: str | None = None
    """Asserts on the reference's arguments, which hold for every input that the task allows."""
    choices: tuple[str, ...] = ()
    """A choice task's options, which its prompt shows as A, B, C and so on."""
    fields: Mapping[str, Any] = field(default_factory=dict, hash=False)
    """The row's other columns that hold anything, by their names in lower case with underscores."""

    @property
    def text(self) -> str:
        """The text of the prompt's last message."""
        return self.prompt[-1].content

    @property
    def workspace(self) -> Workspace:
        """The files and tests of a workspace task."""
        if not isinstance(self.tests, Workspace):
            raise AttributeError(f"a {self.kind} task has no workspace")
        return self.tests


def workspace_task(task_id: str, prompt: tuple[Message, ...], workspace: Workspace) -> Task:
    reference = as_answer(workspace.reference_files) if workspace.reference_files else None
    return Task(task_id, "workspace", prompt, tests=workspace, reference=reference)


@dataclass(frozen=True)
class Skipped:
    """A task that was left out."""

    id: str
    place: str
    reason: str
