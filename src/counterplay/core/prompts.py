"""Prompts are Jinja templates. What is filled in is never read as a template itself."""

from functools import cache

from jinja2 import Template, TemplateError, meta
from jinja2.sandbox import SandboxedEnvironment
from pydantic import AfterValidator

from counterplay.settings import suggest
from counterplay.tasks.record import Message, Task

_JINJA = SandboxedEnvironment()


@cache
def _compiled(template: str) -> Template:
    return _JINJA.from_string(template)


def render(template: str, **values: object) -> str:
    return _compiled(template).render(values)


def ask(template: str, task: Task, **values: object) -> tuple[Message, ...]:
    """The task's messages, with the last one put through the template as `task`."""
    return (*task.prompt[:-1], Message("user", render(template, task=task.text, kind=task.kind, **values)))


def uses_only(*names: str) -> AfterValidator:
    """Checks a template when the recipe is read, not at the first episode."""

    def check(template: str) -> str:
        try:
            used = meta.find_undeclared_variables(_JINJA.parse(template))
        except TemplateError as error:
            raise ValueError(f"not a Jinja template: {error}") from error
        for name in sorted(used.difference(names)):
            raise ValueError(f"the template uses the unknown name '{name}'; {suggest(name, names)}")
        if not used:
            raise ValueError(f"the template shows nothing of the task; use {{{{ {names[0]} }}}}.")
        return template

    return AfterValidator(check)
