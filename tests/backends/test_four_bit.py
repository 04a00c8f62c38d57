"""A 4-bit base, on bitsandbytes' CPU backend. The oracle is a plain model with the rounded weights."""

import json
import shutil
from dataclasses import replace

import pytest
import torch
from transformers import AutoModelForCausalLM, BitsAndBytesConfig

import counterplay
from counterplay import InputError
from counterplay.backends import quantizing
from counterplay.backends.loading import BUILTIN, digest_weights, load_base, load_shape
from counterplay.backends.scoring import Example
from counterplay.core.sampling import Request
from counterplay.training.memory import Shape


@pytest.mark.parametrize("architecture", ["qwen2", "gpt2", "mamba"])
def test_the_gradient_and_the_samples_are_those_of_the_rounded_model(
    four_bit_bench, architecture, examples, plain_attention
):
    made = four_bit_bench(architecture)
    plain, sampler = made.plain("solver"), replace(made.policy.sampler, stop_tokens=frozenset())
    requests = [Request(("solver", None)[seed % 2], e.prompt, 3, seed) for seed, e in enumerate(examples[:4])]
    assert made.policy.network.packs == (architecture != "mamba")
    for each in (sampler, replace(sampler, paged=plain_attention, budget=99))[
        : 1 + made.policy.network.packs
    ]:
        for request, reply in zip(requests, each.sample(requests), strict=True):
            model = plain if request.adapter else made.base
            expected = made.logprobs(model, [Example(request.prompt, reply.ids)]).tolist()
            assert reply.logprobs == pytest.approx(expected, abs=1e-4)

    made.policy.backward("solver", examples, 1.0, lambda values, at: values.sum())  # after sampling
    made.logprobs(plain, examples).sum().backward()
    expected = made.plain_gradient(plain)
    assert (made.take_gradient("solver") - expected).norm() < 1e-4 * expected.norm()


def test_the_weights_take_what_a_dry_run_says_and_keep_one_digest():
    model = load_base("auditor-tiny", "cpu", four_bit=True)
    scales = [x.weight.quant_state.absmax for x in model.modules() if quantizing.is_packed(x)]
    held = sum(each.nbytes for each in (*model.parameters(), *scales))
    assert held == Shape.of("auditor-tiny").weight_bytes(4, four_bit=True)
    assert digest_weights(model) == digest_weights(load_base("auditor-tiny", "cpu", "bfloat16", True))
    assert digest_weights(model) != digest_weights(load_base("auditor-tiny", "cpu"))


def test_transposed_layers_are_unpacked_into_a_plain_model(tmp_path):
    model, ids = load_base("debate-tiny", "cpu", four_bit=True), torch.arange(5, 15)[None]
    expected = model(ids).logits
    quantizing.unpack(model, load_shape("debate-tiny"))
    model.save_pretrained(tmp_path)
    found = AutoModelForCausalLM.from_pretrained(tmp_path)(ids).logits
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.slow
def test_a_checkpoint_in_4_bits_trains_and_its_export_is_the_trained_model(train_small, tmp_path):
    source = shutil.copytree(BUILTIN / "auditor-tiny", tmp_path / "model")
    nested = BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=True)
    AutoModelForCausalLM.from_pretrained(
        BUILTIN / "auditor-tiny", quantization_config=nested
    ).save_pretrained(source)
    settings = {"model.name": str(source), "sandbox.reuse": False, "arm": "direct", "schedule.rounds": 1}
    settings |= {"tasks.loop_size": 2, "tasks.validation_size": 2, "tasks.keep_failing_references": True}
    folder = train_small(settings | {"update.learning_rate": 0.01, "warm_start.tasks": 0})
    counterplay.export(folder.path, out=tmp_path / "export")

    exported, base = AutoModelForCausalLM.from_pretrained(tmp_path / "export"), load_base(str(source), "cpu")
    ids = torch.arange(5, 15)[None]
    before = base(ids).logits
    base.load_adapter(str(folder.path / "adapters" / "solver"))
    assert not hasattr(exported.config, "quantization_config")
    torch.testing.assert_close(exported(ids).logits, base(ids).logits, atol=1e-3, rtol=1e-3)
    assert not torch.allclose(exported(ids).logits, before, atol=1e-2)
    with pytest.raises(InputError, match="stored in 4 bits"):
        train_small(settings | {"compute.sharded": True})


@pytest.mark.parametrize(
    ("table", "named"),
    [
        *(({"quant_method": method}, method) for method in ("awq", "gptq", "compressed-tensors", "fp8")),
        ({"quant_method": "bitsandbytes", "load_in_8bit": True}, "bitsandbytes in 8 bits"),
    ],
)
def test_other_quantized_checkpoints_are_refused_before_their_weights_are_read(tmp_path, table, named):
    config = json.loads((BUILTIN / "auditor-tiny" / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {"quantization_config": table}))
    with pytest.raises(InputError, match=rf"quantized by {named}.*model\.four_bit=true"):
        load_base(str(tmp_path))


def test_mxfp4_experts_load_in_the_bases_type(random_base, tmp_path):
    from safetensors.torch import load_file, save_file

    model = random_base("gpt_oss", intermediate_size=32, num_local_experts=4, head_dim=8)
    model.config.quantization_config = {"quant_method": "mxfp4"}
    model.save_pretrained(tmp_path)
    weights = load_file(tmp_path / "model.safetensors")
    for key in [key for key in weights if key.endswith("_proj") and ".experts." in key]:
        experts, _, outputs = weights.pop(key).shape
        weights[f"{key}_blocks"] = torch.full((experts, outputs, 1, 16), 0x22, dtype=torch.uint8)  # 1.0 twice
        weights[f"{key}_scales"] = torch.full((experts, outputs, 1), 126, dtype=torch.uint8)  # times 2 ** -1
    save_file(weights, tmp_path / "model.safetensors", {"format": "pt"})
    loaded = load_base(str(tmp_path), "cpu")
    assert loaded.model.layers[0].mlp.experts.down_proj.unique().tolist() == [0.5]
    assert loaded(torch.tensor([[5, 6]])).logits.isfinite().all()


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setattr(quantizing, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"counterplay\[4bit\]"):
        load_base("auditor-tiny", four_bit=True)
