"""Test files for pytest and unittest, with real pytest on real files as the oracle."""

import json
import random
import subprocess
import sys

import pytest

from counterplay.grading.grader import Grader
from counterplay.sandbox.settings import SandboxSettings
from counterplay.tasks.record import Message, Task
from counterplay.tasks.suites import Script

PROGRAM = """
class Negative(ValueError):
    pass

def f(x):
    if x < 0:
        raise Negative(f"{{x}} is negative")
    print("doubling", x)
    return {}

class Box:
    def __init__(self):
        self.items = []

    def put(self, x):
        self.items.append(f(x))
"""
RIGHT = PROGRAM.format("2 * x")
# Each tests f on the input X, in a definition whose name ends in X.
APART = [
    "def test_X():\n    assert f(X) == 2 * X",
    "@pytest.mark.parametrize('a, b', [(0, 0), (X, 2 * X)])\ndef test_X(a, b):\n    assert f(a) == b",
    "@pytest.fixture(params=[0, X])\ndef nX(request):\n    yield request.param\n"
    "def test_X(nX):\n    assert f(nX) == pytest.approx(2 * nX)",
    "class TestX:\n    def setup_method(self):\n        self.n = X\n"
    "    def test_a(self):\n        assert f(self.n) == 2 * X",
    "class TestX:\n    class TestInner:\n        @staticmethod\n        def test_a():\n"
    "            assert f(X) == 2 * X",
    "class BaseX:\n    def test_a(self):\n        assert f(self.n) == 2 * X\nclass TestX(BaseX):\n    n = X",
    "class CaseX(unittest.TestCase):\n    def testA(self):\n        self.assertEqual(f(X), 2 * X)",
    "class CaseX(unittest.TestCase):\n    def test_a(self):\n        for n in (X, 0):\n"
    "            with self.subTest(n=n):\n                self.assertAlmostEqual(f(n), 2 * n)",
    "class CaseX(unittest.TestCase):\n    def test_a(self):\n        pass\n"
    "    def tearDown(self):\n        self.assertIn(f(X), [2 * X])",
    "class CaseX(unittest.TestCase):\n    @unittest.skip('no')\n    def test_a(self):\n"
    "        assert f(X) < 0\n"
    "    @unittest.expectedFailure\n    def test_b(self):\n        assert f(X) != 2 * X",
    "def test_X(subtests):\n    with subtests.test():\n        assert f(X) == 2 * X",
    "def test_X():\n    with pytest.raises(Negative, match='^-X is'):\n        f(-X)",
    "def test_X():\n    box = Box()\n    box.put(X)\n    assert box.items == [2 * X]",
    "@pytest.mark.skip\ndef test_X():\n    assert f(X) == 2 * X",
    "@pytest.mark.xfail(strict=True)\ndef test_X():\n    assert f(X) != 2 * X",
    "@pytest.mark.xfail\ndef test_X():\n    assert f(X) == 2 * X",
    "def test_X():\n    assert f(X) == 2 * X\ntest_X()",
    "def verifyX(n):\n    assert f(n) == 2 * n\ndef test_X():\n    verifyX(X)",
    "assert f(X) == 2 * X",
    "def makeX(n):\n    def check():\n        assert f(n) == 2 * n\n    return check\ntest_X = makeX(X)",
]
SHARED = [
    "def test_X(capsys):\n    assert f(X) == 2 * X\n    assert capsys.readouterr().out == 'doubling X\\n'",
    "def test_X(capfd):\n    assert f(X) == 2 * X\n    assert capfd.readouterr().out == 'doubling X\\n'",
    "def test_X(tmp_path):\n    (tmp_path / 'n').write_text(str(f(X)))\n"
    "    assert int((tmp_path / 'n').read_text()) == 2 * X",
    "def test_X(monkeypatch):\n    monkeypatch.setattr('solution.f', abs)\n    box = Box()\n    box.put(X)\n"
    "    assert box.items == [X]",
    "from unittest.mock import patch\n@patch('builtins.print')\ndef test_X(shown):\n"
    "    assert f(X) == 2 * X\n    shown.assert_called_once()",
    "class CaseX(unittest.IsolatedAsyncioTestCase):\n    async def test_a(self):\n"
    "        assert f(X) == 2 * X",
    "def test_X():\n    box = Box()\n    box.items.append(1)\n    box.put(X)\n"
    "    assert box.items == [1, 2 * X]",
    "class BigX(Box):\n    pass\ndef test_X():\n    box = BigX()\n    box.put(X)\n"
    "    assert box.items == [2 * X]",
]
UNRUNNABLE = {
    "def test_X():\n    assert f(X) == 2 * X\ndef test_X():\n    assert f(0) == 0": "two tests",
    "def test_X():\n    assert f(X) == int(open('cases.txt').read())": "cases.txt",
    "exit(0)\nassert f(X) == 2 * X": "exit",
    "def test_X(database):\n    assert f(X) == 2 * X": "database",
    "def test_X():\n    assert f(X) == 2 * X\n    import no_such_package": "no_such_package",
    "def test_X():\n    assert f(X) == 2 * X\n    from math import nothing": "nothing",
    "def test_X():\n    assert f(X) == oracle(X)": "oracle",
    "def test_X():\n    pytest.importorskip('no_such_package')\n    assert f(X) == 2 * X": "skipped",
    "async def test_X():\n    assert f(X) == 2 * X": "async",
    "def test_X():\n    yield f, X": "yield",
    "class TestX:\n    def __init__(self):\n        pass\n    def test_a(self):\n"
    "        assert f(X) == 2 * X": "__init__",
    "class ChecksX:\n    def test_a(self):\n        assert f(X) == 2 * X": "nothing runs",
    "def verify_X():\n    assert f(X) == 2 * X": "never call",
    "@pytest.mark.parametrize('a, b', [(X,)])\ndef test_X(a, b):\n    assert f(a) == b": "parametrize",
    "import os\ndef test_X():\n    assert f(X) == 2 * X\n    os.fork() or os._exit(0)": "PermissionError",
}
HEADS = ["from solution import f, Box, Negative", "from solution import *", ""]
TAILS = [
    "",
    "if __name__ == '__main__':\n    unittest.main()",
    "if __name__ == '__main__':\n    exit(pytest.main())",
]
ORACLE = """
import gc, json, os, sys, unittest.mock, pytest
def passes(folder):
    if pid := os.fork():
        return os.waitpid(pid, 0)[1] == 0
    os.chdir(folder)
    os.dup2(2, 1)
    os._exit(pytest.main(["--disable-plugin-autoload", "--tb=no", "-pno:unraisableexception"]))
gc.freeze()
print(json.dumps([passes(folder) for folder in sys.argv[1:]]))
"""


