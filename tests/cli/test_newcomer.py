"""A first hour: the install, `--help`, and the usual mistakes."""

import json
import socket
import subprocess
from pathlib import Path

import pytest
from huggingface_hub import constants
from transformers import AutoModelForCausalLM

from counterplay.runs.folder import read_folder

SERVER = "--set judge.mode=votes --set judge.url=https://127.0.0.1:PORT/v1"


@pytest.mark.parametrize(
    ("arguments", "cure"),
    [
        ("train auditor-tiny --set schedule.round=2", "did you mean 'rounds'?"),
        ("train auditor-tiny --set learning_rate=1e-4", "did you mean 'update.learning_rate'"),
        ("train debate-tini", "did you mean 'debate-tiny'?"),
        ("train auditor-tiny --model auditor-tini", "did you mean 'auditor-tiny'?"),
        (
            "train debate-smol --tasks sums.csv --model nobody/no-such-model",
            "Give a causal language model's hub id",
        ),
        ("train debate-tiny --set judge.model=nobody/no-such-judge", "Give a causal language model's hub id"),
        ("train debate-tiny --arm judge", "did you mean 'judge-only'?"),
        ("train auditor-smol", "Pass --tasks"),
        ("train debate-tiny --tasks columns.csv", "tasks.columns"),
        ("train debate-tiny --tasks one.csv", "Add tasks"),
        ("train auditor-tiny --tasks sums.csv", "plays function and program tasks"),
        (f"train debate-tiny {SERVER}", "OPENAI_API_KEY is not set. Export"),
        ("train debate-tiny --set model.device=cuda:99", "model.device=cpu"),
        ("train debate-tiny --set logging.trackers=tensorbord", "did you mean 'tensorboard'?"),
        ("train debate-tiny --out .", "Pass another --out"),
        ("train sums.csv", "key = value"),
        ("export debate-tiny --out solver", "the folder that `counterplay train` wrote"),
    ],
)
def test_a_mistake_gets_one_message_with_its_cure_before_any_weights_load(
    command, tmp_path, monkeypatch, arguments, cure
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(
        AutoModelForCausalLM, "from_pretrained", lambda *a, **k: pytest.fail("weights loaded")
    )
    Path("sums.csv").write_text("prompt,answer\n1+1,2\n2+2,4\n3+3,6\n")
    Path("one.csv").write_text("prompt,answer\n1+1,2\n")
    Path("columns.csv").write_text("Q,Gold\n1+1,2\n")
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        ended = command(*arguments.replace("PORT", str(server.getsockname()[1])).split())
    assert (ended.status, ended.out, ended.err.count("error: ")) == (2, "", 1)
    assert cure in ended.err.partition("error: ")[2]
    assert not list(tmp_path.glob("runs/*/*"))


# One process for all the commands, since each would else spend most of its time importing torch.
COMMANDS = """
import socket, sys
from importlib.metadata import entry_points

def refuse_the_network(event, details):
    if event == "socket.getaddrinfo" or (event == "socket.connect" and details[0].family != socket.AF_UNIX):
        raise SystemExit(f"it tried the network: {event}")

sys.addaudithook(refuse_the_network)
import counterplay
assert counterplay.__file__.startswith(sys.prefix), counterplay.__file__
short = "--set schedule.rounds=1 --set schedule.steps=2 --set tasks.loop_size=8 --set tasks.validation_size=8"
lines = [f"train {game}-tiny --out runs/{game} {short}" for game in ("auditor", "debate")]
lines += ["report runs", "export runs/auditor --out auditor", "export runs/debate --out debate --adapter"]
for line in lines:
    sys.argv[1:] = line.split()
    try:
        entry_points(group="console_scripts")["counterplay"].load()()
    except SystemExit as ended:
        assert not ended.code, (line, ended.code)
"""


@pytest.mark.slow
def test_installed_elsewhere_it_trains_reports_and_exports_with_no_network(install, tmp_path):
    (home, environment), (from_git, _), work = install("wheel"), install("git"), tmp_path
    [packages], [others] = (each.glob("lib/python*/site-packages") for each in (home, from_git))
    # The same bytes, so what one of them does below, the other does.
    assert read_folder(others / "counterplay") == read_folder(packages / "counterplay")
    assert (from_git / "bin/counterplay").exists()

    def run(*line):
        ended = subprocess.run(line, cwd=work, env=environment, capture_output=True, text=True)
        assert ended.returncode == 0, ended.stderr
        return ended.stdout

    assert "debate-tiny" in run(home / "bin/counterplay", "recipes")
    run(home / "bin/python", "-c", COMMANDS)
    for game in ("auditor", "debate"):
        assert json.loads((work / "runs" / game / "summary.json").read_bytes())["counts"]["steps"] == 2
        assert AutoModelForCausalLM.from_pretrained(work / game).num_parameters() > 100_000
    assert "debate-tiny" in (work / "report.html").read_text(encoding="utf-8")
    assert (packages / "counterplay/py.typed").exists()
