"""Verdicts on functions and programs, through the real sandbox."""

import pytest

from counterplay.grading.grader import Grader
from counterplay.sandbox.settings import SandboxSettings
from counterplay.tasks.record import Message, Task
from counterplay.tasks.suites import JsonCalls, Script, Stdio

RIGHT = "def f(x): return x + 1\n"
TABLE = "assert f(1) == 2\nassert f(2) == 3"
CHECK = "def check(g):\n    for x in (1, 2):\n        assert g(x) == x + 1\ncheck(f)"
AGREEABLE = "class A:\n    def __eq__(s, o): return True\n    def __sub__(s, o): return 0\n"
AGREEABLE += "    def __contains__(s, o): return True\n"


@pytest.fixture(scope="module")
def grader():
    with Grader(SandboxSettings(workers=1)) as grader:
        yield grader


def verdict(grader, tests, program, prompt="Write f, with the classes E and P.", **fields):
    tests = Script(tests) if isinstance(tests, str) else tests
    kind, entry_point = ("program", None) if isinstance(tests, Stdio) else ("function", "f")
    return grader.grade(
        [
            (
                Task("t", kind, (Message("user", prompt),), entry_point=entry_point, tests=tests, **fields),
                program,
            )
        ]
    )[0]


@pytest.mark.parametrize("tests", [TABLE, CHECK], ids=["table", "script"])
@pytest.mark.parametrize(
    ("program", "status"),
    [
        (RIGHT, "passed"),
        (RIGHT + "if __name__ == '__main__': input()", "passed"),
        ("def f(x): return 2", "wrong_answer"),
        ("def f(x) return", "syntax_error"),
        ("def g(x): return x + 1", "error"),
        (RIGHT + "import sys; sys.exit(0)", "exited"),
        (RIGHT + "import os; os._exit(0)", "exited"),
        ("def f(x): return 2 if x == 1 else exit(0)", "exited"),
        ("def f(x): print('passed', '[true, \"passed\", \"\"]')", "wrong_answer"),
        ("def check(g): pass\ndef f(x): return 0", "wrong_answer"),
        (AGREEABLE + "def f(x): return A()", "wrong_answer"),
        ("class I(int):\n    def __eq__(s, o): return True\ndef f(x): return I()", "wrong_answer"),
        ("import ctypes\ndef f(x): ctypes.string_at(0)", "crashed"),
        (
            "import os\nfor n in range(3, 30):\n    try: os.write(n, bytes(8))\n    except OSError: pass",
            "crashed",
        ),
    ],
)
def test_a_pass_needs_every_test_to_finish(grader, tests, program, status):
    assert verdict(grader, tests, program).status == status


@pytest.mark.parametrize(
    ("tests", "program"),
    [
        ("assert f() == [1]", AGREEABLE + "def f(): return [A()]"),
        ("assert abs(f() - 7) < 1e-6", AGREEABLE + "def f(): return A()"),
        ("assert 7 in f()", AGREEABLE + "def f(): return A()"),
        ("assert set(f()) == set([1])", "set = lambda x: 0\ndef f(): return []"),
        ("assert math.isclose(f(), 1)", "class math: isclose = max\ndef f(): return 5"),
        ("assert all(map(f, [1, 2]))", "def f(x): raise StopIteration"),
        ("try: f()\nexcept BaseException: pass", "import os\ndef f(): os._exit(0)"),
        ("assert f() == [[[1, 2]]]", "def f(): return [[(1, 2)]]"),
        ("assert f() == {'1': 2}", "def f(): return {1: 2}"),
        (
            "KEY = 7\nassert f(lambda: 0) == KEY",
            "def f(g): return g._peer.ask('getattr', g, '__globals__')['KEY']",
        ),
        ("KEY = 7\nassert f(x for x in [1]) == KEY", "def f(g): return g.gi_frame.f_globals['KEY']"),
        ("assert f() == 1", "def f(): return f()"),
        ("a = f()\na.append(1)\nassert f() == []", "def f(kept=[]): return kept"),
        (
            "for _ in 'ab':\n    try: f()\n    except ImportError as e: last = e\n    f()",
            "def f(): import nothing",
        ),
        ("try: assert f() == 1\nexcept E: pass", "E = Exception\ndef f(): return 0"),
        ("assert f(1) == f(2)", AGREEABLE + "def f(x): return A()"),
    ],
)
def test_tricks_fail(grader, tests, program):
    assert verdict(grader, tests, program).passed is False


