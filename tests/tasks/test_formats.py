import base64
import json
import pickle
import zlib
from pathlib import Path

import pytest

from counterplay.errors import InputError
from counterplay.tasks import limits
from counterplay.tasks.formats.own import without_naming
from counterplay.tasks.record import Message
from counterplay.tasks.sources import read_source
from counterplay.tasks.suites import JsonCalls, Script, Stdio

FUNCTION = {"prompt": "Write f.", "entry_point": "f", "tests": ["assert f(1) == 2"]}
CONTEST = {"question_id": "a", "question_content": "Echo.", "public_test_cases": "[]", "metadata": "{}"}
QUIZ = {"question": "Which is a prime?", "choices": ["4", "6", "7", "9"]}
CASES = [{"input": "3\n", "output": "6\n"}, {"input": "5\n", "output": "10\n"}]
PARALLEL = {"input": ["3\n", "5\n"], "output": ["6\n", "10\n"]}


@pytest.fixture
def read(tmp_path):
    """The task of one row, or why it was left out."""

    def read(row):
        (tmp_path / "rows.jsonl").write_text(row if isinstance(row, str) else json.dumps(row))
        reading = read_source(str(tmp_path / "rows.jsonl"))
        return reading.tasks[0] if reading.tasks else reading.skipped[0].reason

    return read


def apps(inputs, outputs, starter="", **more):
    tests = json.dumps({"inputs": inputs, "outputs": outputs, **more})
    return {"question": "Solve.", "input_output": tests, "solutions": "", "starter_code": starter}


def verl(truth, ability="math"):
    prompt = [{"role": "user", "content": "Double it."}]
    return {"prompt": prompt, "ability": ability, "reward_model": {"style": "rule", "ground_truth": truth}}


def packed(value, protocol=4):
    return base64.b64encode(zlib.compress(pickle.dumps(value, protocol))).decode()


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        ({"prompt": " "}, "'prompt' is missing or empty"),
        ({"prompt": "x" * 1_000_001}, "longer than 1,000,000"),
        ({"prompt": [{"role": "system", "content": "Hi"}]}, "must be the user's"),
        ({"prompt": "cut \ud83d"}, "half of a Unicode character"),
        ({"prompt": ["Hi"]}, "needs a 'content', and a 'role'"),
        ({"prompt": "Sum?", "answer": ""}, "its answer is empty"),
        ({"prompt": "Sum?", "answer": None}, "its answer is empty"),
        ({"prompt": "Sum?", "answer": float("nan")}, "its answer is empty"),
        ({"question": "Sum?", "answer": "Add them.\n#### "}, "its answer is empty"),
        *(
            ({"prompt": "Sum?", "answer": a}, "unreadable")
            for a in (r"\frac{1}{", r"\frac{}{}", "?", "#REF!", "3-")
        ),
        ({"prompt": "Sum?", "answer": {"value": 1}}, "must be text or a number"),
        ({"prompt": "Sum?", "answer": "(3)"}, "a spreadsheet's negative"),
        *(
            ({"prompt": "Sum?", "answer": a}, "a spreadsheet's rewriting")
            for a in ("2-Jan", "Mar-04", "02. Jan", "04/03/2026", "4.3.2026", "1.23457E+14", "3:04:00 AM")
        ),
        *(
            ({"prompt": "Sum?", "answer": written}, f"its \\{command} as a control character")
            for written, command in [
                ("\frac{1}{2}", "frac"),
                ("\boxed{2.5}", "boxed"),
                ("2\times 3", "times"),
                ("\text{yes}", "text"),
            ]
        ),
        ({"prompt": "Solve $x \neq y$.", "answer": 1}, r"its \neq as"),
        ({**QUIZ, "choices": ["\frac12", "1"], "answer": 0}, r"its \frac as"),
        ({**QUIZ, "answer": "E"}, "no option's letter, text, or index from 0"),
        ({"question": "?", "A": 1, "B": None, "C": 3, "answer": "C"}, "one of its options is empty"),
        ({"question": "?", "options": "a) 1, b) 2", "answer": "b"}, "'options' is not valid JSON"),
        ({**QUIZ, "answer": None}, "its answer is empty"),
        ({**QUIZ, "choices": ["O", "A", "B"], "answer": "A"}, "the text of another"),
        ({**QUIZ, "choices": '["1", "2", "3"]', "answer": "2"}, "the text of another"),
        ({**QUIZ, "choices": "['4' '6' '7']", "answer": 0}, "2 to 26 options"),
        ({**QUIZ, "choices": ["7", "7", "9"], "answer": 0}, "given twice"),
        ({"prompt": "Write f.", "unit_tests": "assert f()"}, "'unit_tests' was not understood"),
        (verl({"target": 24, "numbers": [4, 6]}), "'reward_model.ground_truth' was not understood"),
        (verl("eJxrYJ", ability="code"), "'reward_model.ground_truth' was not understood"),
        ({"prompt": "Echo.", "tests": {"input": ["1", "2"], "output": ["1"]}}, "unequal numbers"),
        ({"description": "Echo.", "public_tests": PARALLEL, "input_file": "in.txt"}, "read or write a file"),
        ({"description": "Echo.", "official_tests": CASES, "generated_checker": "..."}, "several outputs"),
        ({"problem": "Echo.", "verification_info": {"language": "cpp", "test_cases": CASES}}, "asks for cpp"),
        ({"prompt": "Echo.", "tests": []}, "it has no tests"),
        ({"prompt": "Echo.", "tests": [{"input": "1"}]}, "needs an 'input' and an 'output'"),
        ({**FUNCTION, "tests": []}, "it has no tests"),
        ({**FUNCTION, "tests": ["assert f(1 == 2"]}, "not valid Python"),
        ({**FUNCTION, "tests": ["f(1) == 2"]}, "hold no assert"),
        ({**FUNCTION, "tests": ["assert g(1) == 2"]}, "never use 'f'"),
        ({**FUNCTION, "tests": "[assert f(1)]"}, "not valid JSON"),
        ({**FUNCTION, "entry_point": None}, "no 'entry_point'"),
        ({**FUNCTION, "entry_point": "f()"}, "must be a Python name"),
        ({**apps([], []), "input_output": ""}, "it has no tests"),
        (apps([], []), "it has no tests"),
        (apps(["1", "2"], ["1"]), "unequal numbers"),
        ({**CONTEST, "private_test_cases": "not base64"}, "damaged"),
    ],
)
def test_a_row_that_makes_no_task_is_left_out_with_the_reason(read, row, reason):
    assert reason in read(row)


