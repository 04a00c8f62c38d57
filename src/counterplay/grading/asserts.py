"""Verdicts on a model's assert.

The assert and the solution run in two children. All that the assert holds of the solution is a
handle on a function of the checker's, which counts each call and passes it on.
"""

import ast
from collections.abc import Callable
from typing import Any

from counterplay.grading import inside
from counterplay.grading.details import PASSED, BadTask, as_literal, failed
from counterplay.grading.functions import load
from counterplay.grading.given import read_stub
from counterplay.grading.scripts import as_table, compile_script
from counterplay.grading.stdio import run_program
from counterplay.grading.verdict import Verdict
from counterplay.sandbox.children import Children
from counterplay.tasks.record import Task
from counterplay.tasks.suites import Script

_PROGRAM_RUNS = 15


def check_assert(children: Children, task: Task, program: str, statement: str) -> Verdict:
    if task.kind == "program":
        return _audit(children, task, statement, _runner(children, program), {})
    if not task.entry_point:
        raise BadTask("the task has no entry point for an assert to call")
    with children.for_role("solution") as solution:
        names = load(solution, task, program, _interface(task))
        verdict = _audit(children, task, statement, names.pop(task.entry_point), names)
        if solution.stopped:
            raise solution.stopped
        return verdict


def find_output(children: Children, task: Task, program: str, source: str) -> Verdict:
    """What the program returns for one call, as a literal in the verdict's detail."""
    try:
        call = ast.parse(source.strip(), mode="eval").body
        if not isinstance(call, ast.Call) or any(each.arg is None for each in call.keywords):
            raise ValueError
        args = [ast.literal_eval(node) for node in call.args]
        kwargs = {str(each.arg): ast.literal_eval(each.value) for each in call.keywords}
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        return failed("malformed", "it is not one call with literal arguments")
    if task.kind == "program":
        # Spacing does not count in a program's output, so equal outputs must give equal text.
        lines = _runner(children, program)(*args, **kwargs).splitlines()
        literal = as_literal("\n".join(" ".join(line.split()) for line in lines if line.strip()))
    elif task.entry_point:
        with children.for_role("solution") as solution:
            literal = as_literal(load(solution, task, program)[task.entry_point](*args, **kwargs))
    else:
        raise BadTask("the task has no entry point to call")
    if literal is None:
        return failed("no_literal", "its result cannot be written as a short literal")
    return Verdict(True, "passed", literal)


def _interface(task: Task) -> tuple[str, ...]:
    """The names besides the entry point that every right solution has, since the tests use them."""
    if not isinstance(task.tests, Script) or as_table(task.tests.source, task.entry_point):
        return ()
    return compile_script(task.tests, task.stub, task.entry_point, task.reference).wanted


def _runner(children: Children, program: str) -> Callable[..., str]:
    runs = iter(range(_PROGRAM_RUNS))

    def run(stdin: str = "") -> str:
        if next(runs, None) is None:
            raise RuntimeError(f"an assert may run the program {_PROGRAM_RUNS} times at most")
        return run_program(children, program, stdin)

    return run


def _audit(
    children: Children, task: Task, statement: str, solution: Callable[..., Any], others: dict[str, Any]
) -> Verdict:
    called = False

    def call(*args: Any, **kwargs: Any) -> Any:
        nonlocal called
        called = True
        return solution(*args, **kwargs)

    given = read_stub(task.stub, task.entry_point).for_solution
    entry_point = None if task.kind == "program" else task.entry_point
    with children.for_role("assert") as child:
        try:
            is_assert = child.invoke(inside.run_assert, statement, given, entry_point, call, others)
        except AssertionError:
            return failed("wrong_answer", "the assert does not hold")
    if is_assert is not True:
        return failed("malformed", "it is not one assert statement")
    return PASSED if called else failed("not_called", "the assert holds without calling the solution")
