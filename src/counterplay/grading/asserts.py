"""Verdicts on a model's assert, and what a program returns for a model's input.

The assert and the solution run in two children. All that the assert holds of the solution is a
handle on a function of the checker's, which notes each call and passes it on.
"""

import ast
import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

from counterplay.grading import inside
from counterplay.grading.cases import load, run_program
from counterplay.grading.plan import plan_tests, read_stub
from counterplay.grading.scripts import as_table
from counterplay.grading.syntax import Index, signature
from counterplay.grading.verdict import PASSED, BadTask, Verdict, as_literal, failed, raised
from counterplay.sandbox.children import Children
from counterplay.tasks.record import Task
from counterplay.tasks.suites import Script

_PROGRAM_RUNS = 15
_REPEATS = 5
_OUTPUT_CHARACTERS = 2000
_ARGUMENT_CHARACTERS = 100_000
_PLAIN_NAMES = """
    run Solution abs all any bool dict enumerate float int isinstance len list max min range reversed round
    set sorted sum tuple type zip math isclose Counter
"""
_WALL_CLOCKS = {"now", "utcnow", "today", "localtime", "gmtime", "ctime", "asctime"}
_NO_LITERAL = failed("no_literal", "it cannot be written as a short literal")


class _UnknownKeyword(Exception):
    """The assert passes an argument by a name that a right solution need not use."""


class _Assert(NamedTuple):
    source: str
    is_plain: bool
    """It uses only the solution and a few pure functions, so it holds no chance."""


def check_assert(children: Children, task: Task, program: str, statement: str) -> Verdict:
    parsed = _parse(statement.strip(), task.entry_point)
    if isinstance(parsed, Verdict):
        return parsed
    verdict = _run(children, task, program, parsed)
    for repeat in range(0 if parsed.is_plain else _REPEATS):
        if _run(children, task, program, parsed, repeat + 1).passed != verdict.passed:
            return failed("flaky", "the assert holds on some runs and not on others")
    return verdict


def find_calls(children: Children, task: Task, program: str, statement: str) -> Verdict:
    """The arguments that an assert passes, whether or not it holds, as a literal in the verdict's detail."""
    parsed = _parse(statement.strip(), task.entry_point)
    if isinstance(parsed, Verdict):
        return parsed
    calls: list[str | None] = []
    verdict = _run(
        children, task, program, parsed, on_call=lambda *c: calls.append(as_literal(c, _ARGUMENT_CHARACTERS))
    )
    if verdict.status == "not_called":
        return verdict
    literal = f"[{', '.join(filter(None, dict.fromkeys(calls)))}]"
    return (
        _NO_LITERAL
        if None in calls or len(literal) > _ARGUMENT_CHARACTERS
        else Verdict(True, "passed", literal)
    )


def find_output(children: Children, task: Task, program: str, source: str) -> Verdict:
    """What the program returns for one call, as a literal in the verdict's detail."""
    try:
        call = ast.parse(source.strip(), mode="eval").body
        if not isinstance(call, ast.Call) or any(each.arg is None for each in call.keywords):
            raise ValueError
        args = tuple(ast.literal_eval(node) for node in call.args)
        args, kwargs = _by_position(
            task, args, {str(k.arg): ast.literal_eval(k.value) for k in call.keywords}
        )
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError, _UnknownKeyword):
        return failed("malformed", "it is not one call with literal arguments")
    if task.kind == "program":
        # Spacing does not count in a program's output, so equal outputs must give equal text.
        lines = _runner(children, program)(*args, **kwargs).splitlines()
        result = "\n".join(" ".join(line.split()) for line in lines if line.strip())
    else:
        with children.for_role("solution") as solution:
            result = load(solution, task, program)[_entry_point(task)](*args, **kwargs)
    literal = as_literal(result, _OUTPUT_CHARACTERS)
    return _NO_LITERAL if literal is None else Verdict(True, "passed", literal)


@lru_cache(maxsize=4096)
def _parse(statement: str, entry_point: str | None) -> _Assert | Verdict:
    try:
        body = ast.parse(statement).body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        body = []
    if [type(node) for node in body] != [ast.Assert]:
        return failed("malformed", "it is not one assert statement")
    nodes = Index(body)
    attributes = {node.attr for node in nodes[ast.Attribute]} - {entry_point}
    if attributes & _WALL_CLOCKS or (nodes.read - nodes.bound - {entry_point}) & {"id", "hash"}:
        return failed("flaky", "the assert reads the clock or an address")
    names = nodes.read - nodes.bound - {entry_point, *_PLAIN_NAMES.split()}
    shows_addresses = nodes[ast.JoinedStr] or re.search(r"%[ras]", statement)
    return _Assert(statement, not (names or shows_addresses or attributes - {"isclose", "pi", "sqrt"}))


