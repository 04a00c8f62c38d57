"""Verdicts on functions whose tests are Python. The tests run here, in the checker."""

import ast
import random
import traceback
import types
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from counterplay.grading.details import PASSED, BadTask, describe, failed, mismatch, raised
from counterplay.grading.functions import load, results
from counterplay.grading.given import divide_names, free_names, read_stub
from counterplay.grading.verdict import Verdict
from counterplay.sandbox.children import Children
from counterplay.tasks.record import Task
from counterplay.tasks.suites import Script

_FILE = "tests"
_TABLE_CHARACTERS = 20_000


@dataclass(frozen=True)
class Compiled:
    given: str
    """Trusted code that binds the names which the tests use without defining them."""
    tests: types.CodeType
    wanted: tuple[str, ...]
    """The names that only the solution can supply."""


@lru_cache(maxsize=256)
def compile_script(suite: Script, stub: str, entry_point: str | None, reference: str | None) -> Compiled:
    helpers = read_stub(stub, entry_point).for_tests
    try:
        tests = compile(suite.source, _FILE, "exec", dont_inherit=True)
        free = free_names(f"{helpers}\n{suite.source}") - {entry_point or ""}
    except (SyntaxError, ValueError) as error:
        raise BadTask(f"the tests are not valid Python: {error}") from None
    imports, wanted = divide_names(free, suite.setup, reference or "")
    return Compiled(f"{helpers}\n{imports}".strip(), tests, wanted)


@lru_cache(maxsize=8192)
def as_table(source: str, entry_point: str | None) -> list[tuple[list[Any], Any]] | None:
    """Arguments and expected values, if every statement is `assert entry_point(literals) == literal`.

    Most scripts are like that, and then all their calls can go to the solution in one message.
    """
    if len(source) > _TABLE_CHARACTERS:
        return None
    table = []
    try:
        for statement in ast.parse(source).body:
            match statement:
                case ast.Assert(
                    ast.Compare(ast.Call(ast.Name(name), arguments, []), [ast.Eq()], [expected])
                ) if name == entry_point:
                    table.append(([ast.literal_eval(node) for node in arguments], ast.literal_eval(expected)))
                case _:
                    return None
    except (SyntaxError, ValueError, TypeError):
        return None
    return table or None


def check_script(children: Children, task: Task, suite: Script, program: str) -> Verdict:
    if table := as_table(suite.source, task.entry_point):
        with children.for_role("solution") as child:
            for index, got in enumerate(results(child, task, program, [arguments for arguments, _ in table])):
                if not got == table[index][1]:  # noqa: SIM201  (the very comparison that the assert makes)
                    return mismatch(index + 1, got, table[index][1])
        return PASSED
    script = compile_script(suite, task.stub, task.entry_point, task.reference)
    with children.for_role("solution") as child:
        theirs = load(child, task, program, script.wanted)
        questions = child.questions
        error = _run(script, theirs)
        if child.stopped:  # even if the tests caught it
            raise child.stopped
        if error is not None:
            return raised(child.last_error) if error is child.last_error else _blame(error, suite)
        if task.entry_point and child.questions == questions:
            raise BadTask(f"the tests never call {task.entry_point}")
    return PASSED


def _run(script: Compiled, theirs: dict[str, Any]) -> BaseException | None:
    names = {"__name__": "__main__", **theirs}
    random.seed(0)
    try:
        exec(script.given, names)
        exec(script.tests, names)
    except SystemExit as error:
        return None if error.code in (None, 0) else error
    except BaseException as error:
        return error
    return None


def _blame(error: BaseException, suite: Script) -> Verdict:
    """The verdict on an exception that the tests raised themselves."""
    if isinstance(error, ImportError):
        raise BadTask(f"the tests need a package that cannot be imported: {error}")
    frames = traceback.walk_tb(error.__traceback__)
    numbers = [number for frame, number in frames if frame.f_code.co_filename == _FILE]
    line = suite.source.split("\n")[numbers[-1] - 1].strip()[:160] if numbers else ""
    return failed("wrong_answer", line if type(error) is AssertionError else f"{line}: {describe(error)}")