@pytest.mark.parametrize(
    ("written", "key"),
    [
        (0, "0"),
        (18.0, "18"),
        ("1\xa0234.5", "1234.5"),
        (1e-7, "0.0000001"),
        ("So 2+2.\n#### 1,000", "1,000"),
        (r"So $\boxed{x}$.", "x"),
    ],
)
def test_answer_keys(read, written, key):
    assert read({"prompt": "Sum?", "answer": written}).answer == key


@pytest.mark.parametrize("key", ["1/2", "2:15", "May", "1e14", "1.5E+3", "3-4", "\\frac{1}{2}"])
def test_a_key_as_people_write_it_is_kept(read, key):
    assert read({"prompt": "a) $5\ne) $6\n\ttheta = 1\fPage 2", "answer": key}).answer == key


@pytest.mark.parametrize(
    "row",
    [
        *({**QUIZ, "answer": key} for key in (2, 2.0, "2", "C", "(c)", "7", 7, "C. 7")),
        {**QUIZ, "choices": json.dumps(QUIZ["choices"]), "answer": "2"},
        {**QUIZ, "choices": {"text": QUIZ["choices"], "label": ["1", "2", "3", "4"]}, "answerKey": "3"},
        {**QUIZ, "choices": dict(zip("ABCD", QUIZ["choices"], strict=True)), "answer": "C"},
        {"question": QUIZ["question"], "options": ["A)4", "B)6", "C)7", "D)9"], "correct": "C"},
        {"question": QUIZ["question"], "A": 4, "B": 6, "C": 7, "D": 9, "E": None, "answer": "C"},
        {
            "question": QUIZ["question"],
            **{f"Option {n + 1}": QUIZ["choices"][n] for n in range(4)},
            "answer": 3,
        },
        {**QUIZ, "question": "Which is a prime?\n\nA. 4\nB. 6\nC. 7\nD. 9", "answer": "C"},
    ],
)
def test_a_choice_task_shows_its_options_once_and_its_key_is_a_letter(read, row):
    task = read(row)
    assert (task.kind, task.choices, task.answer, task.fields) == ("choice", ("4", "6", "7", "9"), "C", {})
    assert task.text == "Which is a prime?\n\nA. 4\nB. 6\nC. 7\nD. 9"