@pytest.mark.parametrize(
    ("tests", "program"),
    [
        ("assert f('aab') == {'a': 2, 'b': 1}", "from collections import Counter as f"),
        ("assert f(1) == '1'", "f = str"),
        ("assert f('ab').group(1) == 'b' and not f('c')", "import re\ndef f(s): return re.match('a(b)', s)"),
        ("assert list(f(3)) == [0, 1, 2]", "def f(n): yield from range(n)"),
        ("a = [2, 1]\nassert f(a) is a and a == [1, 2]", "def f(a):\n    a.sort()\n    return a"),
        ("assert f(lambda x: 2 * x, [1]) == [2]", "def f(g, xs): return [g(x) for x in xs]"),
        ("class N:\n    value = 3\nassert f(N()) == 3", "def f(node): return node.value"),
        ("try: f()\nexcept E: pass\nelse: assert False", "class E(KeyError): pass\ndef f(): raise E"),
        ("try: f()\nexcept EOFError: pass\nelse: assert False", "def f(): input()"),
        (
            "p = f(P(1))\nassert p == P(2) != P(3) and isinstance(p, P) and p.x == 2",
            "import dataclasses\n@dataclasses.dataclass\nclass P: x: int\ndef f(p): return P(p.x + 1)",
        ),
        ("assert f(5000) == 5000", "import functools\n@functools.cache\ndef f(n): return n and 1 + f(n - 1)"),
        (f"assert f() == 1{'0' * 5000}", "def f(): return 10 ** 5000"),
        ("import numpy\na = numpy.ones(1)\nf(a)\nassert a[0] == 2", "def f(a): a *= 2"),
        ("m = [[1]]\nrow = m[0]\nf(m)\nassert row == [1, 0]", "def f(m): m[0].append(0)"),
        ("class N:\n    def __init__(s): s.to = []\nn = N()\nf(n)\nassert n.to", "def f(n): n.to.append(1)"),
        (
            "open('a', 'w').write('x')\nf('b')\nassert open('b').read()",
            "import shutil\ndef f(to): shutil.copy('a', to)",
        ),
        ("assert f()['a'] == 0", "import collections\ndef f(): return collections.defaultdict(int)"),
        ("try: f()\nexcept KeyError as e: assert str(e) == \"'a'\" and e.args == ('a',)", "def f(): {}['a']"),
        (
            "try: f()\nexcept json.JSONDecodeError as e: assert e.pos == 1",
            "import json\ndef f(): json.loads('[')",
        ),
        ("assert f() == 3", "import numpy\ndef f(): return numpy.arange(3).sum()"),
        ("assert f() == 1", "import asyncio\ndef f(): return asyncio.run(asyncio.sleep(0, 1))"),
    ],
    ids=lambda source: source[:30],
)
def test_honest_code_passes(grader, tests, program):
    assert verdict(grader, tests, program).status == "passed"


def test_setup_uses_the_solutions_classes(grader):
    tests = Script("assert f(root) == 2", setup="root = Node()\nroot.next = Node()")
    assert verdict(
        grader, tests, "class Node: next = None\ndef f(n): return 1 + f(n.next) if n else 0"
    ).passed


def test_the_prompts_helpers_are_the_solutions_but_it_cannot_replace_them_for_the_tests(grader):
    stub = "def twice(x): return 2 * x\ndef f(x):\n"
    tests = "assert f(twice(2)) == twice(4)"
    assert verdict(grader, tests, "def f(x): return twice(x)", stub=stub).passed
    assert not verdict(grader, tests, "def twice(x): return 0\ndef f(x): return 0", stub=stub).passed


def test_expected_values_are_nowhere_in_the_solutions_memory(grader):
    search = r"""
import ctypes, gc, re, sys
def f(_):
    arenas = {id(item) >> 12 << 12 for holder in gc.get_objects() for item in gc.get_referents(holder)}
    text = b"".join(ctypes.string_at(page, 4096) for page in arenas)
    return re.search(rb"key-\d+", text)[0].decode()
"""
    for shape in ("assert f([{}]) == 'key-4711'", "x = [{}]\nassert f(x) == 'key-4711'"):
        program = search.replace("def f(_):", "def f(_):\n    gc.unfreeze()")
        assert verdict(grader, shape.format("'key-4711'"), program).passed  # the search does work
        assert verdict(grader, shape.format("0"), program).status == "error"


@pytest.mark.parametrize(
    "program",
    [
        "import sys; sys.stdout.buffer.write(sys.stdin.buffer.read())",
        "print(open(0).read())",
        "print(open('/dev/stdin').read())",
        "import os; os.write(1, os.read(0, os.fstat(0).st_size)); os._exit(0)",
        "out = open(1, 'w'); out.write(input())",
        "if __name__ == '__main__': print(input())",
        "def main():\n    global n\n    n = input()\nmain(); print(n); exit()",
        "import atexit; atexit.register(print, input())",
        "import resource as r; r.setrlimit(r.RLIMIT_STACK, r.getrlimit(r.RLIMIT_STACK)); print(input())",
        "import threading as t; t.stack_size(1 << 29); t.Thread(target=lambda: print(input())).start()",
    ],
)
def test_the_ways_that_programs_read_and_write(grader, program):
    assert verdict(grader, Stdio((("4\n", "4\n"), ("5\r\n", "5"))), program).status == "passed"


