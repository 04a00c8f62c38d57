"""Asserts, the cache, reuse and users' own graders."""

import random

import pytest

from counterplay.grading.grader import Grader
from counterplay.sandbox.settings import SandboxSettings
from counterplay.tasks.record import Task
from counterplay.tasks.suites import JsonCalls, Script, Stdio

TASK = Task("t", "function", (), entry_point="f", tests=Script("assert f(1) == 2\nassert f(2) == 3"))
RIGHT = "def helper(x): return x + 1\ndef f(x): return helper(x)"


@pytest.fixture(scope="module", params=[False, True], ids=["forked", "reused"])
def grader(request):
    with Grader(SandboxSettings(workers=1, reuse=request.param)) as grader:
        yield grader


@pytest.mark.parametrize(
    ("statement", "status"),
    [
        ("assert f(3) == 4", "passed"),
        ("assert math.isclose(f(x=0.5), 1.5), 'why'", "passed"),
        ("assert f(3) == 5", "wrong_answer"),
        ("assert False", "wrong_answer"),
        ("assert f('a')", "error"),
        ("assert True or f(1)", "not_called"),
        ("assert f", "not_called"),
        ("assert f(1) and exit(0)", "exited"),
        ("f(1)", "malformed"),
        ("assert f(1); assert f(2)", "malformed"),
        ("assert f(", "malformed"),
        ("assert f(1) and f.__code__", "error"),
        ("assert f(1) and f._peer.ask('getattr', f, '__closure__')", "error"),
        ("assert f(1) and helper(1)", "error"),
        ("assert f(1) and sys.modules['solution']", "error"),
    ],
)
def test_an_assert_must_call_the_solution_and_can_do_nothing_else_with_it(grader, statement, status):
    (verdict,) = grader.check_asserts([(TASK, RIGHT, statement)])
    assert (verdict.passed, verdict.status) == (status == "passed", status)


def test_asserts_on_methods_and_programs(grader):
    method = Task("m", "function", (), entry_point="f", tests=JsonCalls((("[1]", "2"),)))
    solution = "class Solution:\n    def f(self, x: Optional[int]): return x + 1"
    program = Task("p", "program", (), tests=Stdio((("1", "1"),)))
    verdicts = grader.check_asserts(
        [
            (method, solution, "assert f(1) == Solution().f(1) == 2"),
            (program, "print(input(), '')", "assert run('7') == '7' and '8' == run('8')"),
            (program, "print(input())", "assert run('7') == '8'"),
            (program, "print(7); exit(1)", "assert run('7') == '7'"),
        ]
    )
    assert [verdict.status for verdict in verdicts] == ["passed", "passed", "wrong_answer", "exited"]


@pytest.mark.parametrize(
    ("result", "status", "literal"),
    [
        ("{'b', x, 'a'}", "passed", "{'a', 'b', 3}"),
        ("collections.Counter('bab'), (x,), set()", "passed", "({'a': 1, 'b': 2}, (3,), set())"),
        ("[-0.0, -float('inf'), None, b'x']", "passed", "[0.0, -1e999, None, b'x']"),
        ("float('nan')", "no_literal", None),
        ("[object()]", "no_literal", None),
        ("list(range(1000))", "no_literal", None),
        ("1 / 0", "error", None),
    ],
)
def test_outputs_are_literals(grader, result, status, literal):
    (verdict,) = grader.outputs([(TASK, f"import collections\ndef f(x): return {result}", "f(3)")])
    assert (verdict.status, verdict.detail if verdict.passed else None) == (status, literal)


def test_the_output_of_a_program(grader):
    program = Task("p", "program", (), tests=Stdio((("1", "1"),)))
    calls = ["run('7')", "run(open('x'))"]
    verdicts = grader.outputs([(program, "print(input(), ' 8 ')", call) for call in calls])
    assert (verdicts[0].detail, verdicts[1].status) == ("'7 8'", "malformed")


def test_each_verdict_is_worked_out_once_unless_it_is_null(grader):
    broken = Task("b", "function", (), entry_point="f", tests=Script("assert ("))
    before, progress = grader.runs, []
    for _ in range(2):
        grader.grade([(TASK, "f = abs")] * 3 + [(broken, "f = abs")], progress.append)
    assert (grader.runs - before, sum(progress)) == (3, 8)


def test_verdicts_depend_on_neither_order_nor_workers_nor_reuse():
    draw = random.Random(0)
    words = ["x", "1", "+", "-", "//", "0", "random.random()", "hash('a')", "object()", "{}[object()]"]
    bodies = ["x + 1", "open(os.getcwd() + '/none')"]
    bodies += [" ".join(draw.choices(words, k=draw.choice([1, 3]))) for _ in range(60)]
    items = [(TASK, f"import os, random\ndef f(x): return {body}") for body in bodies]
    with Grader(SandboxSettings(workers=2)) as one, Grader(SandboxSettings(workers=1, reuse=True)) as other:
        verdicts = one.grade(items)
        assert verdicts == other.grade(items[::-1])[::-1]
    assert {verdict.status for verdict in verdicts} == {"passed", "wrong_answer", "error", "syntax_error"}


def test_math_and_code_in_one_batch(grader):
    math = Task("m", "math", (), answer="0.5")
    verdicts = grader.grade([(math, "1/2"), (TASK, RIGHT), (math, "2"), (Task("o", "open", ()), "x")])
    assert [verdict.passed for verdict in verdicts] == [True, True, False, None]


def test_a_users_own_grader(tmp_path):
    file = tmp_path / "mine.py"
    file.write_text("def grade(task, answer): return {'a': True, 'b': False, 'c': None, 'd': 'no'}[answer]")
    with Grader(SandboxSettings(), custom=f"{file}:grade") as grader:
        verdicts = grader.grade([(TASK, answer) for answer in "abcde"])
    assert [verdict.passed for verdict in verdicts] == [True, False, None, None, None]
    assert "KeyError" in verdicts[-1].detail