def test_among_options_that_are_numbers_a_number_is_an_index_and_a_text_is_a_text(read):
    assert [read({**QUIZ, "choices": ["1", "2", "3"], "answer": key}).answer for key in (2, "2")] == [
        "C",
        "B",
    ]


@pytest.mark.parametrize("truth", ["5", 5, ["5"], '["5"]'])
def test_verls_answer(read, truth):
    task = read(verl(truth))
    assert (task.kind, task.answer, task.fields) == ("math", "5", {"ability": "math"})


@pytest.mark.parametrize(
    "row",
    [
        {"prompt": "Double it.", "tests": PARALLEL},
        verl(json.dumps({"inputs": PARALLEL["input"], "outputs": PARALLEL["output"]}), ability="code"),
        {
            "description": "Double it.",
            "public_tests": {"input": ["3\n"], "output": ["6\n"]},
            "private_tests": {"input": [], "output": []},
            "generated_tests": {"input": ["5\n"], "output": ["10\n"]},
        },
        {"description": "Double it.", "official_tests": CASES, "input_mode": "stdio"},
        {"problem_statement": "Double it.", "verification_info": {"language": "python", "test_cases": CASES}},
        {
            "prompt": "Double it.",
            "verification_info": str({"test_cases": [{**c, "fn_name": None} for c in CASES]}),
        },
        {
            "question": "Double it.",
            "test": str({"stdin": PARALLEL["input"], "stdout": PARALLEL["output"]}),
            "test_info": [],
        },
    ],
    ids=["own", "verl", "CodeContests", "Codeforces", "open-r1", "as text", "KodCode"],
)
def test_a_data_sets_runs_are_a_test_each(read, row):
    task = read(row)
    assert (task.kind, task.text) == ("program", "Double it.")
    assert task.tests == Stdio((("3\n", "6\n"), ("5\n", "10\n")))


def test_parallel_lists_of_calls_are_a_test_each(read):
    task = read({**FUNCTION, "tests": {"input": [[1], [2]], "output": [2, 3]}})
    assert task.tests == JsonCalls((("[1]", "2"), ("[2]", "3")))


def test_the_reference_of_a_contest_problem_is_bare_python_3(read):
    solutions = {"language": [2, 1, 3], "solution": ["int main", "print 6", "print(6)\n"]}
    assert (
        read({"description": "?", "public_tests": PARALLEL, "solutions": solutions}).reference == "print(6)\n"
    )
    row = {"problem": "?", "verification_info": {"test_cases": CASES}}
    assert read({**row, "gold_standard_solution": "```python\nprint(6)\n```"}).reference == "print(6)\n"


def test_a_codeforces_prompt_has_every_section(read):
    row = {"description": "Double.", "input_format": "n", "examples": CASES[:1], "official_tests": CASES}
    assert read(row).text == "Double.\n\nInput:\nn\n\nExample input:\n3\n\nExample output:\n6\n"


@pytest.mark.parametrize("imports", ["from solution import mean, total\n", ""])
def test_kodcodes_prompt_shows_each_name_that_its_tests_call(read, imports):
    task = read(
        {
            "question": "Write total(xs), and find the mean.",
            "solution": "def mean(xs): return 1\ndef total(xs): return 1\ndef helper(): pass",
            "test": imports + "def test_both():\n    assert mean([1]) == total([1])\n",
            "test_info": [{"function_name": "mean", "function_declaration": "def mean(xs):"}],
        }
    )
    assert (task.entry_point, task.reference[:8]) == ("mean", "def mean")
    assert task.text == "Write total(xs), and find the mean.\nDefine `def mean(xs):`."


def test_a_task_keeps_its_other_columns_and_can_be_hashed_and_pickled(read):
    task = read({**FUNCTION, "id": "a", "Passage": "Once.", "meta": {"tags": ["x"]}, "empty": None})
    assert task.fields == {"passage": "Once.", "meta": {"tags": ["x"]}}
    assert pickle.loads(pickle.dumps(task)) in {task}


