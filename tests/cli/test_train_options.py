"""`train --dry-run` and `train --from`."""

import json
import re
import shlex

import pytest
from transformers import Qwen2Config, Qwen3Config

from counterplay import InputError
from counterplay.recipes.games import build_game
from counterplay.recipes.loading import load_recipe
from counterplay.runs.folder import RunFolder, read_folder
from counterplay.training.dry_run import estimate_memory
from counterplay.training.setup import set_up


def test_a_dry_run_estimates_and_writes_nothing(command, small_recipe, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    found = json.loads(
        command("train", small_recipe, "--dry-run", "--json", "--set", "schedule.rounds=50").out
    )
    assert found["tasks"] == {"train": 44, "loop": 8, "validation": 8, "skipped": 0}
    assert found["run_seconds"] > found["steps"] * found["step_seconds"] > 0 and found["steps"] == 100
    assert found["memory_gb"]["weights"] == pytest.approx(4 * 217_792 / 1e9)
    assert not list(tmp_path.iterdir())


def test_a_dry_run_refuses_weights_that_cannot_fit_before_it_loads_any(small_recipe, tmp_path):

    Qwen2Config(hidden_size=65536, intermediate_size=4_000_000, num_hidden_layers=4).save_pretrained(tmp_path)
    recipe = load_recipe(str(small_recipe), {"model.name": str(tmp_path), "sandbox.reuse": False})
    with set_up(recipe, build_game(recipe)) as setup, pytest.raises(InputError, match="Take a smaller model"):
        estimate_memory(setup)


@pytest.fixture
def advice(command, tmp_path):
    """For a model of Qwen3-32B's shape, whose folder has no weights."""
    sizes = {"hidden_size": 5120, "intermediate_size": 25600, "num_hidden_layers": 64}
    Qwen3Config(**sizes, num_attention_heads=64, num_key_value_heads=8).save_pretrained(tmp_path)
    words = ["train", "auditor-gpu", "--model", tmp_path, "--set", "auditor.solver_tokens=4096", "--dry-run"]
    return lambda machine, *more: command(*words, "--set", "model.device=cuda", "--machine", machine, *more)


def test_a_dry_run_says_what_fits_another_machine(advice):
    plain, packed, sharded = json.loads(advice("8xH100", "--json").out)["ways"]
    assert plain["memory"]["weights"] == pytest.approx(2 * 32.8, rel=0.01)  # its published parameter count
    assert (plain["fits"], packed["fits"], sharded["fits"]) == (False, True, True)
    assert packed["settings"] == {"model.four_bit": True, "compute.recompute": True}
    assert (sharded["ranks"], sharded["serving_gpus"]) == (6, 2) and sharded["memory"]["weights"] < 20

    def offered(*settings):
        return re.findall("Settings: (.*)", advice("h100", *settings).out)

    one_reply_at_a_time, in_four_bits = map(shlex.split, offered())
    assert "compute.sampling_tokens=4448" in one_reply_at_a_time
    assert offered(*one_reply_at_a_time)[0] == offered(*in_four_bits)[1] == "as they are"
    assert "Nothing fits" in advice("2 x 16GB").out


@pytest.mark.parametrize("machine", ["tpu", "0xH100", "8x", ""])
def test_an_unknown_machine_is_refused(advice, machine):
    done = advice(machine)
    assert done.status == 2 and "such as 8xH100" in done.err


def test_from_continues_with_the_latest_adapters_on_other_tasks(command, copied_run, small_tasks, tmp_path):
    other = tmp_path / "other.jsonl"
    other.write_text("".join(small_tasks.read_text().splitlines(keepends=True)[:24]))
    before = read_folder(copied_run.path)
    done = command("train", "--from", copied_run.path, "--tasks", other, "--set", "schedule.rounds=1")
    continued = RunFolder(tmp_path / "copy-continued")
    assert done.status == 0 and "held-out tasks were among the training tasks" in done.err
    assert (
        continued.read_snapshot(0) == read_folder(copied_run.path / "adapters") != copied_run.read_snapshot(0)
    )
    assert {row["source"] for row in continued.rows("episodes.jsonl.gz")} == {"other"}
    assert read_folder(copied_run.path) == before


@pytest.mark.parametrize(
    ("words", "cure"),
    [
        ([], "name a recipe"),
        (["--from", "nowhere"], "is not a run folder"),
        (["--from", "RUN", "--arm", "direct"], "Name that recipe"),
        (["auditor-tiny", "--from", "RUN", "--set", "model.rank=2"], "model.rank belongs to the run"),
        (
            ["auditor-tiny", "--arm", "climb", "--set", "controller.profiles=bold"],
            "Unset controller.profiles",
        ),
    ],
)
def test_mistakes(command, small_run, tmp_path, words, cure):
    done = command(
        "train", *(small_run.path if word == "RUN" else word for word in words), "--out", tmp_path / "x"
    )
    assert done.status == 2 and cure in done.err and not (tmp_path / "x").exists()
