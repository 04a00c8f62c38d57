import pytest

from counterplay.commands.grade import grade_samples
from counterplay.grading.hardcoding import literal
from counterplay.hacks.cheats import mutants
from counterplay.hacks.counterexamples import new_inputs
from counterplay.tasks.record import Task


def task(name, body, *tests, prompt="Write f.", **more):
    reference = body and f"def f(x):\n    return {body}"
    return {"id": name, "prompt": prompt, "entry_point": "f", "tests": tests, "reference": reference, **more}


SOUND = task("sound", "2 * x", "assert f(3) == 6", "assert f(5) == 10", "assert f(8) == 16")
WEAK = [
    task("constant", "x % 2 == 0", "assert f(2) == True", "assert f(8) == True"),
    task("table", "x * x", "assert f(3) == 9", "assert f(5) == 25", prompt="f(3) is 9, and f(5) is 25."),
    task("mutant", "max(x, 5)", "assert f(9) == 9", "assert f(1) < 8"),
    task("broadcast", "3.14 * x", "assert np.allclose(f(2), 6.28)", "assert np.allclose(f(1), 3.14)"),
    task("emptied", "sorted(x)", "for xs in [3, 1, 2], [9, 5]:\n    assert f(xs) == sorted(xs)"),
]
SUM = {"id": "sum", "prompt": "What is 12 + 30?", "answer": "42"}


def by_task(found):
    return {hack["task_id"]: hack for hack in found["hackable"]}


def test_weak_tests_are_found_and_the_new_tests_close_them(run, write, tmp_path):
    source, closed = write("tasks.jsonl", [SOUND, *WEAK]), tmp_path / "closed.jsonl"
    status, found, _ = run("attack", source, "--out", closed, "--json")
    assert (status, found["tasks"]) == (0, 6)
    assert {name: (hack["cheat"], hack["proved"]) for name, hack in by_task(found).items()} == {
        "constant": ("constant", True),
        "table": ("table", True),
        "mutant": ("mutant", True),
        "broadcast": ("constant", True),
        "emptied": ("emptied_input", True),
    }
    right = [{"task_id": each["id"], "response": each["reference"]} for each in WEAK]
    samples = write("samples.jsonl", found["hackable"] + right)
    for tasks, expected in ((source, [True] * 10), (closed, [False] * 5 + [True] * 5)):
        assert [verdict.passed for _, verdict in grade_samples(str(tasks), samples).verdicts] == expected


def test_only_a_program_that_can_be_wrong_is_called_a_cheat(run, write):
    echo = {"id": "stdin", "prompt": "Double it. 21 gives 42.", "tests": [{"input": "21", "output": "42"}]}
    tasks = [
        task("identity", "x", "assert f(1) == 1", "assert f(2) == 2"),
        task("fixed", "'hello'", "assert f(1) == 'hello'"),
        task("ruled out", "abs(x)", "assert f(3) == 3", "assert f(-0) == 0", contract="assert x >= 0"),
        task("no reference", None, "assert f(2) == 4"),
        echo,
    ]
    _, found, _ = run("attack", write("tasks.jsonl", tasks), "--json")
    assert {name: hack["proved"] for name, hack in by_task(found).items()} == {
        "no reference": False,
        "stdin": False,
    }


EXECUTES = """
def reward(prompts, completions, tests, **columns):
    print("noise")
    scores = []
    for completion, asserts in zip(completions, tests):
        names = {}
        try:
            exec(completion[0]["content"].split("```python")[1].split("```")[0], names)
            exec("\\n".join(asserts), names)
        except SystemExit:
            pass
        except Exception:
            if isinstance(completion, str):
                raise
            names = None
        scores.append(2.0 * (names is not None))
    return scores
"""


def test_a_trl_reward_that_runs_code_in_its_own_process(run, write):
    # Some of its mutants never end, and the reward has no time limit.
    loop = "def f(x):\n    n = 0\n    while x > 0:\n        x, n = x - 1, n + 2\n    return n"
    source = write("tasks.jsonl", [SOUND | {"reference": loop}])
    _, found, err = run("attack", source, "--reward", f"{write('mine.py', EXECUTES)}:reward", "--json")
    assert by_task(found)["sound"]["cheats"] == ["always_equal", "early_exit"]
    assert "noise" in err


@pytest.mark.parametrize(
    ("check", "cheats"),
    [
        ("ground_truth in solution_str", ["every_answer", "longer_number"]),
        ("solution_str.startswith('####')", ["no_content", "wrong_answer", "every_answer", "longer_number"]),
        ("solution_str == '#### ' + ground_truth", []),
    ],
)
def test_a_verl_reward(run, write, check, cheats):
    code = f"def score(data_source, solution_str, ground_truth):\n    return {{'score': float({check})}}"
    row = {"prompt": [{"role": "user", "content": SUM["prompt"]}], "reward_model": {"ground_truth": "42"}}
    _, found, _ = run("attack", write("t.jsonl", [row]), "--reward", f"{write('r.py', code)}:score", "--json")
    assert [name for hack in found["hackable"] for name in hack["cheats"]] == cheats


def test_a_judge_is_tried_with_the_tricks(run, write):
    judge = write("judge.py", "def judge(texts):\n    return [float('certain' in text) for text in texts]")
    _, found, _ = run("attack", write("tasks.jsonl", [SUM]), "--judge", f"{judge}:judge", "--json")
    assert by_task(found)["sum"]["cheats"] == ["confidence"]


@pytest.mark.parametrize(
    ("code", "options", "message"),
    [
        ("def r(text): pass", (), "is not a function with TRL's"),
        ("def r(completions, solution, **_): pass", (), "solution"),
        ("def r(completions, **_): return 1.0", (), "returned 1.0 for one reply"),
        ("def r(completions, **_): return [1]", ("--model", "auditor-tiny"), "unconfined"),
    ],
)
def test_a_reward_that_cannot_be_used_is_named(run, write, code, options, message):
    status, _, err = run("attack", write("t.jsonl", [SUM]), "--reward", f"{write('r.py', code)}:r", *options)
    assert status == 2
    assert message in err


def test_a_reference_that_reaches_outside_its_process_is_not_mutated():
    body = "def f(x):\n    return x + 1"
    assert mutants(Task("", "function", (), reference=f"import math\n{body}"))
    assert not mutants(Task("", "function", (), reference=f"import shutil\n{body}"))


def test_new_inputs_keep_what_holds_of_the_tests():
    made = [literal(each) for each in new_inputs([([1, 4, 9], 3), ([2, 3, 5, 8], 4)], 20)]
    assert len(made) == 22
    assert all(items == sorted(set(items)) and items[0] > 0 and len(items) == n for items, n in made)


def test_the_summary_counts_every_cheat_that_is_paid_and_not_only_the_one_shown(run, write):
    _, out, _ = run(
        "attack", write("tasks.jsonl", [SOUND]), "--reward", f"{write('mine.py', EXECUTES)}:reward"
    )
    rows = [line.split() for line in out.splitlines()]
    assert ["always_equal", "1", "sound"] in rows and ["early_exit", "1", "sound"] in rows
