"""What APPS and LiveCodeBench share: a statement, and either standard input or a function to fill in."""

from counterplay.tasks.formats.fields import Unusable
from counterplay.tasks.record import Message, Task
from counterplay.tasks.suites import Suite


def contest_task(
    statement: str, starter: str, entry_point: object, tests: Suite, reference: str | None = None
) -> Task:
    if entry_point is not None and not (isinstance(entry_point, str) and entry_point.isidentifier()):
        raise Unusable("the name of its function is not a Python name")
    prompt = statement.strip()
    if starter:
        prompt += f"\n\nStart from this code:\n```python\n{starter.strip()}\n```"
    elif entry_point:
        prompt += f"\n\nName the function `{entry_point}`."
    return Task(
        id="",
        kind="function" if entry_point else "program",
        prompt=(Message("user", prompt),),
        entry_point=entry_point,
        stub=starter if entry_point else "",
        tests=tests,
        reference=reference,
    )
