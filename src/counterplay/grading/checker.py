"""The work of the checker: one job in, one verdict out."""

from typing import Literal, NamedTuple

from counterplay.grading.asserts import check_assert, find_calls, find_output
from counterplay.grading.cases import check_differential, check_json_calls, check_stdio
from counterplay.grading.probes import find_inputs, find_results
from counterplay.grading.pytest_runs import Ending, run_in_sandbox
from counterplay.grading.scripts import as_table, check_script, examine
from counterplay.grading.verdict import PASSED, BadTask, Verdict, failed, raised
from counterplay.sandbox.children import Children
from counterplay.sandbox.limits import Stopped
from counterplay.tasks.record import Task
from counterplay.tasks.suites import Differential, JsonCalls, Script, Stdio

_ON_SOURCE = {
    "assert": check_assert,
    "calls": find_calls,
    "output": find_output,
    "inputs": find_inputs,
    "results": find_results,
}


class Job(NamedTuple):
    task: Task
    answer: str
    """A program, or a final answer; or for `pytest`, the whole request for a run."""
    question: Literal["tests", "examine", "assert", "calls", "output", "inputs", "results", "pytest"] = (
        "tests"
    )
    source: str = ""
    """The assert, the call or the inputs, for a question about those."""


def work(children: Children, job: Job) -> tuple[bool | None, str, str] | Ending:
    if job.question == "pytest":
        return run_in_sandbox(children, job.answer)
    try:
        verdict = _check(children, *job)
    except BadTask as error:
        verdict = Verdict(None, "bad_task", str(error))
    except Stopped as stopped:
        verdict = failed(stopped.status, stopped.detail)
    except Exception as error:  # the program's own, or one that its result caused: neither may go unpunished
        verdict = raised(error)
    return verdict.passed, verdict.status, verdict.detail


def _check(children: Children, task: Task, program: str, question: str, source: str) -> Verdict:
    if question in _ON_SOURCE:
        return _ON_SOURCE[question](children, task, program, source)
    match task.tests:
        case Script() if question == "examine":
            if not as_table(task.tests.source, task.entry_point):
                examine(children, task)
            return PASSED
        case Script():
            return check_script(children, task, task.tests, program)
        case JsonCalls():
            return check_json_calls(children, task, task.tests, program)
        case Differential():
            return check_differential(children, task, task.tests, program)
        case Stdio():
            return check_stdio(children, task.tests, program)
    raise BadTask("the task has no tests")