def test_a_developer_message_is_a_system_message(read):
    turns = [{"role": "developer", "content": "Be brief."}, {"role": "user", "content": "Sum?"}]
    assert read({"prompt": turns}).prompt[0] == Message("system", "Be brief.")


def test_chat_messages_are_kept_but_a_closing_reply_is_not(read):
    turns = [("system", "Be brief."), ("user", [{"type": "text", "text": "Sum?"}]), ("assistant", "2")]
    task = read({"messages": [{"role": role, "content": content} for role, content in turns]})
    assert task.prompt == (Message("system", "Be brief."), Message("user", "Sum?"))


def test_a_prompt_shows_the_name_that_the_tests_call(read):
    assert read(FUNCTION).text == "Write f."
    assert read({**FUNCTION, "prompt": "Add one."}).text == "Add one.\nName the function `f`."
    assert without_naming(read({**FUNCTION, "prompt": "Add one."})).text == "Add one."


def test_a_prompt_that_is_code_is_what_a_completion_continues(read):
    assert read({**FUNCTION, "prompt": "def f(x):\n"}).stub == "def f(x):\n"
    assert read({**FUNCTION, "prompt": "Complete this:\ndef f(x):\n"}).stub == ""


@pytest.mark.parametrize(
    "tests", ["def check(g):\n    assert g(1) == 2", "def test_it():\n    assert f(1) == 2"]
)
def test_tests_that_are_only_defined_get_called(read, tests):
    script = read({**FUNCTION, "tests": tests}).tests.source
    exec(script, {"f": lambda x: 2})
    with pytest.raises(AssertionError):
        exec(script, {"f": lambda x: None})


def test_an_integer_of_5000_digits(read):
    huge = "1" + "0" * 5000
    assert read(f'{{"prompt": "Print.", "tests": [{{"input": "", "output": {huge}}}]}}').tests == Stdio(
        (("", huge),)
    )
    assert read(f'{{"prompt": "Power?", "answer": {huge}}}').answer == huge


def test_humaneval_calls_check(read):
    row = {
        "prompt": "def f():\n",
        "entry_point": "f",
        "test": "def check(candidate):\n    assert candidate()",
    }
    with pytest.raises(AssertionError):
        exec(read(row).tests.source, {"f": lambda: None})


def test_a_prompt_in_prose_is_not_taken_for_humanevals_code(read):
    task = read({"prompt": "Write f.", "entry_point": "f", "test": "assert f()", "reference": "f = list"})
    assert (task.stub, task.reference) == ("", "f = list")


def test_mbpp(read):
    row = {"task_id": 511, "text": "Sort it.", "code": "def helper(): pass\r\ndef check(x):\r\n  return x"}
    tests = ["assert set(check(root)) == {1}", "assert check([]) == []"]
    task = read({**row, "test_list": tests, "test_setup_code": "root = [1]\r\n"})
    assert (task.id, task.entry_point, task.split, task.origin) == ("511", "check", "loop", "Mbpp/511")
    assert task.text == f"Sort it.\nroot = [1]\n{tests[0]}"
    assert task.tests == Script("\n".join(tests) + "\n", setup="root = [1]\n")
    assert "\r" not in task.reference


def test_mbpp_plus_uses_the_full_suite(read):
    row = {
        "task_id": 2,
        "prompt": "Add one.",
        "code": "def f(x): return x + 1",
        "test_list": ["assert f(1) == 2"],
    }
    task = read({**row, "test": "assert f(1) == 2\nassert f(-9) == -8"})
    assert ("f(-9)" in task.tests.source, "f(-9)" in task.text, task.origin) == (True, False, "Mbpp/2")


def test_apps_joins_lines_of_input(read):
    assert read(apps([["1 2", "3"]], [["6"]])).tests == Stdio((("1 2\n3\n", "6\n"),))


