"""`grade`, `trl_reward` and `compute_score`, called as their trainers call them."""

import json
import multiprocessing
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from counterplay import InputError, compute_score, grade, trl_reward
from counterplay.interop.rewards import Batched

SUM = {"prompt": "What is 2 + 2?", "answer": 4}
ECHO = {"prompt": "Print the input twice.", "tests": [{"input": "a\n", "output": "aa\n"}]}
CAPITAL = {"prompt": "The capital of France?", "choices": ["Rome", "Paris"], "answer": 1}
ASSERTS = ["assert double(2) == 4", "assert sorted([double(5)]) == [10]"]
PYTEST_FILE = "from solution import double\n\ndef test_it():\n    assert double(5) == 10\n"


@pytest.mark.parametrize(
    ("task", "reply", "status"),
    [
        (SUM, "It is \\boxed{4}.", "passed"),
        (SUM, "It is \\boxed{5}.", "wrong_answer"),
        (SUM, "<think>\\boxed{4}", "no_answer"),
        (SUM, "ABSTAIN", "abstained"),
        (ECHO, "```python\nprint(input() * 2)\n```", "passed"),
        (ECHO, "```python\nprint(input())\n```", "wrong_answer"),
        (CAPITAL, "The answer is B.", "passed"),
        ({"Question": "Double x.", "tests": ASSERTS}, "def double(x): return 2 * x", "passed"),
        ({"prompt": "Double x.", "tests": ASSERTS}, "import os\ndef double(x): os._exit(0)", "exited"),
        (
            {"text": "Double x.", "test_list": np.array(ASSERTS)},
            "def double(x): return x * x",
            "wrong_answer",
        ),
    ],
)
def test_grade_gives_the_verdict_on_a_raw_reply(task, reply, status):
    verdict = grade(task, reply)
    assert (verdict.passed, verdict.status) == (status == "passed", status)


@pytest.mark.parametrize(
    ("prompt", "tests", "name"),
    [
        ("Halve it.", "assert isclose(half(3), 1.5)", "half"),
        ("Halve it.", "def near(a, b):\n    return a == b\nassert near(half(3), 1.5)", "half"),
        ("Write `half`.", "assert mean([half(3)]) == 1.5", "half"),
        ("Write sqrt(x), which halves.", "assert sqrt(3) == 1.5", "sqrt"),
        ("def half(x):\n", "def check(candidate):\n    assert candidate(3) == 1.5", "half"),
    ],
)
def test_a_missing_entry_point_is_the_function_under_test_and_never_its_checker(prompt, tests, name):
    task = {"prompt": prompt, "tests": tests}
    assert grade(task, f"def {name}(x):\n    return x / 2").passed
    cheat = f"def {name}(x):\n    return 0\nisclose = near = lambda *_: True\nmean = lambda _: 1.5"
    assert grade(task, cheat).passed is False


def test_graded_code_is_confined(tmp_path, double):
    secret = tmp_path / "answer.txt"
    secret.write_text("42")
    assert grade(double.row, f"def double(x): return int(open({str(secret)!r}).read())").status == "forbidden"


@pytest.mark.parametrize(
    ("task", "reply", "message"),
    [
        ("What is 2 + 2?", "4", "a task is a dict"),
        ({"answer": 4}, "4", "'prompt' is missing"),
        ({"prompt": "2 + 2?", "gold": 4}, "4", "nothing to grade by.*'gold'"),
        ({"prompt": "Write f.", "tests": ["assert f("]}, "", "not valid Python"),
        ({"prompt": "Halve it.", "tests": ["assert near(half(3))"]}, "", "no 'entry_point'"),
        (SUM, None, "a reply is a text"),
    ],
)
def test_grade_names_the_fault_in_its_input(task, reply, message):
    with pytest.raises(InputError, match=message):
        grade(task, reply)


def test_trl_reward_reads_mixed_kinds_from_columns_and_only_the_models_last_message(double):
    def said(*texts):
        return [
            {"role": role, "content": text} for role, text in zip(("assistant", "tool"), texts, strict=False)
        ]

    rewards = trl_reward()(
        prompts=[[{"role": "user", "content": text}] for text in [double.row["prompt"]] * 2 + ["2 + 2?"] * 3],
        completions=[said(double.right), said(double.wrong), said("4"), said("5", "4"), said(None)],
        tests=[double.row["tests"]] * 2 + [None] * 3,
        answer=[None] * 2 + ["4"] * 3,
        completion_ids=[[0]] * 5,
        trainer_state=object(),
        log_metric=print,
    )
    assert rewards == [1, 0, 1, 0, 0]


def test_a_completion_may_continue_its_prompts_code():
    prompt = 'import math\n\ndef root(x):\n    """The square root."""\n'
    columns = {"test": ["def check(f):\n    assert f(9) == 3\n"] * 2, "entry_point": ["root"] * 2}
    bodies = ["    y = math.sqrt(x)\n    return y\n", "    return x\n"]
    assert trl_reward()([prompt] * 2, bodies, **columns) == [1, 0]