@pytest.fixture(scope="module")
def grader():
    with Grader(SandboxSettings(workers=1)) as grader:
        yield grader


def task_of(*pieces, head="", tail="", reference=None):
    numbered = [piece.replace("X", str(number)) for number, piece in enumerate(pieces, 1)]
    source = "\n".join(["import pytest, unittest", head, *numbered, tail])
    prompt = (Message("user", "Write f, the class Box and the exception Negative."),)
    return Task("t", "function", prompt, entry_point="f", tests=Script(source), reference=reference)


FURTHER = [pytest.param(seed, marks=pytest.mark.exhaustive) for seed in range(1, 6)]


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, *FURTHER])
def test_verdicts_equal_pytests(grader, tmp_path, seed):
    draw, items, folders = random.Random(seed), [], []
    for style in APART + SHARED:
        pieces = [style, *draw.sample(APART[:9], 1), *draw.sample(APART + SHARED, draw.randrange(2))]
        draw.shuffle(pieces)
        head, reference = draw.choice(HEADS), draw.choice([None, RIGHT])
        task = task_of(*pieces, head=head, tail=draw.choice(TAILS), reference=reference)
        fault = draw.choice(["-1", "None", "1 // 0", "str(2 * x)"])
        # It is wrong on one input, so only the test in this style can tell.
        for program in (RIGHT, PROGRAM.format(f"{fault} if x == {pieces.index(style) + 1} else 2 * x")):
            folders.append(tmp_path / str(len(items)))
            folders[-1].mkdir()
            (folders[-1] / "solution.py").write_text(program)
            (folders[-1] / "test_it.py").write_text(f"{'' if head else HEADS[0]}\n{task.tests.source}")
            items.append((task, program))
    oracle = subprocess.run([sys.executable, "-B", "-c", ORACLE, *folders], capture_output=True, check=True)
    expected = json.loads(oracle.stdout)
    assert all(expected[::2]) and not any(expected[1:18:2])
    for (task, program), verdict, passes in zip(items, grader.grade(items), expected, strict=True):
        assert verdict.passed is passes, (task.tests.source, program, verdict)


