"""Verdicts on functions whose tests are Python: a script, or a file for pytest or unittest.

The tests run in the checker, apart from the solution, unless they must share its process. The task decides
that, and whether its tests can run at all. A solution decides neither, or it would choose what pays.
"""

import ast
import re
from functools import lru_cache
from typing import Any

from counterplay.grading import execution
from counterplay.grading.cases import load, results, solution_of
from counterplay.grading.plan import Plan, plan_tests
from counterplay.grading.verdict import PASSED, BadTask, Verdict, failed, mismatch, raised
from counterplay.sandbox.children import Child, Children
from counterplay.sandbox.limits import Stopped
from counterplay.tasks.record import Task
from counterplay.tasks.suites import Script

_TABLE_CHARACTERS = 20_000
_SHARED_CALLS_WORTH = 3
_NEED_A_LOOK = (NameError, ImportError, OSError, AttributeError, SystemExit)
_COPIED_WITH_LOSS = re.compile(r"\bclass \w+\(|numpy")


@lru_cache(maxsize=8192)
def as_table(source: str, entry_point: str | None) -> list[tuple[list[Any], Any]] | None:
    """Arguments and expected values, if every statement is `assert entry_point(literals) == literal`.

    Most scripts are like that, and then all their calls can go to the solution in one message.
    """
    if len(source) > _TABLE_CHARACTERS or source.lstrip().startswith(("def ", "import ", "METADATA")):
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
    plan, verdict = plan_tests(task), PASSED
    if not plan.shares:
        with children.for_role("solution") as child:
            verdict, is_certain = _run_apart(child, task, plan, program)
        if is_certain:
            return verdict
    if not (reason := examine(children, task)):
        return verdict
    verdict = _run_shared(children, task, plan, program)
    note = f"the tests shared the program's process, because {reason}"
    return Verdict(verdict.passed, verdict.status, f"{verdict.detail} ({note})" if verdict.detail else note)


def examine(children: Children, task: Task) -> str:
    """Why the tests must share the solution's process, if they must. Raises BadTask if they cannot run."""
    finding = _examine(children, task)
    if isinstance(finding, BadTask):
        raise BadTask(*finding.args)
    return finding


@lru_cache(maxsize=1024)
def _examine(children: Children, task: Task) -> str | BadTask:
    plan = plan_tests(task)
    reason, reference_passes = plan.shares, False
    if task.reference and not reason and _passes_apart(children, task, plan, task.reference):
        return ""
    if task.reference and _run_shared(children, task, plan, task.reference).passed:
        reason, reference_passes = reason or "the reference passes only so", True
    elif task.reference and plan.borrowed:
        return BadTask(
            f"the tests use `{plan.borrowed[0]}` of the reference, which the prompt does not ask for"
        )
    arguments = (plan, task.entry_point, " ".join(each.content for each in task.prompt), reference_passes)
    try:
        fault = (
            _in_child(children, task, execution.rehearse, *arguments)
            if reason
            else execution.rehearse(*arguments)
        )
    except Stopped as stopped:
        fault = "" if reference_passes else f"the tests do not finish: {stopped.status}, {stopped.detail}"
    return BadTask(fault) if fault else reason


def _passes_apart(children: Children, task: Task, plan: Plan, program: str) -> bool:
    with children.fresh() as child:
        try:
            return bool(_run_apart(child, task, plan, program)[0].passed)
        except (Stopped, Exception):
            return False


def _run_apart(child: Child, task: Task, plan: Plan, program: str) -> tuple[Verdict, bool]:
    """The verdict, and whether it stands however the task turns out: only data crossed, and was wrong."""
    theirs = load(child, task, program, plan.wanted)
    handles = child.handles
    errors = execution.run_tests(plan, theirs)
    if child.stopped:  # even if the tests caught it
        raise child.stopped
    if not errors:
        is_called = child.calls > 0 or not task.entry_point
        return (PASSED, True) if is_called else (failed("wrong_answer", "the tests never called it"), False)
    error = errors[0]
    is_in_doubt = (
        plan.collected
        or not child.calls
        or child.handles > handles
        or isinstance(error, _NEED_A_LOOK)
        or _COPIED_WITH_LOSS.search(task.reference or "")
    )
    return raised(error) if error is child.last_error else execution.blame(error, plan), not is_in_doubt


def _run_shared(children: Children, task: Task, plan: Plan, program: str) -> Verdict:
    try:
        solution = solution_of(task, program, plan.wanted)
        status, detail = _in_child(children, task, execution.run_shared, plan, solution)
    except Stopped as stopped:
        return failed(stopped.status, stopped.detail)
    except Exception as error:
        return raised(error)
    if status == "passed":
        return PASSED
    # The program could have sent anything, so nothing that it sent may read as a fault of the task's.
    return failed(status if status in ("error", "forbidden", "tampered") else "wrong_answer", str(detail))


def _in_child(children: Children, task: Task, function: Any, plan: Plan, *arguments: Any) -> Any:
    assert isinstance(task.tests, Script)
    if plan.collected:
        children.preload("counterplay.grading.pytest_runner")
    with children.fresh() as child:
        child.restart_clocks(_SHARED_CALLS_WORTH * task.tests.time_factor)
        return child.invoke(function, plan, *arguments)
