"""Debate with all weights trained, from the recipe to the export."""

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

import counterplay
from counterplay import InputError
from counterplay.backends.loading import BUILTIN

WHOLE = {"model.all_weights": True, "update.learning_rate": 3e-4, "update.kl": 0.1, "warm_start.tasks": 8}


@pytest.fixture(scope="module")
def whole_run(train_debate):
    return train_debate(WHOLE)


@pytest.mark.slow
def test_a_resumed_run_ends_with_the_same_weights(whole_run, train_debate):
    resumed = train_debate(WHOLE, train_debate(WHOLE | {"schedule.rounds": 1}).path)
    assert resumed.read_snapshot(2) == whole_run.read_snapshot(2) != whole_run.read_snapshot(1)
    steps = [row for row in whole_run.rows("metrics.jsonl") if row["set"] == "train"]
    first, *_, last = (each["kl"] for row in steps for each in row["updates"].values())
    assert first < 1e-9 < 1e-5 < last  # from the warm start, which is not the base


def test_transformers_loads_the_export_and_every_weight_has_moved(whole_run, tmp_path):
    counterplay.export(whole_run.path, out=tmp_path)
    exported, base = map(AutoModelForCausalLM.from_pretrained, (tmp_path, BUILTIN / "debate-tiny"))
    trained = load_file(whole_run.path / "adapters" / "solver" / "model.safetensors")
    for name, weight in exported.named_parameters():
        assert torch.equal(weight, trained[name]) and not torch.equal(weight, base.get_parameter(name))
    assert "all weights of debate-tiny" in (tmp_path / "README.md").read_text()


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"debate.shared_weights": False}, "the solver and the critic need one each"),
        ({"model.four_bit": True}, "do not work together"),
        ({"compute.sharded": True}, "do not work together"),
        ({"compute.vllm_url": "http://127.0.0.1:1/v1"}, "only adapters can be sent"),
    ],
)
def test_what_cannot_work_is_refused(train_debate, changes, said):
    with pytest.raises(InputError, match=said):
        train_debate(WHOLE | changes)


def test_its_weights_are_not_taken_for_an_adapter(whole_run, command, debate_recipe, tmp_path):
    run, out = whole_run.path, tmp_path / "out"
    assert "has no adapter" in command("export", run, "--out", out, "--adapter").err
    assert "model.all_weights belongs" in command("train", debate_recipe, "--from", run, "--out", out).err
    assert "cross-play" in command("crossplay", run).err
