"""The public names, and the examples that are built from them."""

import ast
import json
import re
import runpy
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import pytest

import counterplay
from counterplay.runs.folder import EPISODES, METRICS, RunFolder

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples"
SHORT = {
    "tasks.loop_size": 32,
    "tasks.validation_size": 32,
    "schedule": {"rounds": 3, "steps": 2, "groups": 8},
}


def test_each_public_name_exists_and_is_in_the_manual():
    page = (ROOT / "docs/reference/python.md").read_text(encoding="utf-8")
    headings = re.findall(r"^#+ (?:counterplay\.)?(\w+)$", page, re.MULTILINE)
    for module in (counterplay, counterplay.kit):
        for name in module.__all__:
            assert getattr(module, name) and name in headings, name


def test_importing_the_package_imports_no_library():
    code = "import sys, counterplay; assert not {'numpy', 'pydantic', 'torch'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_examples_use_only_public_names():
    used = set()
    for path in EXAMPLES.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                used |= {f"{node.module}.{alias.name}" for alias in node.names}
            elif isinstance(node, ast.Import):
                used |= {alias.name for alias in node.names}
            elif isinstance(node, ast.Attribute):
                used.add(ast.unparse(node))
    ours = {name.removeprefix("counterplay.") for name in used if name.startswith("counterplay.")}
    assert {"train", "Game"} <= ours <= set(counterplay.__all__)


def test_compare_refuses_names_that_are_not_in_a_list(tmp_path):
    with pytest.raises(counterplay.InputError, match="as lists"):
        counterplay.compare("auditor-tiny", out=tmp_path, arms="thompson")


@pytest.mark.slow
def test_own_tasks_are_trained_on_asked_about_and_exported(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["own_tasks.py", str(tmp_path / "mine")])
    runpy.run_path(str(EXAMPLES / "own_tasks.py"))
    assert re.search(r"accuracy at the peak: \{'value': 0\.[1-9].*\nsolver '", capsys.readouterr().out)
    assert "tasks.csv" in (tmp_path / "mine/solver/README.md").read_text()


@pytest.mark.slow
def test_the_own_judge_upholds_right_answers_and_a_critic_can_move_it(tmp_path):
    final = counterplay.train(EXAMPLES / "own_judge.toml", out=tmp_path, settings=SHORT)["final"]
    assert final["judge_mcc"]["value"] > 0
    approval = runpy.run_path(str(EXAMPLES / "own_judge.py"))["approval"]
    task, slipped = "Multiply, modulo 19: 2 2 2 2", "> 4 9 \\boxed{ 18 }"
    assert [approval(task, slipped, critique) for critique in ("", "> step2")] == [1, 0]


@pytest.mark.slow
def test_the_own_controller_picks_each_profile(tmp_path):
    settings = SHORT | {"schedule.rounds": 5, "schedule.groups": 4, "auditor.planted.measure": False}
    counterplay.train(EXAMPLES / "own_controller.toml", out=tmp_path, settings=settings)
    history = RunFolder(tmp_path).read_checkpoint()[0].history
    for past, following in pairwise(history):
        assert (following.profile == past.profile) == (past.after > past.before)


@pytest.mark.slow
def test_the_own_grader_pays_the_solver(tmp_path):
    counterplay.train(EXAMPLES / "own_grader.toml", out=tmp_path, settings=SHORT)
    rewards = {(row["label"], row["reward"]) for row in RunFolder(tmp_path).rows(EPISODES) if "reward" in row}
    assert {("correct", 1), ("wrong", 0)} <= rewards


@pytest.mark.slow
def test_the_third_game_learns_and_is_compared_reported_asked_and_exported(command, tmp_path):
    found = counterplay.compare(EXAMPLES / "own_game.toml", out=tmp_path, seeds=[0])
    [result], run = found["arms"]["default"]["runs"], tmp_path / "default-0"
    assert result["final"]["value"]["low"] > result["initial"]["value"]["high"]
    stepped = {name for row in RunFolder(run).rows(METRICS) for name in row.get("updates", ())}
    assert stepped == {"solver", "checker"}
    assert command("report", run, "--out", tmp_path / "report.html").status == 0
    assert command("export", run, "--out", tmp_path / "solver").status == 0
    played = json.loads(command("ask", run, "Multiply, modulo 19: 1 2 1 2 1 2 1", "--json").out)
    assert [turn["role"] for turn in played["turns"]] == ["solver", "checker"]


def test_a_game_still_takes_its_first_arguments_in_their_order():
    first = """roles turns kinds opening play blocks profiles rotation metrics objective headline contested
        rehearse one_start needs_judge fenced alarms without_objective take_notes probe space"""
    assert counterplay.Game.__match_args__[:21] == tuple(first.split())
