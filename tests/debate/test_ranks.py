"""Two real processes over loopback."""

import json
import os
import signal
import socket
import subprocess
import sys
import time

import pytest
import torch
from safetensors.torch import load

from counterplay.runs.folder import RunFolder

pytestmark = pytest.mark.slow


@pytest.fixture
def meeting():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    return os.environ | {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "GLOO_SOCKET_IFNAME": "lo"}


def train_words(recipe, out, settings):
    changes = [word for key, value in settings.items() for word in ("--set", f"{key}={value}")]
    return ["train", str(recipe), "--out", str(out), "--json", *changes]


@pytest.fixture
def start_ranks(start_command, meeting):
    """Not by torchrun, which would end the other rank itself. Each has its own folder, as on two hosts."""
    started = []

    def start(recipe, out, settings):
        for rank in "01":
            place = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2"}
            environment = meeting | place | {"OMP_NUM_THREADS": "1", "NO_PROXY": "127.0.0.1"}
            started.append(start_command(*train_words(recipe, out / rank, settings), environment=environment))
        return started[-2:]

    yield start
    for process in started:
        process.kill()
        process.join()


def test_two_ranks_give_the_gradient_of_one_and_one_resumes(small_recipe, train_small, meeting, tmp_path):
    settings = {"arm": "direct", "schedule.rounds": 1, "schedule.groups": 7, "update.kl": 0.1}
    settings |= {"update.max_grad_norm": 1e9, "model.device": "cpu"}
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    torchrun += ["--master-addr", "127.0.0.1", "--master-port", meeting["MASTER_PORT"]]
    words = [*torchrun, "-m", "counterplay", *train_words(small_recipe, tmp_path, settings)]
    done = subprocess.run(words, env=meeting, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("Tasks: ") == 1

    one, two = train_small(settings), RunFolder(tmp_path)
    assert json.loads(done.stdout)["counts"] == json.loads((one.path / "summary.json").read_bytes())["counts"]
    for role in ("solver", "auditor"):  # after one step, Adam's first moment is a tenth of the gradient
        moments = [load(run.read_checkpoint()[1][f"optimizers/{role}.safetensors"]) for run in (one, two)]
        alone, shared = (
            torch.cat([m[key].flatten() for key in sorted(m) if key.endswith("avg")]) for m in moments
        )
        assert alone.norm() > 0 and (alone - shared).norm() < 1e-4 * alone.norm()

    resumed = train_small(settings | {"schedule.rounds": 2}, tmp_path)
    assert [row["round"] for row in resumed.rows("metrics.jsonl") if row["set"] == "loop"] == [0, 1, 2]


def test_a_budget_holds_across_ranks_and_only_the_first_writes(debate_recipe, start_ranks, server, tmp_path):
    settings = {"judge.url": server.url, "judge.model": "m", "judge.mode": "votes", "judge.concurrency": 1}
    ranks = start_ranks(
        debate_recipe, tmp_path, settings | {"judge.budget_tokens": 200, "judge.check": "off"}
    )
    for process in ranks:
        process.join(300)
        assert "judge.budget_tokens" in process.log.read_text() and process.exitcode == 1
    assert len(server.requests) == 20  # of ten tokens each
    assert RunFolder(tmp_path / "0").read_checkpoint()[0].cost["judge_tokens"] == 200
    assert not (tmp_path / "1").exists()


@pytest.mark.parametrize(
    ("ending", "said"), [(signal.SIGKILL, "another rank has died"), (signal.SIGTERM, "stopped by SIGTERM")]
)
def test_a_rank_that_ends_ends_the_job(debate_recipe, train_debate, start_ranks, tmp_path, ending, said):
    first, second = start_ranks(debate_recipe, tmp_path, {"schedule.rounds": 300})
    folder, deadline = RunFolder(tmp_path / "0"), time.monotonic() + 300
    while not (1 in folder.snapshots() or first.exitcode or time.monotonic() > deadline):
        time.sleep(0.05)
    os.kill(second.pid, ending)
    first.join(60)
    assert said in first.log.read_text() and first.exitcode == 1
    rounds = folder.read_checkpoint()[0].round
    assert (
        train_debate({"schedule.rounds": rounds}, folder.path).read_checkpoint()[0].finished_rounds == rounds
    )
