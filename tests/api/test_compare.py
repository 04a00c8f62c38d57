import json
import subprocess
import sys
import time

import psutil
import pytest

from counterplay.runs.folder import RunFolder

WARM = {"warm_start.tasks": 8, "warm_start.epochs": 1, "schedule.rounds": 1}
FLAGS = ["--seeds", "100,101", "--arms", "thompson,solver-only", *(f"--set={k}={v}" for k, v in WARM.items())]


@pytest.mark.slow
def test_killed_and_restarted_it_gives_the_runs_that_train_gives(
    command, small_recipe, train_small, results, tmp_path
):
    line = [sys.executable, "-m", "counterplay", "compare", small_recipe, *FLAGS, "--out", tmp_path]
    with subprocess.Popen(line, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not RunFolder(tmp_path / "thompson-101").checkpoints():
            time.sleep(0.01)
        children = psutil.Process(process.pid).children(recursive=True)
        process.kill()
    _, alive = psutil.wait_procs(children, timeout=20)
    assert (process.returncode, [child for child in alive if child.status() != psutil.STATUS_ZOMBIE]) == (
        -9,
        [],
    )

    ended = command("compare", small_recipe, *FLAGS, "--out", tmp_path, "--json")
    table = json.loads(ended.out)["arms"]
    for arm in ("thompson", "solver-only"):
        for seed, printed in zip((100, 101), table[arm]["runs"], strict=True):
            alone = results(train_small({"arm": arm, "seed": seed, **WARM}))
            assert results(RunFolder(tmp_path / f"{arm}-{seed}")) == alone
            assert printed["final"] == alone["final"]


@pytest.mark.slow
def test_a_run_that_dies_is_named_and_the_others_are_shown(command, small_recipe, tmp_path):
    (tmp_path / "fatal.py").write_text("import os\n\ndef choose(*_):\n    os._exit(7)\n")
    recipe = tmp_path / "recipe.toml"
    recipe.write_text(f'extends = "{small_recipe}"\narms.fatal.controller.kind = "fatal.py:choose"')
    ended = command("compare", recipe, "--seeds", "100", "--arms", "fatal,direct", "--out", tmp_path / "out")
    assert (ended.status, "direct" in ended.out, "fatal" in ended.out.replace(str(tmp_path), "")) == (
        1,
        True,
        False,
    )
    assert "fatal-100: its process died (status 7)" in ended.err


@pytest.mark.parametrize(
    ("flags", "cure"),
    [
        (["--arms", "thompson,longer"], "optimizer steps"),
        (["--arms", "thomson"], "did you mean 'thompson'"),
        (["--seeds", "0-2"], "0,1,2"),
        (["--set", "seed=3"], "--seeds"),
    ],
)
def test_bad_input_is_refused_before_any_run_starts(command, small_recipe, tmp_path, flags, cure):
    recipe = tmp_path / "recipe.toml"
    recipe.write_text(f'extends = "{small_recipe}"\narms.longer.schedule.rounds = 9')
    ended = command("compare", recipe, *flags, "--out", tmp_path / "out")
    assert (ended.status, cure in ended.err, (tmp_path / "out").exists()) == (2, True, False)
