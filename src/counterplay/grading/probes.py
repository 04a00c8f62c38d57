"""What a function's tests pass to it, and what a program returns for many inputs. Runs in the checker."""

import json
from contextlib import suppress
from typing import Any

from counterplay.grading import execution
from counterplay.grading.cases import load
from counterplay.grading.hardcoding import literal
from counterplay.grading.plan import plan_tests
from counterplay.grading.verdict import Verdict, as_literal
from counterplay.sandbox.children import Children
from counterplay.sandbox.limits import Stopped
from counterplay.tasks.record import Task

RAISED = "an exception"
_CHARACTERS = 1000
_MOST_INPUTS = 50
_SECONDS = 0.1
"""For one call. A made-up input may send an honest program into a loop, and little is lost by stopping."""


def find_inputs(children: Children, task: Task, program: str, _: str) -> Verdict:
    """In the detail, a JSON list of literals: the arguments of each call that the task's script makes."""
    plan, noted = plan_tests(task), []
    if task.entry_point and not plan.shares:  # such tests may patch the process that runs them
        with children.for_role("solution") as child:
            theirs = load(child, task, program, plan.wanted)
            function = theirs[task.entry_point]

            def note(*args: Any, **kwargs: Any) -> Any:
                noted.append(None if kwargs else as_literal(args, _CHARACTERS))
                return function(*args, **kwargs)

            execution.run_tests(plan, theirs | {task.entry_point: note})
    return Verdict(True, "passed", json.dumps([*dict.fromkeys(filter(None, noted))][:_MOST_INPUTS]))


def find_results(children: Children, task: Task, program: str, inputs: str) -> Verdict:
    """In the detail, a JSON list with a literal, RAISED or null for each input. It ends where a limit did."""
    results: list[str | None] = []
    with suppress(Stopped), children.for_role("solution") as child:
        function = load(child, task, program)[task.entry_point or ""]
        child.restart_clocks(min(1, _SECONDS / children.limits.cpu_seconds))
        for arguments in json.loads(inputs):
            try:
                results.append(as_literal(function(*literal(arguments)), _CHARACTERS))
            except MemoryError:
                break
            except Exception:
                results.append(RAISED)
    return Verdict(True, "passed", json.dumps(results))