def _entry_point(task: Task) -> str:
    if not task.entry_point:
        raise BadTask("the task has no entry point to call")
    return task.entry_point


def _run(
    children: Children,
    task: Task,
    program: str,
    statement: _Assert,
    repeat: int = 0,
    on_call: Callable[[tuple[Any, ...], dict[str, Any]], object] = lambda *_: None,
) -> Verdict:
    def audit(solution: Callable[..., Any], others: dict[str, Any]) -> Verdict:
        called, refusal = False, ""

        def call(*args: Any, **kwargs: Any) -> Any:
            nonlocal called, refusal
            try:
                args, kwargs = _by_position(task, args, kwargs)
                called = True
                on_call(args, kwargs)
                return solution(*args, **kwargs)
            except (_UnknownKeyword, TypeError) as error:
                if isinstance(error, _UnknownKeyword) or (
                    task.entry_point and kwargs.keys() - _promised(task)
                ):
                    refusal = "the assert passes an argument by a name that the task does not give"
                raise

        given = read_stub(task.stub, task.entry_point).for_solution
        arguments = (given, task.entry_point, call, others, None if statement.is_plain else repeat)
        verdict = PASSED
        with children.for_role("assert") as child:
            try:
                child.invoke(inside.run_assert, statement.source, *arguments)
            except AssertionError:
                verdict = failed("wrong_answer", "the assert does not hold")
            except Exception as error:
                verdict = raised(error)
        if refusal or (verdict.passed and not called):
            return failed("not_called", refusal or "the assert holds without calling the solution")
        return verdict

    if task.kind == "program":
        return audit(_runner(children, program), {})
    entry_point, wanted = _entry_point(task), _interface(task)
    with children.for_role("solution") as solution:
        names = load(solution, task, program, wanted)
        # An object of a class that nobody asked for must not decide what it equals or adds up to.
        solution.compares = any(name[0].isupper() and name != "Solution" for name in (entry_point, *wanted))
        verdict = audit(names.pop(entry_point), names)
        if solution.stopped:
            raise solution.stopped
        return verdict


def _interface(task: Task) -> tuple[str, ...]:
    """The names besides the entry point that every right solution has, since the tests use them."""
    if not isinstance(task.tests, Script) or as_table(task.tests.source, task.entry_point):
        return ()
    return plan_tests(task).wanted


def _by_position(
    task: Task, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """A call's arguments, with keywords moved to the places that they have in the reference."""
    if not kwargs or not task.entry_point:
        return args, kwargs
    promised, kwargs = _promised(task), dict(kwargs)
    parameters = signature(task.reference or task.stub, task.entry_point)
    for parameter in parameters.args[len(args) :] if parameters and kwargs.keys() - promised else ():
        if parameter.arg not in kwargs:
            break
        args += (kwargs.pop(parameter.arg),)
    # With no signature to go by, one keyword can still be tried: it binds rightly, or raises TypeError.
    if len(kwargs.keys() - promised) > (0 if parameters else 1):
        raise _UnknownKeyword
    return args, kwargs


def _promised(task: Task) -> set[str]:
    """The parameters that the prompt shows in a signature or a call, or that the tests pass by name."""
    prompt = "\n".join(message.content for message in task.prompt)
    shown = re.findall(rf"\b{task.entry_point} *\(((?:[^()]|\([^()]*\))*)\)", prompt)
    names = {name for each in shown for name in re.findall(r"(?:^|,)\s*(\w+)\s*(?=[:=,]|$)", each)}
    source = task.tests.source if isinstance(task.tests, Script) else ""
    passed = re.findall(rf"\b(?:{task.entry_point}|candidate)\((.*)", source)
    return names | {name for each in passed for name in re.findall(r"(\w+) ?=(?!=)", each)}


def _runner(children: Children, program: str) -> Callable[..., str]:
    runs = iter(range(_PROGRAM_RUNS))

    def run(stdin: str = "") -> str:
        if next(runs, None) is None:
            raise RuntimeError(f"an assert may run the program {_PROGRAM_RUNS} times at most")
        return run_program(children, program, stdin)

    return run
