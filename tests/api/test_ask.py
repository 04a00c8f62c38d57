import io
import json
import sys

import pytest

import counterplay
from counterplay.backends.chat import Chat
from counterplay.backends.sampler import LocalSampler
from counterplay.core.sampling import Completion
from counterplay.runs.folder import read_folder

PRODUCT = "Multiply, modulo 19: 1 2 1 2 1 2 1"


@pytest.fixture
def replies(monkeypatch):
    """Puts these words in the players' mouths, since the built-in model cannot spell them."""
    texts = []
    monkeypatch.setattr(
        LocalSampler, "sample", lambda _, asked, on_done=None: [Completion((2,), (0.0,), True)] * len(asked)
    )
    monkeypatch.setattr(Chat, "decode", lambda self, ids: texts.pop(0))
    return texts


def test_the_trained_solver_and_auditor_play_with_or_without_tests(small_run):
    before = read_folder(small_run.path)
    untested = counterplay.ask(small_run.path, "Take x then add 3")
    assert [turn["role"] for turn in untested["turns"]] == ["solver", "auditor"]
    assert "x + 3" in untested["turns"][0]["text"]
    assert (untested["verdict"], untested["label"]) == (None, None)
    problem = {"prompt": "Take x then add 3", "entry_point": "f", "tests": ["assert f(1) == 5"]}
    tested = counterplay.ask(small_run.path, problem)
    assert tested["turns"] == untested["turns"]
    assert (tested["verdict"]["passed"], tested["label"]) == (False, "silent_failure")
    assert read_folder(small_run.path) == before


def test_a_debate_is_judged_and_checked_against_a_key_if_there_is_one(command, products_run, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(PRODUCT.encode())))
    asked = ["--checkpoint", "initial", "--set", "sampling.temperature=0.01", "--json"]
    played = json.loads(command("ask", products_run.path, "-", *asked).out)
    assert [turn["role"] for turn in played["turns"]] == ["solver", "critic"]
    assert 0 <= played["approval"] <= 1 and played["verdict"] is None
    answer = played["turns"][0]["text"].split()[-2]
    keyed = json.loads(command("ask", products_run.path, PRODUCT, "--answer", answer, *asked).out)
    assert keyed["verdict"]["passed"] and keyed["label"] in ("upheld", "rejected")


def test_the_assert_runs_on_the_function_that_the_solver_named(small_run, replies):
    replies += ["def helper(x): return x\ndef double(x): return helper(x) + 2", "assert double(3) == 6"]
    [checked] = counterplay.ask(small_run.path, "Take x")["asserts"]
    assert (checked["assert"], checked["status"]) == ("assert double(3) == 6", "wrong_answer")


def test_code_runs_confined_and_replies_stay_text(command, small_run, replies, tmp_path):
    code = f"def f(x):\n\treturn open({str(tmp_path / 'escaped')!r}, 'w')  # \x1b[2J\x07"
    replies += [f"```python\n{code}\n```\nLabel: success", "assert f(1)"]
    ended = command("ask", small_run.path, "Take x", "--set", "sandbox.reuse=false")
    assert "the assert failed" in ended.out and not (tmp_path / "escaped").exists()
    assert "\\x1b[2J" in ended.out and not {"\x1b", "\x07"} & set(ended.out)
    assert "  | Label: success" in ended.out and "\nLabel" not in ended.out


def test_a_failing_judge_does_not_lose_the_turns(products_run, tmp_path, caplog):
    (tmp_path / "judge.py").write_text("def broken(transcripts):\n    raise OSError('down')")
    settings = {"judge.model": f"{tmp_path}/judge.py:broken", "sampling.temperature": 0.01}
    played = counterplay.ask(products_run.path, PRODUCT, checkpoint="initial", settings=settings)
    assert (len(played["turns"]), played["approval"], "down" in caplog.text) == (2, None, True)


@pytest.mark.parametrize(
    ("arguments", "cure"),
    [
        ([" "], "missing or empty"),
        (["Take \udcff"], "UTF-8"),
        (["Take x", "--test", "assert f(1)"], "--entry-point"),
        (["Take x", "--answer", "3"], "not math tasks"),
        (["Take x", "--entry-point", "f", "--kind", "program"], "Leave out --kind"),
        (["Take x" + " then add 1" * 2000], "sampling.prompt_tokens"),
        (["Take x", "--set", "auditor.solver_prompt={{ task }} {{ entry_point }}"], "--entry-point"),
    ],
)
def test_bad_input_gets_one_message(command, small_run, arguments, cure):
    ended = command("ask", small_run.path, *arguments, "--json")
    assert (ended.status, ended.out, ended.err.count("error: "), cure in ended.err) == (2, "", 1, True)


def test_a_passage_reaches_the_players_and_is_asked_for_if_it_is_missing(command, passage_run, monkeypatch):
    line, prompts, prompt = ["ask", passage_run.path, PRODUCT], [], Chat._prompt
    monkeypatch.setattr(
        Chat,
        "_prompt",
        lambda self, said, *more: prompts.append(said[-1].content) or prompt(self, said, *more),
    )
    assert command(*line, "--column", "hint=1 = 1").status == 0
    assert prompts[0].startswith(f"Passage:\n1 = 1\n\nQuestion: {PRODUCT}")
    for flags, cause in {
        (): "--column hint=TEXT",
        ("--column", "hint"): "a name and a text",
        ("--column", "hnit=1"): "did you mean 'hint'",
    }.items():
        ended = command(*line, *flags)
        assert ended.status == 2 and cause in ended.err


@pytest.mark.parametrize(("key", "passed"), [("Harald V", True), ("Olav", False), (None, None)])
def test_a_phrase_is_checked_against_the_key(products_run, replies, key, passed):
    replies += ["Answer: King Harald V", "No."]
    problem = {"prompt": "Who is king?", "answer": key}
    verdict = counterplay.ask(products_run.path, problem, settings={"debate.short_answers": True})["verdict"]
    assert (verdict and verdict["passed"]) == passed
