"""Verdicts on whole programs, each run in a child of its own for each test."""

from counterplay.grading import inside
from counterplay.grading.compare import same_output
from counterplay.grading.details import PASSED, BadTask, mismatch
from counterplay.grading.verdict import Verdict
from counterplay.sandbox.children import Children
from counterplay.sandbox.limits import Stopped
from counterplay.tasks.suites import Stdio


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
