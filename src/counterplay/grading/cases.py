"""Verdicts where the tests are a list of cases: calls of a function, or runs of a whole program."""

import json
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any

from counterplay.grading import inside
from counterplay.grading.compare import same_as_reference, same_json, same_output
from counterplay.grading.plan import read_stub
from counterplay.grading.verdict import PASSED, BadTask, Verdict, describe, mismatch
from counterplay.sandbox.children import Child, Children
from counterplay.sandbox.limits import MIB, Stopped
from counterplay.sandbox.peer import Handle
from counterplay.tasks.record import Task
from counterplay.tasks.suites import ANY_DEPTH, Differential, JsonCalls, Script, Stdio

_CASTS: dict[str, tuple[type, Callable[[Any], Any]]] = {
    "tuple": (list, tuple),
    "set": (list, set),
    "number": (str, lambda text: complex(text) if "j" in text else float(text)),
}
_REMEMBERED_BYTES = 32 * MIB
_references: OrderedDict[tuple[str, Differential], tuple[list[Any], int]] = OrderedDict()


def solution_of(task: Task, program: str, wanted: tuple[str, ...]) -> inside.Solution:
    setup = task.tests.setup if isinstance(task.tests, Script) else ""
    sources = (read_stub(task.stub, task.entry_point).for_solution, program, setup)
    customary = isinstance(task.tests, JsonCalls) or "Solution" in wanted or "class Solution" in task.stub
    return inside.Solution(sources, task.entry_point, wanted, customary)


def load(child: Child, task: Task, program: str, wanted: tuple[str, ...] = ()) -> dict[str, Any]:
    """Start the program in the child. Returns its entry point, and those wanted names that it has."""
    if isinstance(task.tests, Script | Differential) and task.tests.time_factor != 1:
        child.restart_clocks(task.tests.time_factor)
    found = child.invoke(inside.load, *solution_of(task, program, wanted))
    if task.entry_point and type(found[task.entry_point]) is not Handle:
        raise TypeError(f"{task.entry_point} is not a function")
    names = (*wanted, task.entry_point or "")
    return {name: found[name] for name in names if name in found and inside.is_own(found[name])}


def results(child: Child, task: Task, program: str, inputs: Sequence[Sequence[Any]]) -> Iterator[Any]:
    if not task.entry_point or not inputs:
        raise BadTask("the task has no entry point, or no tests")
    return child.call_each(load(child, task, program)[task.entry_point], inputs)


def check_json_calls(children: Children, task: Task, suite: JsonCalls, program: str) -> Verdict:
    try:
        inputs = [json.loads(arguments) for arguments, _ in suite.cases]
        outputs = [json.loads(expected) for _, expected in suite.cases]
    except ValueError as error:
        raise BadTask(f"a test is not JSON: {error}") from None
    with children.for_role("solution") as child:
        for index, got in enumerate(results(child, task, program, inputs)):
            if not same_json(got, outputs[index]):
                return mismatch(index + 1, got, outputs[index])
    return PASSED


def check_differential(children: Children, task: Task, suite: Differential, program: str) -> Verdict:
    if task.reference is None:
        raise BadTask("the task has no reference to supply the expected values")
    inputs = read_inputs(suite)
    references = [task.reference] + ([suite.alternative] if suite.alternative else [])
    accepted = [_expected(children, task, suite, reference) for reference in references]
    with children.for_role("solution") as child:
        for index, got in enumerate(results(child, task, program, inputs)):
            if not any(same_as_reference(got, each[index], inputs[index], suite) for each in accepted):
                return mismatch(index + 1, got, accepted[0][index])
    return PASSED


@lru_cache(maxsize=64)
def read_inputs(suite: Differential) -> list[list[Any]]:
    casts = {(argument, depth): name for argument, depth, name in suite.casts}

    def restore(value: Any, argument: int, depth: int) -> Any:
        if isinstance(value, list):
            value = [restore(item, argument, depth + 1) for item in value]
        elif isinstance(value, dict):
            value = {key: restore(item, argument, depth + 1) for key, item in value.items()}
        name = casts.get((argument, depth)) or casts.get((argument, ANY_DEPTH), "")
        written_as, cast = _CASTS.get(name, (None, None))
        return cast(value) if cast and type(value) is written_as else value

    inputs: list[list[Any]] = json.loads(suite.inputs)
    return [[restore(value, i, 0) for i, value in enumerate(call)] for call in inputs] if casts else inputs


def _expected(children: Children, task: Task, suite: Differential, reference: str) -> list[Any]:
    """The reference's results, from a child that has ended before the solution's begins."""
    key = reference, suite
    if key not in _references:
        with children.fresh() as child:
            try:
                outputs = list(results(child, task, reference, read_inputs(suite)))
            except Stopped as stopped:
                raise BadTask(f"the reference did not finish: {stopped.status}, {stopped.detail}") from None
            except Exception as error:
                raise BadTask(f"the reference raised {describe(error)}") from None
        while _references and sum(size for _, size in _references.values()) > _REMEMBERED_BYTES:
            _references.popitem(last=False)
        _references[key] = outputs, child.bytes_received + len(suite.inputs)
    _references.move_to_end(key)
    return _references[key][0]


def run_program(children: Children, program: str, stdin: str) -> str:
    """What it prints. Raises its exception, or Stopped, unless it ends with status 0."""
    with children.fresh() as child:
        child.write_stdin(stdin.replace("\r\n", "\n").encode(errors="replace"))
        try:
            child.invoke(inside.run_main, program)
        except Stopped as stopped:
            if stopped.exit_code != 0:
                raise
        return child.read_stdout().decode(errors="replace")


def check_stdio(children: Children, suite: Stdio, program: str) -> Verdict:
    if not suite.cases:
        raise BadTask("the task has no tests")
    for number, (stdin, expected) in enumerate(suite.cases, 1):
        printed = run_program(children, program, stdin)
        if not same_output(printed, expected):
            return mismatch(number, printed, expected)
    return PASSED
