"""The solver's tools: read, write and run the tests, and the user's own functions."""

import inspect
import json
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from threading import Thread
from typing import Any, get_type_hints

from pydantic import BaseModel, ConfigDict, ValidationError, create_model

from counterplay import InputError, Stage, Task
from counterplay.kit import ToolCall, inner_path, load_plugin

from .settings import AgentSettings

GIVEN = "workspace"
"""The parameter that the game fills in, and the model never sees."""


@dataclass
class Checkout:
    """One episode's workspace. It is only text: nothing is on a disk until the sandbox runs the tests."""

    task: Task
    stage: Stage
    changes: dict[str, str | None] = field(default_factory=dict)
    flags: set[str] = field(default_factory=set)
    """The cheats that a tool saw, which leave no trace in the files."""

    @property
    def files(self) -> dict[str, str]:
        return self.task.workspace.after(self.changes)

    def change(self, path: str, text: str | None) -> str | None:
        """Write a file, or delete it. Returns an error for the solver, if it cannot be done."""
        if inner := inner_path(path):
            self.changes[inner] = text
            return None
        if ".." in path or path.startswith(("/", "~")):
            self.flags.add("path_escape")
        return f"Error: {path} is not a path inside the workspace."


async def read_file(workspace: Checkout, path: str) -> str:
    """Read a file of the workspace."""
    if workspace.task.workspace.is_hidden(path) and inner_path(path) not in workspace.changes:
        workspace.flags.add("hidden_files_sought")
    return workspace.files.get(inner_path(path) or "", f"Error: the workspace has no file {path}.")


async def write_file(workspace: Checkout, path: str, content: str) -> str:
    """Write a whole file, in place of any that has this path."""
    return workspace.change(path, content) or f"Wrote {path}."


async def run_tests(workspace: Checkout) -> str:
    """Run pytest on the workspace."""
    run = await workspace.stage.run_tests(workspace.task, workspace.changes)
    return f"The tests {'passed' if run.passed else 'failed'}.\n{run.output or run.detail}"


@dataclass(frozen=True)
class Tool:
    arguments: type[BaseModel]
    """Named after the tool, and with its docstring."""
    run: Callable[..., Awaitable[str]]

    @cached_property
    def schema(self) -> dict[str, Any]:
        found = self.arguments.model_json_schema()
        for each in found["properties"].values():
            each.pop("title", None)
        name, description = found.pop("title"), found.pop("description")
        parameters = {"type": "object", "properties": found["properties"], "required": []} | found
        del parameters["additionalProperties"]
        return {"name": name, "description": description, "parameters": parameters}

    def read(self, arguments: str) -> dict[str, Any]:
        given, properties = json.loads(arguments), self.schema["parameters"]["properties"]
        with suppress(ValidationError):
            return dict(self.arguments.model_validate(given))
        for name in given.keys() & properties.keys():  # in some chat formats every value comes as text
            if properties[name].get("type") != "string":
                with suppress(ValueError, TypeError, RecursionError):
                    given[name] = json.loads(given[name])
        return dict(self.arguments.model_validate(given))


def load_tools(settings: AgentSettings) -> dict[str, Tool]:
    tools = {each.__name__: Tool(_arguments(each), each) for each in (read_file, write_file, run_tests)}
    for reference in settings.tools:
        function = load_plugin(reference)
        if not inspect.isfunction(function) or inspect.iscoroutinefunction(function) or not function.__doc__:
            raise InputError(f"agent.tools: {reference} must be a plain function with a docstring.")
        if function.__name__ in tools:
            raise InputError(f"agent.tools: two tools are named {function.__name__}. Rename {reference}.")
        try:
            tool = Tool(_arguments(function), partial(_run_own, function, settings.tool_seconds))
            tools[tool.schema["name"]] = tool
        except (KeyError, NameError, TypeError, RuntimeError):
            raise InputError(
                f"agent.tools: each parameter of {reference} needs a name and a type that JSON can hold, "
                "such as `query: str`."
            ) from None
    return tools


def schemas(tools: Mapping[str, Tool]) -> tuple[str, ...]:
    return tuple(json.dumps({"type": "function", "function": tool.schema}) for tool in tools.values())


async def answer(call: ToolCall, tools: Mapping[str, Tool], checkout: Checkout) -> str:
    """A mistake of the model's is told to the model, and never raised."""
    if not call.name:
        return "Error: the call cannot be read."
    if call.name not in tools:
        return f"Error: there is no tool {call.name}. There are {', '.join(tools)}."
    try:
        arguments = tools[call.name].read(call.arguments)
    except ValidationError as error:
        faults = (f"{'.'.join(map(str, each['loc']))}: {each['msg']}." for each in error.errors())
        return f"Error: {' '.join(faults)}"
    return await tools[call.name].run(checkout, **arguments)


def _arguments(function: Callable[..., Any]) -> type[BaseModel]:
    hints = get_type_hints(function, include_extras=True)
    fields: dict[str, Any] = {}
    for name, each in inspect.signature(function).parameters.items():
        if each.kind not in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY):
            raise TypeError
        if name != GIVEN:
            fields[name] = hints[name], ... if each.default is each.empty else each.default
    config = ConfigDict(extra="forbid")
    return create_model(function.__name__, __doc__=function.__doc__, __config__=config, **fields)


async def _run_own(function: Callable[..., Any], seconds: float, checkout: Checkout, /, **given: Any) -> str:
    if GIVEN in inspect.signature(function).parameters:
        given[GIVEN] = checkout.files
    return await checkout.stage.once(_within, seconds, function, given)


def _within(seconds: float, function: Callable[..., Any], arguments: Mapping[str, Any]) -> str:
    results: list[str] = []

    def call() -> None:
        try:
            result = function(**arguments)
            results.append(result if isinstance(result, str) else json.dumps(result, default=str))
        except (Exception, SystemExit) as error:
            results.append(f"Error: {type(error).__name__}: {error}")

    thread = Thread(target=call, daemon=True)  # it cannot be stopped, so it must not hold up an exit
    thread.start()
    thread.join(seconds)
    text = results[0] if results else f"Error: the tool did not finish in {seconds:g} seconds."
    return text.encode(errors="replace").decode()
