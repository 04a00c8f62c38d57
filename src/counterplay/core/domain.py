"""Whether an assert keeps to inputs that its task allows. On any other, a right solution may do anything."""

import ast
import json
import textwrap
import warnings
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from counterplay.grading.grader import PROGRAM_CHARACTERS, Grader
from counterplay.grading.syntax import signature
from counterplay.grading.verdict import Verdict, as_literal
from counterplay.tasks.record import Task
from counterplay.tasks.suites import JsonCalls, Script

Ask = Callable[[Callable[[Sequence[Any]], Sequence[Verdict]], Any], Awaitable[Verdict]]
Arguments = tuple[tuple[Any, ...], dict[str, Any]]


async def allows(task: Task, assertion: str, program: str | None, grader: Grader, ask: Ask) -> bool:
    """By the task's contract or, with none, by the look of its tests' inputs. In doubt it does not.

    What counts is what the assert passes as it runs, on the reference and on the audited `program`.
    """
    if not (task.reference and task.entry_point):
        return False
    calls: list[Arguments] = []
    for each in filter(None, (task.reference, program)):
        noted = await ask(grader.calls, (task, each, assertion))
        if not noted.passed:
            return False
        calls += ast.literal_eval(noted.detail)
    parameters = signature(task.reference, task.entry_point)
    if not calls:
        return False
    if task.contract and parameters:
        return await _keeps_contract(task, parameters, calls, grader, ask)
    seen = {trait for call in _tested(task) if call is not None for trait in _traits(call)}
    names = [each.arg for each in parameters.args] if parameters else []
    for args, kwargs in calls:
        following = names[len(args) : len(args) + len(kwargs)]
        if set(following) != kwargs.keys() or not set(_traits([*args, *map(kwargs.get, following)])) <= seen:
            return False
    return not task.contract


async def _keeps_contract(
    task: Task, parameters: ast.arguments, calls: list[Arguments], grader: Grader, ask: Ask
) -> bool:
    """The contract runs in the sandbox, with the reference's parameters, imports and helpers."""
    body = textwrap.indent(f"{task.contract}\nreturn True", "    ")
    program = f"{task.reference}\n\ndef _allowed({ast.unparse(parameters)}):\n{body}\n"
    each = "all(_allowed(*args, **kwargs) for args, kwargs in calls)"
    checker = Task(task.id, "function", (), entry_point="_all_allowed", stub=task.stub, tests=JsonCalls(()))
    program += f"\ndef _all_allowed(calls):\n    return {each}\n"
    assertion = f"assert _all_allowed({as_literal(calls, PROGRAM_CHARACTERS)})"
    return bool((await ask(grader.check_asserts, (checker, program, assertion))).passed)


def _tested(task: Task) -> Iterator[list[Any] | None]:
    if isinstance(task.tests, Script):
        yield from _calls(task.tests.source, task.entry_point or "", "candidate")
    elif isinstance(task.tests, JsonCalls):
        yield from (json.loads(arguments) for arguments, _ in task.tests.cases)
    elif inputs := getattr(task.tests, "inputs", None):
        yield from json.loads(inputs)


def _calls(source: str, *names: str) -> Iterator[list[Any] | None]:
    """The arguments of each call of these functions; None where they are not plain literals."""
    with warnings.catch_warnings(action="ignore"):
        nodes = list(ast.walk(ast.parse(source)))
    for node in nodes:
        match node:
            case ast.Call(ast.Name(name) | ast.Attribute(_, name), arguments, keywords) if name in names:
                values = None
                with suppress(ValueError, TypeError):
                    values = [ast.literal_eval(each) for each in arguments]
                yield None if keywords else values


def _traits(arguments: Sequence[Any]) -> Iterator[tuple[object, ...]]:
    """Each argument's types at each depth, with whether they are negative, zero or empty."""

    def of(value: Any, *place: object) -> Iterator[tuple[object, ...]]:
        sign = (
            (value > 0) - (value < 0) if type(value) in (int, float) else type(value) is bool or bool(value)
        )
        yield *place, type(value), sign
        if isinstance(value, list | tuple | set | dict):
            for item in value.values() if isinstance(value, dict) else value:
                yield from of(item, *place, "inside")

    yield ("count", len(arguments))
    for index, argument in enumerate(arguments):
        yield from of(argument, index)
