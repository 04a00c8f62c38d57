"""Prompts are Jinja templates. What is filled in is never read as a template itself."""

from functools import cache

from jinja2 import Template, TemplateError, meta
from jinja2.sandbox import SandboxedEnvironment
from pydantic import AfterValidator

from counterplay.settings import suggest
from counterplay.tasks.record import Message, Task

_JINJA = SandboxedEnvironment()


@cache
def _compiled(source: str) -> Template:
    return _JINJA.from_string(source)


def render(source: str, **values: object) -> str:
    """Fill in a Jinja template. What is filled in is never read as a template itself."""
    return _compiled(source).render(values)


def prompt(source: str, task: Task, **values: object) -> tuple[Message, ...]:
    """The task's messages, with the last one put through the template as `task`."""
    return (
        *task.prompt[:-1],
        Message("user", render(source, task=task.text, kind=task.kind, fields=task.fields, **values)),
    )


def template(*names: str) -> AfterValidator:
    """Marks a setting as a template of these names and `fields`. It is checked when the recipe is read."""

    def check(source: str) -> str:
        try:
            used = meta.find_undeclared_variables(_JINJA.parse(source))
        except TemplateError as error:
            raise ValueError(f"not a Jinja template: {error}") from error
        for name in sorted(used.difference(names, ["fields"])):
            raise ValueError(f"the template uses the unknown name '{name}'; {suggest(name, names)}")
        if not used:
            raise ValueError(f"the template shows nothing of the task; use {{{{ {names[0]} }}}}.")
        return source

    return AfterValidator(check)