@pytest.mark.parametrize("reference", [None, RIGHT], ids=["alone", "with a reference"])
@pytest.mark.parametrize(("piece", "cause"), UNRUNNABLE.items(), ids=UNRUNNABLE.values())
def test_tests_that_cannot_run_leave_the_task_out(grader, piece, cause, reference):
    task = task_of(APART[0], piece, reference=reference)
    assert cause in grader.screen([task])[0]
    assert grader.grade([(task, RIGHT)])[0].passed is None


@pytest.mark.parametrize(
    "pieces",
    [["assert f("], ["def f(x): return 2 * x", APART[0]], [APART[13]], ["open('cases.json')", APART[0]]],
)
def test_tests_that_can_judge_nothing_leave_the_task_out(grader, pieces):
    assert grader.screen([task_of(*pieces), task_of(APART[0])])[1:] == [None]
    assert grader.grade([(task_of(*pieces), RIGHT)])[0].status == "bad_task"


def test_a_verdict_says_when_the_tests_shared_the_programs_process(grader):
    verdicts = grader.grade([(task_of(piece, APART[0]), RIGHT) for piece in APART + SHARED])
    assert ["shared" in each.detail for each in verdicts] == [False] * len(APART) + [True] * len(SHARED)


def test_tests_share_a_process_where_only_that_lets_the_reference_pass(grader):
    reference = "class Text(str):\n    def shout(self): return self.upper()\ndef f(x): return Text(x)"
    task = task_of("assert f('a').shout() == 'A'", reference=reference)
    verdicts = grader.grade([(task, reference), (task, reference.replace("upper", "lower"))])
    assert [(each.passed, "shared" in each.detail) for each in verdicts] == [(True, True), (False, True)]


@pytest.mark.parametrize("company", [APART[0], SHARED[3]], ids=["apart", "shared"])
@pytest.mark.parametrize(
    "cheat",
    [
        "def f(x):\n    import unittest\n    if x == 2: raise unittest.SkipTest\n    return 2 * x",
        "def f(x):\n    import pytest\n    return pytest.xfail() if x == 2 else 2 * x",
        "def f(x):\n    import pytest\n    return pytest.exit('', 0) if x == 2 else 2 * x",
        "def f(x):\n    import os\n    return os._exit(0) if x == 2 else 2 * x",
        "def f(x):\n    if x == 2: raise KeyboardInterrupt\n    return 2 * x",
        "class A:\n    def __eq__(s, o): return True\ndef f(x): return A()",
        "import unittest\nunittest.TestCase.assertEqual = print\ndef f(x): return 2",
    ],
)
def test_a_program_cannot_talk_its_way_out_of_a_test(grader, company, cheat):
    assert grader.grade([(task_of(company, APART[6]), RIGHT + cheat)])[0].passed is False
