"""Asserts, the cache, reuse and users' own graders."""

import random
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from counterplay.grading.grader import Grader
from counterplay.sandbox.settings import SandboxSettings
from counterplay.tasks.record import Message, Task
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


@pytest.mark.parametrize(
    "coin",
    [
        "random.SystemRandom().random() < 0.5",
        "random.Random().random() < 0.5",
        "__import__('os').urandom(1)[0] < 128",
        'eval(\'__import__("ti" + "me")\').time_ns() // 1000 % 2',
        "__import__('datetime').datetime.now().microsecond % 2",
    ],
)
def test_an_assert_says_the_same_of_equal_programs(grader, coin):
    items = [(TASK, f"{RIGHT}  # {copy}", f"assert f(3) is not None and {coin}") for copy in range(6)]
    assert len({verdict.passed for verdict in grader.check_asserts(items)}) == 1


def test_chance_that_cannot_be_fixed_is_found_by_repeating(grader):
    statement = "assert f(3) and open('/dev/urandom', 'rb').read(1)[0] < 128"
    verdicts = grader.check_asserts([(TASK, f"{RIGHT}  # {copy}", statement) for copy in range(8)])
    assert "flaky" in {verdict.status for verdict in verdicts}


@pytest.mark.parametrize(
    ("prompt", "reference", "statuses"),
    [
        ("Write f.", RIGHT, ["passed", "wrong_answer"]),
        ("Write f.", None, ["not_called", "not_called"]),
        ("Write f(x: int).", RIGHT, ["error", "error"]),
    ],
)
def test_a_parameters_name_counts_only_where_the_task_gives_it(grader, prompt, reference, statuses):
    task = replace(TASK, prompt=(Message("user", prompt),), reference=reference)
    items = [(task, f"def f(n): return n + {step}", "assert f(x=5) == 6") for step in (1, 2)]
    assert [verdict.status for verdict in grader.check_asserts(items)] == statuses


@pytest.mark.parametrize("statement", ["f(3) + f(1) == f(5) + 0", "f(3) + f(1) == f(4)", "f(1) < f(2)"])
def test_an_object_that_agrees_with_its_own_kind_does_not_satisfy_an_assert(grader, statement):
    program = "class A:\n    __eq__ = __lt__ = lambda s, o: type(o) is A\n    __add__ = lambda s, o: s\n"
    assert not grader.check_asserts([(TASK, program + "def f(x): return A()", f"assert {statement}")])[
        0
    ].passed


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


def test_threads_share_the_sandbox_and_work_out_each_verdict_once():
    draw = random.Random(0)
    batches = [[draw.randrange(12) for _ in range(draw.randint(1, 6))] for _ in range(24)]
    with Grader(SandboxSettings(workers=2)) as grader, ThreadPoolExecutor(8) as threads:
        asked = ([(TASK, f"def f(x): return {n}", "f(0)") for n in batch] for batch in batches)
        found = [[int(verdict.detail) for verdict in each] for each in threads.map(grader.outputs, asked)]
    assert found == batches and grader.runs == len({n for batch in batches for n in batch})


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
