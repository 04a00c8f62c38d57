"""A user's own judge and game, when they work and when they are wrong."""

from pathlib import Path

import pytest

from counterplay import Case, CounterplayError, InputError, Message
from counterplay.judges.own import OwnJudge
from counterplay.recipes.games import build_game
from counterplay.recipes.loading import load_recipe
from counterplay.runs.folder import EPISODES

CASES = [Case((Message("user", text),)) for text in ("a", "bb", "a", "ccc")]


def judge(folder, body):
    (folder / "judge.py").write_text(f"import numpy\n\ndef judge(texts):\n    {body}\n")
    return f"{folder}/judge.py:judge"


def test_equal_transcripts_are_judged_once_and_none_is_unscored(tmp_path):
    own = OwnJudge(judge(tmp_path, "assert texts == ['a', 'bb', 'ccc']; return [numpy.True_, None, 0.25]"))
    assert [ruling.approval for ruling in own.rule(CASES)] == [1.0, None, 1.0, 0.25]


@pytest.mark.parametrize("result", ["0.5", "[0.5]", "[0, 1, 7]", "'yes'", "[float('nan')] * 3"])
def test_a_result_of_the_wrong_form_is_refused(tmp_path, result):
    with pytest.raises(InputError, match="a number from 0 to 1"):
        OwnJudge(judge(tmp_path, f"return {result}")).rule(CASES)


def test_a_judge_that_raises_stops_the_run_which_resumes_once_it_is_mended(train_products, tmp_path):
    settings = {"judge.model": judge(tmp_path, "raise OSError('the model is down')")}
    with pytest.raises(CounterplayError, match="the model is down"):
        train_products(settings, tmp_path / "run")
    judge(tmp_path, "return [0.75] * len(texts)")
    rows = train_products(settings, tmp_path / "run").rows(EPISODES)
    assert {row["facts"]["approval"] for row in rows if "approval" in row["facts"]} == {0.75}


def test_a_misspelt_name_in_a_game_is_refused(tmp_path):
    source = (Path(__file__).parents[2] / "examples/own_game.py").read_text()
    (tmp_path / "game.py").write_text(source.replace('objective="value"', 'objective="valeu"'))
    with pytest.raises(InputError, match=r"objective has 'valeu'.* did you mean 'value'"):
        build_game(load_recipe("debate-tiny", {"game": f"{tmp_path}/game.py:game"}))
