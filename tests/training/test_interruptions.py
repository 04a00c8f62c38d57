"""Real processes and real signals. However a run is broken off, it must end as an unbroken one does."""

import json
import random
import time
from signal import SIGINT, SIGKILL, SIGTERM
from types import SimpleNamespace

import pytest

from counterplay.runs.folder import RunFolder

# A warm start, a KL reference, stand-ins, snapshots and mid-round checkpoints: all that a resume restores.
SETTINGS = [
    "warm_start.tasks=12",
    "update.kl=0.1",
    "logging.checkpoint_seconds=0",
    "logging.snapshot_rounds=2",
]
SETTINGS += ["schedule.rounds=3", "model.device=cpu"]


@pytest.fixture(scope="module")
def launch(start_command, small_recipe, small_tasks, tmp_path_factory):
    tasks = tmp_path_factory.mktemp("tasks") / "tasks.json"
    rows = [json.loads(line) for line in small_tasks.read_text().splitlines()]
    tasks.write_text(json.dumps([row | {"reference": None} if n % 2 else row for n, row in enumerate(rows)]))
    arguments = ["train", small_recipe, "--tasks", tasks, "--json", *(f"--set={each}" for each in SETTINGS)]

    def launch(out, *more, **job):
        process, began = start_command(*arguments, *more, "--out", out, out=out, **job), time.monotonic()
        process.join()
        said = process.log.read_text()
        assert "Traceback" not in said, said
        return SimpleNamespace(status=process.exitcode, said=said, seconds=time.monotonic() - began)

    return launch


@pytest.fixture(scope="module")
def unbroken(launch, results, tmp_path_factory):
    folder = RunFolder(tmp_path_factory.mktemp("unbroken"))
    ended = launch(folder.path)
    assert ended.status == 0, ended.said
    assert folder.read_checkpoint()[0].notes
    events = json.loads(ended.said.splitlines()[-1])
    return SimpleNamespace(results=results(folder), extent=events | {"seconds": ended.seconds})


@pytest.fixture
def finishes_alike(launch, results, unbroken, tmp_path):
    def check(out=tmp_path):
        ended = launch(out)
        assert ended.status == 0, ended.said
        assert results(RunFolder(out)) == unbroken.results
        return ended.said

    return check


@pytest.mark.slow
def test_sigkill_in_the_warm_start_in_a_checkpoint_and_in_a_step(launch, finishes_alike, tmp_path):
    assert launch(tmp_path, signals=[SIGKILL], at=("update", 2)).status == -SIGKILL
    assert not RunFolder(tmp_path).checkpoints()
    for at in [("write", 175), ("update", 3)]:
        assert launch(tmp_path, signals=[SIGKILL], at=at).status == -SIGKILL
    assert "Resuming" in finishes_alike()


@pytest.mark.slow
def test_a_run_that_plays_ahead_loses_and_repeats_no_step(launch, tmp_path):
    ahead = ["--set=compute.staleness=2", "--set=schedule.steps=4", "--set=warm_start.tasks=0"]
    assert launch(tmp_path, *ahead, signals=[SIGKILL], at=("update", 3)).status == -SIGKILL
    assert "Resuming" in launch(tmp_path, *ahead, signals=[SIGTERM], at=("update", 3)).said
    assert launch(tmp_path, *ahead).status == 0
    steps = [row for row in RunFolder(tmp_path).rows("metrics.jsonl") if row["set"] == "train"]
    assert [(row["round"], row["step"]) for row in steps] == [(r, s) for r in (1, 2, 3) for s in range(4)]
    episodes = sum(row["set"] == "train" for row in RunFolder(tmp_path).rows("episodes.jsonl.gz"))
    assert episodes == 4 * sum(row["groups"] for row in steps)
    gaps = [each["sampler_gap"] for row in steps for each in row["updates"].values()]
    assert min(gaps) < 1e-4 < max(gaps)  # some replies are of older weights


