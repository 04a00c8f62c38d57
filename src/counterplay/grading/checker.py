"""The work of the checker: one job in, one verdict out."""

from typing import NamedTuple

from counterplay.grading.asserts import check_assert, find_output
from counterplay.grading.details import BadTask, failed, raised
from counterplay.grading.functions import check_differential, check_json_calls
from counterplay.grading.scripts import check_script
from counterplay.grading.stdio import check_stdio
from counterplay.grading.verdict import Verdict
from counterplay.sandbox.children import Children
from counterplay.sandbox.limits import Stopped
from counterplay.tasks.record import Task
from counterplay.tasks.suites import Differential, JsonCalls, Script, Stdio


class Call(NamedTuple):
    """The source of one call with literal arguments, whose result is wanted."""

    source: str


Job = tuple[Task, str, str | Call | None]
"""A task, a program, and the assert or call to run in place of the hidden tests, if any."""


def work(children: Children, job: Job) -> tuple[bool | None, str, str]:
    try:
        verdict = _check(children, *job)
    except BadTask as error:
        verdict = Verdict(None, "bad_task", str(error))
    except Stopped as stopped:
        verdict = failed(stopped.status, stopped.detail)
    except Exception as error:  # the program's own, or one that its result caused: neither may go unpunished
        verdict = raised(error)
    return verdict.passed, verdict.status, verdict.detail


def _check(children: Children, task: Task, program: str, statement: str | Call | None) -> Verdict:
    if isinstance(statement, Call):
        return find_output(children, task, program, statement.source)
    if statement is not None:
        return check_assert(children, task, program, statement)
    match task.tests:
        case Script():
            return check_script(children, task, task.tests, program)
        case JsonCalls():
            return check_json_calls(children, task, task.tests, program)
        case Differential():
            return check_differential(children, task, task.tests, program)
        case Stdio():
            return check_stdio(children, task.tests, program)
    raise BadTask("the task has no tests")
