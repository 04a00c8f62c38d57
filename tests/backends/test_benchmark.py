import json
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "benchmarks" / "step.py"


@pytest.mark.slow
@pytest.mark.exhaustive
def test_both_sides_of_the_step_benchmark_generate_the_same_number_of_tokens():
    pytest.importorskip("trl")
    command = [
        sys.executable,
        SCRIPT,
        "--json",
        "--model",
        "auditor-tiny",
        "--reply-tokens",
        "20",
        "--steps",
        "1",
    ]
    result = json.loads(subprocess.run(command, capture_output=True, check=True, text=True).stdout)
    assert result["counterplay"]["tokens"] == result["trl"]["tokens"] == 4 * 8 * 20
    assert {"speedup", "memory_ratio"} <= result.keys()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("game", "roles"), [("auditor", {"solver", "auditor"}), ("debate", {"solver", "critic"})]
)
def test_in_the_games_benchmark_every_reply_is_whole_and_every_role_learns(game, roles):
    pytest.importorskip("bitsandbytes")
    command = [sys.executable, SCRIPT.with_name("games.py"), game, "--shape", "tiny", "--reply-tokens", "24"]
    command += ["--set", "model.four_bit=true", "--set", "compute.recompute=true"]
    result = json.loads(subprocess.run(command, capture_output=True, check=True, text=True).stdout)
    assert result["counts"]["tokens"] == 24 * result["counts"]["samples"]
    assert {role for step in result["steps"] for role in step["rewards"]} == roles
    for step in result["steps"]:
        [update] = step["updates"].values()
        assert update["grad_norm"] > 0
