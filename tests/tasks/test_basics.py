"""The built-in tasks in plain English."""

import pytest

from counterplay.grading.grader import Grader
from counterplay.sandbox.settings import SandboxSettings
from counterplay.tasks.generators.basics import basic_functions

TASKS = {task.text.partition(" returns ")[2].removesuffix("."): task for task in basic_functions()}


@pytest.fixture(scope="module")
def grader():
    with Grader(SandboxSettings(workers=1, reuse=True)) as grader:
        yield grader


def test_every_reference_passes_in_the_sandbox(grader):
    verdicts = grader.grade([(task, task.reference) for task in TASKS.values()])
    assert [english for english, verdict in zip(TASKS, verdicts, strict=True) if not verdict.passed] == []


def test_no_task_is_solved_by_another_tasks_reference():
    def passes(reference, tests):
        names = {}
        exec(reference, names)
        try:
            exec(tests, names)
        except Exception:
            return False
        return True

    compiled = {
        english: (compile(task.reference, "", "exec"), compile(task.tests.source, "", "exec"))
        for english, task in TASKS.items()
    }
    kin = {english: task.text.split("`")[1] for english, task in TASKS.items()}
    twins = [
        (one, other)
        for one, (reference, _) in compiled.items()
        for other, (_, tests) in compiled.items()
        if one != other and kin[one] == kin[other] and passes(reference, tests)
    ]
    assert twins == []


@pytest.mark.parametrize(
    ("english", "right", "nearly"),
    [
        ("the number of words in the text", "text: len(text.split())", "text: len(set(text.split()))"),
        ("whether n is greater than 10", "n: n >= 11", "n: n >= 10"),
        ("True if a is at least b, else False", "a, b: not a < b", "a, b: a > b"),
        ("a sorted copy of the list", "xs: sorted(xs)", "xs: sorted(set(xs))"),
        (
            "the positive numbers in the list",
            "xs: [x for x in xs if x >= 1]",
            "xs: [x for x in xs if x >= 0]",
        ),
        ("the largest element of the list", "xs: sorted(xs)[-1]", "xs: max(0, *xs)"),
    ],
)
def test_the_tests_take_another_right_solution_and_refuse_a_near_miss(grader, english, right, nearly):
    verdicts = grader.grade([(TASKS[english], f"solve = lambda {body}") for body in (right, nearly)])
    assert [verdict.passed for verdict in verdicts] == [True, False]