@pytest.mark.slow
@pytest.mark.parametrize(
    "seed", [100, *(pytest.param(seed, marks=pytest.mark.exhaustive) for seed in (101, 102))]
)
def test_sigkill_at_random_moments(launch, unbroken, finishes_alike, tmp_path, seed):
    rng, kills = random.Random(seed), 0
    for attempt in range(8):
        trigger = rng.choice(["write", "write", "update", "seconds"]) if attempt else "write"
        amount = unbroken.extent[trigger] * rng.random()
        at = (trigger, amount if trigger == "seconds" else 1 + int(amount / 3))
        sparse = ["--set=logging.checkpoint_seconds=1000"] * rng.randrange(2)
        if (status := launch(tmp_path, *sparse, signals=[SIGKILL], at=at).status) == 0:
            break
        assert status == -SIGKILL
        kills += 1
    assert kills
    finishes_alike()


@pytest.mark.slow
@pytest.mark.parametrize("stride", [31, pytest.param(9, marks=pytest.mark.exhaustive)])
def test_sigkill_all_through_the_last_writes(launch, finishes_alike, tmp_path, stride):
    """A finished run that is run again saves once more, so each kill lands in a checkpoint."""
    finishes_alike()
    writes = json.loads(launch(tmp_path).said.splitlines()[-1])["write"]
    for number in range(writes - 2, 0, -stride):
        assert launch(tmp_path, signals=[SIGKILL], at=("write", number)).status == -SIGKILL
        assert RunFolder(tmp_path).read_checkpoint()[0].finished_rounds == 3
    finishes_alike()


def test_sigterm_and_ctrl_c_save_and_stop(launch, unbroken, finishes_alike, tmp_path):
    folder, steps = RunFolder(tmp_path), 0
    # SIGTERM comes twice, as it does through `timeout`.
    for signals, update in [([SIGTERM, SIGTERM], unbroken.extent["update"] - 3), ([SIGINT], 1)]:
        ended = launch(
            tmp_path, "--set=logging.checkpoint_seconds=1000", signals=signals, at=("update", update)
        )
        assert ended.status == 1 and f"stopped by {signals[0].name}" in ended.said
        state, _ = folder.read_checkpoint()
        assert state.counts["steps"] == sum(row["set"] == "train" for row in folder.rows("metrics.jsonl"))
        assert state.counts["steps"] > steps and not (tmp_path / "summary.json").exists()
        steps = state.counts["steps"]
    finishes_alike()


@pytest.mark.slow
@pytest.mark.parametrize("number", [SIGINT, pytest.param(SIGTERM, marks=pytest.mark.exhaustive)])
def test_a_stop_at_random_moments_spoils_no_verdict(launch, unbroken, finishes_alike, tmp_path, number):
    rng = random.Random(100 + number)
    for _ in range(6):
        launch(tmp_path, signals=[number], at=("seconds", unbroken.extent["seconds"] * rng.uniform(0.1, 0.6)))
    finishes_alike()


@pytest.mark.slow
def test_a_later_ctrl_c_does_not_wait(launch, finishes_alike, tmp_path):
    assert launch(tmp_path, signals=[SIGINT, SIGINT], pause=1.2, at=("update", 9)).status == 130
    finishes_alike()


@pytest.mark.slow
def test_a_full_disk_leaves_the_last_checkpoint_whole(launch, finishes_alike, tmp_path):
    folder = RunFolder(tmp_path)
    launch(tmp_path, signals=[SIGKILL], at=("write", 300))
    before = folder.read_checkpoint()
    # First there is no room for a checkpoint, then none for the rest of a log's row.
    for room in (100_000, (tmp_path / "tasks.json").stat().st_size + 500):
        ended = launch(tmp_path, file_size=room)
        assert ended.status == 1 and f"cannot write to {tmp_path}" in ended.said
        assert folder.read_checkpoint() == before
    finishes_alike()


@pytest.mark.slow
def test_a_checkpoint_that_is_written_during_play_fails_and_is_killed_as_safely(launch, tmp_path):
    folder, fast = RunFolder(tmp_path), "--set=compute.scheduler=continuous"
    assert launch(tmp_path, fast, signals=[SIGKILL], at=("write", 300)).status == -SIGKILL
    before = folder.read_checkpoint()
    ended = launch(tmp_path, fast, file_size=100_000)
    assert ended.status == 1 and f"cannot write to {tmp_path}" in ended.said
    assert folder.read_checkpoint() == before and not (tmp_path / "summary.json").exists()
    assert launch(tmp_path, fast).status == 0
    assert [row["round"] for row in folder.rows("metrics.jsonl") if row["set"] == "loop"] == [0, 1, 2, 3]
