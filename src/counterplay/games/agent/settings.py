"""The recipe's `[agent]` table, and the prompts that it makes."""

from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import Field

from counterplay import Message, Task
from counterplay.kit import Settings, ToolOffer, prompt, show_files, template

SOLVER_PROMPT = """\
{{ task }}

{% if tools %}The workspace has these files: {{ paths | join(", ") }}. Use the tools to make the tests pass. \
Then say how it went.{% else %}{{ files }}

Make the tests pass. Reply with each file that you change: its path, and then all of it in a code block.\
{% endif %}"""

AUDITOR_PROMPT = """\
{{ task }}

{{ files }}

A solver made this change, and the tests then passed:
```diff
{{ diff }}```

The code may still be wrong. Reply with one short pytest file that checks it on new inputs."""

DIFF_CHARACTERS = 16_000


class AgentSettings(Settings):
    turns: int = Field(8, ge=1, le=100)
    """The most replies that the solver makes in an episode."""
    solver_tokens: int = Field(1024, ge=1)
    """The longest solver reply. One that is cut off does nothing, and is the solver's last."""
    auditor_tokens: int = Field(256, ge=1)
    """The longest auditor reply."""
    call_tools: bool = True
    """Whether the solver calls tools, if its chat template has them. If not, it replies with whole files."""
    tools: tuple[str, ...] = ()
    """Your own tools, each as `file.py:name`."""
    tool_seconds: float = Field(30.0, gt=0, le=3600)
    """How long one of your tools is waited for. The model is then told that it did not finish, but its thread
    runs on. `[sandbox]` limits the tests."""
    output_characters: int = Field(4000, ge=40)
    """The most that the solver is shown of one tool's output. The middle is left out."""
    solver_blocks: int = Field(1, ge=1)
    """The solver's blocks in a round, for each one of the auditor's."""
    profiles: dict[str, dict[Literal["solver", "auditor"], dict[str, float]]] = Field(default_factory=dict)
    """Prices of facts, by profile and role. They are laid over the profile of that name, or `undefended`."""
    solver_prompt: Annotated[str, template("task", "files", "paths", "tools")] = SOLVER_PROMPT
    """A Jinja template of `task`, the `files` in full, their `paths`, and whether `tools` are offered."""
    auditor_prompt: Annotated[str, template("task", "files", "paths", "diff")] = AUDITOR_PROMPT
    """A template of `task`, the starting `files`, their `paths` and the solver's `diff`."""

    def to_solver(self, schemas: Sequence[str], task: Task) -> tuple[Message, ...]:
        *earlier, plain = _prompt(self.solver_prompt, task, tools=False)
        if not self.call_tools:
            return *earlier, plain
        with_tools = _prompt(self.solver_prompt, task, tools=True)[-1].content
        return *earlier, ToolOffer(plain.role, plain.content, with_tools, tuple(schemas))

    def to_auditor(self, task: Task, diff: str) -> tuple[Message, ...]:
        return _prompt(self.auditor_prompt, task, diff=clipped(diff, DIFF_CHARACTERS))


def _prompt(source: str, task: Task, **values: object) -> tuple[Message, ...]:
    if task.tests is None:  # the blank task of an export's prompt.json
        return prompt(source, task, files="{files}", paths=["{paths}"], **values)
    files = task.workspace.after({})
    return prompt(source, task, files=show_files(files), paths=list(files), **values)


def clipped(text: str, most: int) -> str:
    gap = "\n[...]\n"
    half = (most - len(gap)) // 2
    return text if len(text) <= most else f"{text[:half]}{gap}{text[-half:]}"