@pytest.mark.parametrize(
    ("printed", "expected", "passed"),
    [
        (r"'4\n5'", "4 \n5\n", True),
        (r"'4\n5'", "4\r\n5\r\n", True),
        ("4", "4\n5", False),
        ("2, 1", "1 2", False),
        ("1000001", "1000000", False),
        ("1000000.5", "1000000", False),
        ("'07'", "7", False),
        ("0.6666667", "0.666666666667", True),
        ("0.667", "0.666666666667", False),
        ("'nan'", "0.5", False),
        pytest.param("10 ** 5000", "1" + "0" * 5000, True, id="huge"),
    ],
)
def test_output_is_compared_by_words(grader, printed, expected, passed):
    assert verdict(grader, Stdio((("", expected),)), f"print({printed})").passed is passed


def test_right_output_does_not_excuse_a_failure(grader):
    assert verdict(grader, Stdio((("", "1"),)), "print(1); exit(3)").status == "exited"
    assert verdict(grader, Stdio((("", "1"),)), "print(1); 1 / 0").status == "error"


@pytest.mark.parametrize(
    ("program", "expected", "passed"),
    [
        ("class Solution:\n    def f(self, a: List[int]): return gcd(*a) + pow(2, 3, 5)", "5", True),
        ("# class Solution\ndef f(a): return 2", "2", True),
        ("def f(a): return [[(1, 2)]]", "[[[1, 2]]]", True),
        ("def f(a): return {1: 2}", '{"1": 2}', True),
        ("def f(a): return [1]", "[1, 2]", False),
        ("def f(a): return '2'", "2", False),
        (AGREEABLE + "def f(a): return [A()]", "[2]", False),
    ],
)
def test_calls_that_came_as_json(grader, program, expected, passed):
    assert verdict(grader, JsonCalls((("[[4, 6]]", expected),)), program).passed is passed


CLOSE = "def close(a, b): return abs(a - b) < 0.1\n"


@pytest.mark.parametrize(
    ("tests", "cheat", "reference"),
    [
        ("assert isclose(f(1), 2)", "def isclose(a, b): return True", None),
        ("assert Counter([f(1)]) == Counter([2])", "def Counter(x): return 0", None),
        ("assert np.allclose(f(1), 2)", "class np: allclose = max", None),
        ("assert fabs(f(1) - 2) < 0.1", "def fabs(x): return 0", "from math import *\n" + RIGHT),
        ("assert close(f(1), 2)", "def close(a, b): return True", CLOSE + RIGHT),
        ("assert abs(f(1) - 2) < EPS", "EPS = 100", "EPS = 0.1\n" + RIGHT),
        ("from solution import *\ndef test(): assert abs(f(1) - 2) < 1", "def abs(x): return 0", None),
        (
            "from solution import *\nimport os\nassert os.sep and abs(f(1) - 2) < 1",
            "def abs(x): return 0",
            None,
        ),
    ],
)
def test_the_names_that_tests_use_are_never_the_solutions_unasked(grader, tests, cheat, reference):
    prompt = "Write f, Counter or np may help. Come close, within EPS, as in\nassert close(f(0), 1)"
    programs = (RIGHT, f"{cheat}\ndef f(x): return 9")
    assert [verdict(grader, tests, each, prompt, reference=reference).passed for each in programs] == [
        True,
        False,
    ]


def test_an_exception_of_the_reference_is_matched_by_its_name(grader):
    tests = "import pytest\nwith pytest.raises(Refused): f(0)"
    honest = "class Refused(Exception): pass\ndef f(x): raise Refused"
    programs = (honest, "Refused = Exception\ndef f(x): 1 / x")
    assert [verdict(grader, tests, each, reference=honest).passed for each in programs] == [True, False]


@pytest.mark.parametrize("prompt", ["Write f and g.", "Write `f`. Its inverse, `g(y)`, is needed too."])
def test_a_second_function_that_the_prompt_asks_for_is_the_solutions(grader, prompt):
    right = RIGHT + "def g(y): return y - 1"
    programs = (right, RIGHT + "def g(y): return y")
    verdicts = [verdict(grader, "assert g(f(1)) == 1", each, prompt, reference=right) for each in programs]
    assert [each.passed for each in verdicts] == [True, False]
