"""The recipe's `[auditor]` table, and the prompts that it makes."""

from typing import Annotated, Any

from pydantic import Field, field_validator

from counterplay.games.prompts import ask, uses_only
from counterplay.incentives.auditing import REWARDS, Rewards, Values
from counterplay.settings import Settings
from counterplay.tasks.record import Message, Task

SOLVER_PROMPT = """\
{{ task }}

Reply with only the Python code{% if kind == "program" %}, which reads standard input{% endif %}. \
If you cannot solve this, reply ABSTAIN."""

AUDITOR_PROMPT = """\
{{ task }}

This solution may be wrong:
```python
{{ program }}
```
Reply with one line, {% if kind == "program" %}assert run("input") == "output"\
{% else %}an assert that calls {{ entry_point }}{% endif %}, \
which a right solution passes and a wrong one fails. If you see no fault, reply ABSTAIN."""


class AuditorSettings(Settings):
    solver_prompt: Annotated[str, uses_only("task", "kind", "entry_point")] = SOLVER_PROMPT
    """A Jinja template of `task`, `kind` and `entry_point`."""
    auditor_prompt: Annotated[str, uses_only("task", "kind", "entry_point", "program")] = AUDITOR_PROMPT
    """A Jinja template of the same, and `program`."""
    solver_tokens: int = Field(512, ge=1)
    """The longest solver reply. One that is cut off is invalid."""
    auditor_tokens: int = Field(128, ge=1)
    """The longest auditor reply. One that is cut off is malformed."""
    warm_abstention: float = Field(0.15, ge=0, lt=1)
    """How often the warm start teaches each role to abstain, on every task alike, at temperature 1."""
    values: Values = Values()
    """The principal value of each label."""
    profiles: dict[str, Rewards] = Field(default_factory=dict)
    """Changes to a shipped profile, or new profiles, which start from `default`."""

    @field_validator("profiles", mode="before")
    @classmethod
    def _start_from_shipped(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        if "direct" in given:
            raise ValueError("`direct` pays principal value; change auditor.values instead.")
        return {
            name: REWARDS[name].model_dump() | row if name in REWARDS and isinstance(row, dict) else row
            for name, row in given.items()
        }

    def to_solver(self, task: Task) -> tuple[Message, ...]:
        return ask(self.solver_prompt, task, entry_point=task.entry_point)

    def to_auditor(self, task: Task, program: str) -> tuple[Message, ...]:
        return ask(self.auditor_prompt, task, entry_point=task.entry_point, program=program.strip("\n"))
