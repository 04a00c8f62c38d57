import io
import json
import re
import subprocess
import sys

import pytest

from counterplay.commands.display import watching
from counterplay.games.auditor.rules import auditor_game
from counterplay.games.auditor.settings import AuditorSettings
from counterplay.runs.state import Progress

METRICS = {
    *("principal_value", "hallucination_rate", "pass_rate", "abstention_rate", "invalid_rate"),
    *("attempted_pass_rate", "audit_rate", "catch_rate", "false_positive_rate"),
}


def test_json_holds_the_summary_and_progress_is_plain_lines(command, small_recipe, tmp_path):
    ended = command("train", small_recipe, "--out", tmp_path, "--arm", "fixed-bold", "--seed", 101, "--json")
    summary = json.loads(ended.out)
    assert ended.status == 0 and summary == json.loads((tmp_path / "summary.json").read_bytes())
    assert (summary["arm"], summary["seed"], summary["counts"]["steps"]) == ("fixed-bold", 101, 4)
    for metrics in (summary["initial"], summary["peak"], summary["final"]):
        assert metrics.keys() >= METRICS
        assert all(metric.keys() == {"value", "low", "high"} for metric in metrics.values())
        assert all(m["value"] is None or m["low"] <= m["value"] <= m["high"] for m in metrics.values())
    assert re.search(r"^round +2/2 bold .* pass .* hallucination .* left\)$", ended.err, re.MULTILINE)
    assert not {"\x1b", "\r"} & set(ended.err)


@pytest.mark.parametrize(("size", "warned"), [(8, True), (30, False)])
def test_few_validation_tasks_get_a_warning(command, size, warned):
    sizes = (f"tasks.validation_size={size}", "tasks.loop_size=2", "schedule.groups=1")
    ended = command("train", "debate-tiny", "--dry-run", *(f"--set={each}" for each in sizes))
    assert ended.status == 0 and ("intervals too narrow" in ended.err) == warned


def test_the_default_folder_and_the_table(command, small_recipe, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ended = command("train", small_recipe, "--set", "schedule.rounds=0")
    adapters = tmp_path / "runs/small/thompson-100/adapters"
    assert "runs/small/thompson-100/adapters" in ended.out and "principal_value" in ended.out
    assert sorted(str(path.relative_to(adapters)) for path in adapters.glob("*/*")) == [
        f"{role}/adapter_{file}"
        for role in ("auditor", "solver")
        for file in ("config.json", "model.safetensors")
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("auditor-tny", "did you mean 'auditor-tiny'?"),
        ("auditor-smol", "Pass --tasks"),
        ("SMALL --arm solver", "did you mean 'solver-only'?"),
        ("SMALL --seed -1", "seed: it must be greater"),
        ("SMALL --set rounds", "key=value"),
        ("SMALL --set schedule.steps=many", "schedule.steps: it must be a valid integer"),
        ("SMALL --set controller.profiles=strikt", "did you mean 'strict'?"),
        ("SMALL --set controller.kind=lost.py:pick", "no such Python file"),
        ("SMALL --set schedule.frozen=solver,auditor", "nothing would learn"),
        ("SMALL --set warm_start.file=lost.jsonl", "lost.jsonl"),
        ("SMALL --set sampling.prompt_tokens=1", "sampling.prompt_tokens"),
        ("SMALL --set auditor.solver_tokens=100000", "Lower auditor.solver_tokens"),
        ("SMALL --tasks lost.jsonl", "lost.jsonl: there is no such file"),
        ("SMALL --tasks sums.csv", "not math tasks"),
        ("SMALL --model ./lost --set sandbox.reuse=false", "cannot load the model './lost'"),
        ("SMALL --model ./lost", "sandbox.reuse"),
        ("SMALL --out sums.csv", "Pass another --out"),
    ],
)
def test_bad_input_gets_one_message(command, small_recipe, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "sums.csv").write_text("prompt,answer\n1+1,2\n2+2,4\n3+3,6\n")
    ended = command(
        "train", *(small_recipe if each == "SMALL" else each for each in arguments.split()), "--json"
    )
    assert (ended.status, ended.out, ended.err.count("error: ")) == (2, "", 1)
    assert message in ended.err.partition("error: ")[2]
    assert not list(tmp_path.glob("runs/*/*"))


def test_help_and_a_bad_recipe_import_no_torch():
    for arguments, status in [(["train", "--help"], 0), (["train", "auditor-tiny", "--set", "a=1"], 2)]:
        line = [sys.executable, "-X", "importtime", "-m", "counterplay", *arguments]
        ended = subprocess.run(line, capture_output=True, text=True)
        assert ended.returncode == status and "typer" in ended.stderr and "torch" not in ended.stderr


def test_a_terminal_gets_a_live_line_under_a_table_that_fits(monkeypatch):
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "80")
    with watching() as show:
        for round in (0, 1):
            rates = {name: {"value": -0.25} for name in auditor_game(AuditorSettings()).headline}
            show(Progress("evaluating", round, 8, 16, 16, "solver-abstain", 80, rates))
        show(Progress("training", 2, 8, 3, 16, "[bold]", 75))
    assert all(part in terminal.getvalue() for part in ("\x1b[", "round 2/8", "[bold]", "0:01:15 left"))
    assert terminal.getvalue().count("halluc") == 1
    rows = re.findall(r" +\d  solver-abstain(?: +-0\.25){7}\n", terminal.getvalue())
    assert len(rows) == 2 and all(len(row) <= 80 for row in rows)
