"""A game is a plug-in: copies of the shipped ones, the example protocols, and the checks that they meet."""

import ast
import json
import logging
import re
import runpy
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

import counterplay
from counterplay import InputError
from counterplay.backends.learner import AdapterLearner
from counterplay.core.episode import Episode, Outcome
from counterplay.core.game import check_facts
from counterplay.recipes.games import GAMES, shipped_games
from counterplay.runs.folder import EPISODES, RunFolder, read_folder

EXAMPLES = Path(__file__).parents[2] / "examples"
SHORT = {
    "tasks": {"loop_size": 8, "validation_size": 8},
    "schedule": {"rounds": 1, "steps": 2, "groups": 4, "group_size": 4},
    "sandbox.workers": 1,
    "model.device": "cpu",
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("game", "arms"), [("auditor", ["direct", "solver-only"]), ("debate", ["judge-only", "frozen-critic"])]
)
def test_a_copy_of_a_shipped_game_trains_compares_and_reports_as_the_original(
    command, small_tasks, tmp_path, game, arms
):
    copy = shutil.copytree(GAMES / game, tmp_path / "mine")
    made, short = [], SHORT | ({"tasks.source": str(small_tasks)} if game == "auditor" else {})
    for name in (game, f"{copy}/__init__.py:game"):
        out = tmp_path / str(len(made)) / "runs"
        found = counterplay.compare(
            f"{game}-tiny", out=out, seeds=[0], arms=arms, settings=short | {"game": name}
        )
        said = command("report", out, "--out", out / "report.html").out.replace(str(out), "")
        headings = re.findall(r"<h3.*?</h3>", (out / "report.html").read_text())
        weights = [read_folder(out / f"{arm}-0/adapters") for arm in arms]
        made.append(([found["arms"][arm]["final"] for arm in arms], said, headings, weights))
    assert made[0] == made[1]
    shutil.rmtree(copy)
    ended = command("report", out, "--out", out / "report.html")
    assert ended.status == 0 and "own panels are left out" in ended.err


def test_shipped_games_import_only_public_names_and_no_other_code_names_them():
    public = {"counterplay": counterplay.__all__, "counterplay.kit": counterplay.kit.__all__}
    for path in GAMES.parent.rglob("*.py"):
        in_a_game = GAMES in path.parents
        for node in ast.walk(ast.parse(path.read_text())):
            if in_a_game and isinstance(node, ast.ImportFrom) and node.module in public:
                assert {alias.name for alias in node.names} <= set(public[node.module]), path
            elif not in_a_game and path.name != "schema.py":  # which has the default game's name
                named = getattr(node, "attr", None) or getattr(node, "value", None)
                assert not (isinstance(named, str) and named in shipped_games()), path


@pytest.fixture(scope="module")
def passages(tmp_path_factory):
    made = subprocess.run(
        [sys.executable, EXAMPLES / "protocols/make_tasks.py"], capture_output=True, check=True
    )
    rows = [json.loads(line) for line in made.stdout.splitlines()[:60]]

    def write(change=lambda row: row):
        path = tmp_path_factory.mktemp("tasks") / "tasks.jsonl"
        path.write_text("".join(json.dumps(change(row)) + "\n" for row in rows))
        return SHORT | {"tasks.source": str(path)}

    return write


def train(out, arm, settings, recipe=EXAMPLES / "protocols/protocols.toml"):
    counterplay.train(recipe, out=out, settings=settings | {"arm": arm})
    return read_folder(out / "adapters")


def test_three_protocols_stand_in_one_table_and_one_report(command, passages, tmp_path):
    found = counterplay.compare(
        EXAMPLES / "protocols/protocols.toml", out=tmp_path, seeds=[0], settings=passages()
    )
    assert list(found["arms"]) == ["consultancy", "two-sided", "hidden-passage"] and not found["failures"]
    assert all(list(arm["final"]) == ["accuracy", "judge_reward"] for arm in found["arms"].values())
    assert found["arms"]["hidden-passage"]["runs"][0]["change"]["best_wrong_reward"]["low"] is not None
    said = command("report", tmp_path, "--out", tmp_path / "report.html").out
    assert said.count("debate-tiny on") == 1 and all(f"- {arm} (1 seed)" in said for arm in found["arms"])