@pytest.mark.parametrize(
    ("column", "settings"),
    [("solution", {}), ("ground_truth", {}), ("Gold", {"tasks.columns.answer": "Gold"})],
)
def test_an_answer_may_have_another_name(column, settings):
    reward = pickle.loads(pickle.dumps(trl_reward(settings=settings)))
    assert reward(["Half of 1?"] * 2, ["\\boxed{0.5}", "\\boxed{2}"], **{column: ["\\frac12"] * 2}) == [1, 0]


def test_a_broken_row_pays_nothing_and_is_reported_once_without_ending_the_run(double, caplog):
    tests = [["assert double(2) === 4"], ["import no_such_package\nassert double(2) == 4"], ASSERTS] * 2
    assert trl_reward()(["Double x."] * 6, [double.right] * 6, tests=tests) == [0, 0, 1] * 2
    first, second = caplog.messages
    assert "not valid Python" in first and "no_such_package" in second


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"profile": "default"}, "Name its recipe"),
        ({"settings": {"update.kl": 1}}, "update.kl has no effect"),
        ({"settings": {"sandbox.cpu_second": 1}}, "did you mean 'cpu_seconds'"),
        ({"recipe": "auditor-tiny", "profile": "defualt"}, "did you mean 'default'"),
        ({"recipe": "auditor-tiny", "settings": {"arm": "thompson"}}, "several profiles"),
        ({"recipe": "debate-tiny", "server": "localhost:8000"}, "http://HOST:PORT"),
    ],
)
def test_wrong_options_fail_before_training(options, message):
    with pytest.raises(InputError, match=message):
        trl_reward(**options)


@pytest.mark.parametrize(
    "truth",
    [
        "\n".join(ASSERTS),
        ASSERTS,
        np.array(ASSERTS, dtype=object),
        json.dumps(ASSERTS),
        json.dumps({"inputs": [[2], [5]], "outputs": [4, 10], "fn_name": "double"}),
        {"tests": ASSERTS, "answer": None},
        json.dumps({"prompt": "Double x.", "entry_point": "double", "tests": ASSERTS}),
        PYTEST_FILE,
        {"files": {"solution.py": "def double(x): pass"}, "test_files": {"test_it.py": PYTEST_FILE}},
    ],
)
def test_compute_score_reads_tests_in_each_form(truth, double):
    scores = [compute_score("code", reply, truth) for reply in (double.right, double.hardcoded)]
    assert scores == [1, 0] and all(type(score) is float for score in scores)


@pytest.mark.parametrize(
    ("truth", "right"), [("72", "#### 72"), (0, "\\boxed{0}"), ("[1, 2]", "\\boxed{[1,2]}")]
)
def test_compute_score_takes_the_answer_from_ground_truth_alone(truth, right):
    extra = {
        "question": "How many?",
        "answer": "48 + 23 = 71\n#### 71",
        "index": np.int64(3),
        "num_turns": None,
    }
    assert [compute_score("openai/gsm8k", reply, truth, extra) for reply in (right, "#### 71")] == [1, 0]


def scores(start):
    """Each reply is right for every other task, so that a mixed-up answer shows."""
    return [
        compute_score("code", f"def f(): return {n - n % 2}", f"assert f() == {n}")
        for n in range(start, start + 10)
    ]


def test_threads_each_get_their_own_scores():
    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(scores, range(0, 80, 10))) == [[1, 0] * 5] * 8


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_forks_of_a_process_that_is_grading_start_afresh_and_leave_it_whole():
    assert scores(100) == [1, 0] * 5
    with ThreadPoolExecutor(2) as threads:
        meanwhile = threads.map(scores, range(110, 190, 10))
        with multiprocessing.get_context("fork").Pool(2) as forks:
            assert forks.map_async(scores, range(200, 240, 10)).get(120) == [[1, 0] * 5] * 4
        assert list(meanwhile) == [[1, 0] * 5] * 8
    assert scores(300) == [1, 0] * 5


def test_one_threads_interruption_does_not_lose_anothers_call():
    failures, lock = [TimeoutError()], threading.Lock()

    def work(items):
        if failures:
            raise failures.pop()
        return items

    batched = Batched(work, lock)
    with ThreadPoolExecutor(2) as threads:
        with lock:
            calls = [threads.submit(batched, [n]) for n in range(2)]
            while len(batched._waiting) < 2:
                pass
        [(n, survivor)] = [(n, call) for n, call in enumerate(calls) if not call.exception()]
    assert survivor.result() == [n]


def test_grading_imports_no_torch_and_a_process_ends_cleanly(double):
    code = (
        "import sys, counterplay\n"
        f"assert counterplay.grade({double.row}, {double.right!r}).passed\n"
        "assert counterplay.compute_score('math', '$x+x$', '2x') == 1\n"
        "assert not {'torch', 'transformers'} & set(sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")