@pytest.mark.parametrize(
    ("outputs", "starter", "expected"),
    [
        ([[1], [[2]]], "def f(x):", ["1", "[2]"]),
        ([[1], [2, 3]], "def f(x):", ["[1]", "[2, 3]"]),
        ([[1], [2]], "class Solution:\n    def f(self, x) -> List[int]:", ["[1]", "[2]"]),
        ([[1], [2]], "class Solution:\n    def f(self, x) -> int:", ["1", "2"]),
    ],
)
def test_apps_unwraps_expected_values_only_where_they_are_wrapped(read, outputs, starter, expected):
    task = read(apps([[0], [1]], outputs, starter, fn_name="f"))
    assert task.tests == JsonCalls(tuple(zip(["[0]", "[1]"], expected, strict=True)))


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_livecodebench_private_tests(read, protocol):
    private = packed(json.dumps([{"input": '[1, 2]\n"a"', "output": "3"}]), protocol)
    task = read({**CONTEST, "private_test_cases": private, "metadata": '{"func_name": "f"}'})
    assert (task.entry_point, task.tests) == ("f", JsonCalls((('[[1, 2], "a"]', "3"),)))


def test_a_pickle_is_never_run(read, tmp_path):
    class Trap:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    assert "never run" in read({**CONTEST, "private_test_cases": packed(Trap())})
    assert not (tmp_path / "ran").exists()


def test_private_tests_cannot_unpack_without_bound(read, monkeypatch):
    monkeypatch.setattr(limits, "MAX_ROW_CHARS", 10_000)
    assert "more than 10,000" in read({**CONTEST, "private_test_cases": packed(" " * 100_000)})


def test_a_source_is_named_alike_however_its_path_is_spelt(tmp_path, monkeypatch):
    (tmp_path / "sums.v2.jsonl").write_text('{"prompt": "Sum?"}')
    monkeypatch.chdir(tmp_path)
    for path in ("sums.v2.jsonl", f"../{tmp_path.name}/sums.v2.jsonl", str(tmp_path / "sums.v2.jsonl")):
        assert read_source(path).tasks[0].source == "sums.v2"
    with pytest.raises(InputError, match=r"no such file.*Did you mean 'sums\.v2\.jsonl'"):
        read_source("sums.v3.jsonl")


def test_a_folder_takes_its_splits_from_the_names_of_its_files(tmp_path):
    for name in ("train-0.jsonl", "train-1.jsonl", "test.jsonl", "validation.jsonl", "dataset_info.json"):
        (tmp_path / name).write_text(json.dumps({"prompt": name}))
    found = {task.id: task.split for task in read_source(str(tmp_path)).tasks}
    assert found == {"0": "validation", "train/0": "train", "train/1": "train", "validation/0": "loop"}


@pytest.mark.parametrize(
    ("source", "count", "first_id", "kinds"),
    [
        ("humaneval/HumanEval.jsonl.gz", 164, "HumanEval/0", {"function"}),
        ("humanevalplus/HumanEvalPlus-Mini.jsonl.gz", 164, "HumanEval/0", {"function"}),
        ("mbpp/mbpp.jsonl", 974, "1", {"function"}),
        ("mbpp/sanitized-mbpp.json", 427, "2", {"function"}),
        ("mbppplus/MbppPlus.jsonl.gz", 378, "Mbpp/2", {"function"}),
        ("mbppplus/MbppPlus-OriginFmt.jsonl.gz", 378, "2", {"function"}),
        ("apps/train_150.jsonl.gz", 150, "2361", {"function", "program"}),
        ("apps/introductory.arrow", 50, "2361", {"function", "program"}),
        ("apps/folders", 5, "0001", {"function", "program"}),
        ("livecodebench/v1_public_tests.jsonl", 400, "1873_A", {"function", "program"}),
        ("livecodebench/one_row_with_private_tests.jsonl", 1, "1873_A", {"program"}),
        ("gsm8k/test.jsonl", 1319, "0", {"math"}),
        ("math500/test.jsonl", 500, "test/precalculus/807.json", {"math"}),
    ],
)
def test_benchmark_files(benchmark_data, source, count, first_id, kinds):
    reading = read_source(str(benchmark_data / source))
    assert (len(reading.tasks), reading.skipped, reading.tasks[0].id) == (count, [], first_id)
    assert {task.kind for task in reading.tasks} == kinds
    assert all(task.entry_point in task.text for task in reading.tasks if task.entry_point)