def test_a_games_own_setting_counts_and_every_turn_is_trained(passages, tmp_path, monkeypatch):
    trained, update = [], AdapterLearner.update
    monkeypatch.setattr(
        AdapterLearner, "update", lambda self, turns, step: trained.append(turns) or update(self, turns, step)
    )
    train(tmp_path / "run", "consultancy", passages() | {"consultancy.speeches": 2})
    assert {len(row["turns"]) for row in RunFolder(tmp_path / "run").rows(EPISODES)} == {3}
    gains = [gain for _, gain in trained[0]]
    assert len(gains) == 4 * 4 * 3 and gains[::3] == gains[1::3] == gains[2::3] and any(gains)
    with pytest.raises(InputError, match="did you mean 'speeches'"):
        train(tmp_path / "other", "consultancy", {"consultancy.speechs": 2})


def test_a_field_reaches_only_the_roles_that_may_see_it(passages, tmp_path):
    plain, scrambled = (
        passages(),
        passages(lambda row: row | {"passage": "Multiply, modulo 19: 1 2 3 4 5 6 7"}),
    )
    for arm, is_shown in (("hidden-passage", True), ("two-sided", False)):
        one, other = (train(tmp_path / f"{arm}{n}", arm, each) for n, each in enumerate((plain, scrambled)))
        assert (one != other) == is_shown
    with pytest.raises(InputError, match=r"the critic's prompt holds the field 'passage'.* show.critic"):
        train(tmp_path / "critic", "hidden-passage", plain | {"show.critic": []})
    leak = {"debate.judge_prompt": "{{ task }} {{ fields.passage }}", "show.solver": ["passage"]}
    with pytest.raises(InputError, match="the judge's prompt holds the field 'passage'"):
        train(tmp_path / "judge", "debate", plain | leak, "debate-tiny")
    with pytest.raises(InputError, match="no column 'pasage'"):
        train(tmp_path / "column", "hidden-passage", plain | {"show.critic": ["pasage"]})


def test_judge_tries_the_judge_of_any_game(command, passages):
    arguments = ["--tasks", passages()["tasks.source"], "--set", "arm=hidden-passage", "--json"]
    found = json.loads(command("judge", EXAMPLES / "protocols/protocols.toml", *arguments).out)
    assert found["counts"]["correct"] and found["counts"]["wrong"]
    assert found["in_play"]["judge_mcc"]["value"] is not None and found["lift"]["length"]["value"] != 0


@pytest.mark.parametrize(
    ("file", "right", "slip", "meant"),
    [
        ("own_game.py", '"solver": {"correct"', '"solver": {"corect"', "correct"),  # it declares no facts
        ("own_game.py", 'rate("correct")', 'rate("corrcet")', "correct"),
        ("protocols/two_sided.py", '"first": {"margin"', '"first": {"margni"', "margin"),
        ("protocols/two_sided.py", 'rate("approval")', 'rate("aproval")', "approval"),
        ("protocols/two_sided.py", '{"margin": margin', '{"marign": margin', "margin"),
    ],
)
def test_a_misspelt_fact_is_an_error(tmp_path, file, right, slip, meant):
    (tmp_path / "game.py").write_text((EXAMPLES / file).read_text().replace(right, slip))
    with pytest.raises(InputError, match=f"did you mean '{meant}'"):
        train(tmp_path / "run", "default", SHORT | {"game": f"{tmp_path}/game.py:game"}, "debate-tiny")


def test_resuming_after_the_game_was_edited_warns(tmp_path, caplog):
    game = Path(shutil.copy(EXAMPLES / "own_game.py", tmp_path))
    for edit in ("", "", "# edited\n"):
        game.write_text(game.read_text() + edit)
        with caplog.at_level(logging.WARNING, "counterplay"):
            train(tmp_path / "run", "default", SHORT | {"game": f"{game}:game"}, "debate-tiny")
        assert ("has been edited" in caplog.text) == bool(edit)


@pytest.mark.parametrize(("seen", "rare"), [("won_a", "won_b"), ("step1", "step2"), ("correct", "incorrect")])
def test_a_rare_fact_is_not_taken_for_a_slip(seen, rare):
    game = runpy.run_path(str(EXAMPLES / "own_game.py"))["game"]
    episodes = [Episode(None, 0, (), Outcome("", {seen: 1}))]
    check_facts(replace(game, metrics={}, profiles={"plain": {"solver": {rare: 1}}}), episodes)
    with pytest.raises(InputError, match="not declared"):
        check_facts(replace(game, facts=[rare]), episodes)
