"""Run folders as releases wrote them. Every later version must open them whole, and train them on."""

import json
import tarfile
from pathlib import Path

import pytest

import counterplay
from counterplay.runs.folder import RunFolder, read_folder

ARCHIVES = sorted(Path(__file__).parent.glob("format-*/*.tar.xz"))
PROBLEMS = {"auditor": "Take x then add 3", "debate": "Multiply, modulo 19: 1 14 16 6 11 12 17"}


@pytest.fixture(params=ARCHIVES, ids=lambda path: f"{path.parent.name}/{path.name}")
def released(request, tmp_path):
    """Its recipe, and its folder."""
    game = request.param.name.removesuffix(".tar.xz")
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path / game, filter="data")
    return request.param.with_name(f"{game}.toml"), tmp_path / game


def test_there_is_one_of_each_game():
    assert {path.name for path in ARCHIVES} == {"auditor.tar.xz", "debate.tar.xz"}


def test_it_is_reported_asked_and_exported(released, command, tmp_path):
    _, run = released
    before = read_folder(run)
    summary, config = (json.loads(before[f"{name}.json"]) for name in ("summary", "config"))
    ended = command("report", run, "--out", tmp_path / "report.html")
    first, last = (summary[when][config["objective"]]["value"] for when in ("initial", "final"))
    assert ended.status == 0 and f"went from {first:.2f} to {last:.2f}" in ended.out
    assert counterplay.ask(run, PROBLEMS[run.name], checkpoint="peak")["turns"][0]["text"]
    counterplay.export(run, out=tmp_path / "solver", adapter=True)
    weights = "adapter_model.safetensors"
    assert (tmp_path / "solver" / weights).read_bytes() == before[f"adapters/solver/{weights}"]
    assert read_folder(run) == before


def test_it_resumes_and_keeps_all_that_it_had(released):
    recipe, run = released
    before, episodes = read_folder(run), list(RunFolder(run).rows("episodes.jsonl.gz"))
    was = json.loads(before["summary.json"])
    now = counterplay.train(recipe, out=run, settings={"schedule.rounds": was["rounds"] + 1})
    assert now["initial"] == was["initial"] and now["profiles"][:-1] == was["profiles"]
    assert now["counts"]["steps"] == was["counts"]["steps"] + 2
    assert (run / "metrics.jsonl").read_bytes().startswith(before["metrics.jsonl"])
    assert list(RunFolder(run).rows("episodes.jsonl.gz"))[: len(episodes)] == episodes
    weights = "adapters/solver/adapter_model.safetensors"
    assert (run / weights).read_bytes() != before[weights]
