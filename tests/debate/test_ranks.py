"""Two real processes over loopback."""

import json
import multiprocessing
import os
import runpy
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
import torch
from safetensors.torch import load

from counterplay.runs.folder import RunFolder

pytestmark = pytest.mark.slow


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


def assert_same_gradient(one, two):
    for role in ("solver", "auditor"):  # after one step, Adam's first moment is a tenth of the gradient
        moments = [load(run.read_checkpoint()[1][f"optimizers/{role}.safetensors"]) for run in (one, two)]
        alone, shared = (
            torch.cat([m[key].flatten() for key in sorted(m) if key.endswith("avg")]) for m in moments
        )
        assert alone.norm() > 0 and (alone - shared).norm() < 1e-4 * alone.norm()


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
    assert_same_gradient(one, two)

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


@pytest.fixture
def through_vllm(monkeypatch, tmp_path):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with runpy.run_path(Path(__file__).parents[1] / "backends" / "test_vllm.py")["StandIn"]() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield {"compute.vllm_url": server.url, "compute.vllm_folder": str(tmp_path)}
        server.shutdown()


def test_sharded_ranks_learn_as_one_and_one_resumes_after_a_kill(
    small_recipe, train_small, start_ranks, through_vllm, tmp_path
):
    settings = through_vllm | {"arm": "direct", "schedule.rounds": 1, "schedule.groups": 7, "update.kl": 0.1}
    settings |= {"tasks.loop_size": 2, "tasks.validation_size": 2, "compute.scheduler": "lockstep"}
    settings |= {"update.max_grad_norm": 1e9, "model.device": "cpu"}
    sharded, folder = settings | {"compute.sharded": True}, RunFolder(tmp_path / "0")
    for process in start_ranks(small_recipe, tmp_path, sharded):
        process.join(300)
        assert process.exitcode == 0, process.log.read_text()
    assert_same_gradient(train_small(settings), folder)

    saved, deadline = folder.checkpoints()[-1], time.monotonic() + 300
    first, second = start_ranks(small_recipe, tmp_path, sharded | {"schedule.rounds": 300})
    while not (folder.checkpoints()[-1] > saved or first.exitcode or time.monotonic() > deadline):
        time.sleep(0.05)
    second.kill()
    first.join(60)
    assert "another rank has died" in first.log.read_text() and first.exitcode == 1
    rounds = folder.read_checkpoint()[0].round
    resumed = train_small(sharded | {"schedule.rounds": rounds}, folder.path)
    played = [row["round"] for row in resumed.rows("metrics.jsonl") if row["set"] == "loop"]
    assert rounds > 2 and played == list(range(rounds + 1))


def test_ranks_that_cannot_connect_say_why_before_any_work(debate_recipe, start_ranks, meeting, tmp_path):
    meeting["GLOO_SOCKET_IFNAME"] = "nowhere0"
    for process in start_ranks(debate_recipe, tmp_path, {}):
        process.join(60)
        said = process.log.read_text()
        assert "could not connect" in said and "nowhere0" in said and "Traceback" not in said
    assert not list(tmp_path.iterdir())


SLOW_JUDGE = """
import time
from datetime import timedelta

from counterplay.backends import distributed

distributed.PATIENCE = timedelta(seconds=3)
with distributed.joined("cpu") as ranks:
    assert ranks.first(lambda: time.sleep(5) or "ruled") == "ruled"
"""


@pytest.mark.exhaustive
def test_ranks_wait_for_one_that_works_longer_than_a_sum_may_take(start_command, meeting):
    context, ranks = multiprocessing.get_context("forkserver"), []
    for rank in "01":
        place = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2"}
        script = f"import os\nos.environ.update(environment)\n{SLOW_JUDGE}"
        ranks.append(context.Process(target=exec, args=(script, {"environment": meeting | place})))
        ranks[-1].start()
    for process in ranks:
        process.join(60)
        process.kill()
        assert process.exitcode == 0


SRUN = """#!/bin/bash
shift
SLURM_NODEID=1 "$@" &
SLURM_NODEID=0 "$@" && wait $!
"""


@pytest.mark.exhaustive
def test_the_slurm_example_joins_two_agents(debate_recipe, meeting, tmp_path):
    """This machine stands in for both hosts, and a script for `srun`."""
    for name, script in (
        ("srun", SRUN),
        ("torchrun", f'#!/bin/sh\nexec "{sys.executable}" -m torch.distributed.run "$@"'),
    ):
        (tmp_path / name).write_text(script)
        (tmp_path / name).chmod(0o755)
    job = {"SLURM_JOB_NUM_NODES": "2", "RANKS_PER_HOST": "1", "PATH": f"{tmp_path}:{os.environ['PATH']}"}
    settings = {"compute.sharded": True, "model.device": "cpu", "schedule.rounds": 1}
    words = train_words(debate_recipe, tmp_path / "a run", settings)[1:]
    example = Path(__file__).parents[2] / "examples" / "slurm.sh"
    done = subprocess.run(
        ["bash", example, *words], env=meeting | job, capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["counts"]["steps"] == 2 and done.stderr.count("A sharded model") == 1
