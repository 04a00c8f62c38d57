"""Whether an assert keeps to inputs that its task allows. On any other, a right solution may do anything."""

import ast
import json
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from counterplay.games.stage import Stage
from counterplay.tasks.record import Task
from counterplay.tasks.suites import JsonCalls, Script

# Runs in the sandbox, after the reference. Only the outermost call is held to the contract.
_GUARD = """

def _guarded(function, contract, inside=[]):
    import inspect
    def call(*args, **kwargs):
        if not inside:
            bound = inspect.signature(function).bind(*args, **kwargs)
            bound.apply_defaults()
            exec(contract, globals() | bound.arguments)
        inside.append(1)
        try:
            return function(*args, **kwargs)
        finally:
            inside.pop()
    return call

{name} = _guarded({name}, {contract!r})
"""


async def allows(task: Task, assertion: str, stage: Stage) -> bool:
    """By the task's contract or, with none, by the look of its tests' inputs. In doubt it does not."""
    if not (task.reference and task.entry_point):
        return False
    if task.contract:
        guarded = task.reference + _GUARD.format(name=task.entry_point, contract=task.contract)
        return bool((await stage.check(task, guarded, assertion)).passed)
    seen = {trait for call in _tested(task) if call is not None for trait in _traits(call)}
    calls = list(_calls(assertion, task.entry_point))
    # A mention that is not a call might hand the solution to something that calls it on anything.
    mentions = len(re.findall(rf"\b{task.entry_point}\b", assertion))
    return len(calls) == mentions > 0 and all(
        call is not None and set(_traits(call)) <= seen for call in calls
    )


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
