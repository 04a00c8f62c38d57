"""Every path gives what plain transformers and PEFT give, and each architecture takes the path it should."""

from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

from counterplay.backends import adapters
from counterplay.backends.decoding import InPlaceDecoder, OwnCacheDecoder, UncachedDecoder
from counterplay.backends.exporting import save_merged
from counterplay.backends.learner import AdapterLearner, Optimizer
from counterplay.backends.loading import load_base
from counterplay.backends.scoring import Example
from counterplay.core.sampling import Request

PLAIN_ROWS = {"mistral", "gemma2", "bloom", "lfm2", "mamba"}


def check_sampler(made, sampler, adapter, examples):
    requests = [Request(adapter, e.prompt, 3 + 2 * seed, seed) for seed, e in enumerate(examples)]
    completions = sampler.sample(requests)
    sampled = [Example(r.prompt, c.ids) for r, c in zip(requests, completions, strict=True)]
    logprobs = torch.tensor([value for completion in completions for value in completion.logprobs])
    assert len({len(completion.ids) for completion in completions}) > 3, "rows must end at different times"
    with torch.no_grad():
        plain = made.logprobs(made.plain(adapter), sampled, sampler.temperature)
    assert_close(logprobs, plain, atol=1e-4, rtol=0)
    assert_close(logprobs, made.policy.logprobs(adapter, sampled, sampler.temperature), atol=1e-4, rtol=0)


def check_gradient(made, examples):
    plain = made.plain("solver")
    expected = made.logprobs(plain, examples, 0.7)
    weights = torch.randn(len(expected), generator=torch.Generator().manual_seed(0))
    (weights * expected).sum().backward()

    found = made.policy.backward("solver", examples, 0.7, lambda values, at: (weights[at] * values).sum())

    assert_close(found, expected.detach(), atol=1e-4, rtol=0)
    gradient = made.plain_gradient(plain)
    assert (made.take_gradient("solver") - gradient).norm() < 1e-4 * gradient.norm()


def test_it_takes_the_fastest_path_that_is_right(bench, kind):
    policy = bench(kind).policy
    assert policy.network.splits
    assert policy.network.packs == (kind not in PLAIN_ROWS)
    assert policy.sampler.decoder is (OwnCacheDecoder if kind in PLAIN_ROWS else InPlaceDecoder)


def test_the_gradient_is_the_plain_one(bench, kind, examples):
    check_gradient(bench(kind), examples)


def test_the_sampler_agrees_with_the_trainer_and_with_peft(bench, kind, examples):
    made = bench(kind, temperature=0.7)
    for adapter in ("solver", None, "auditor"):
        check_sampler(made, made.policy.sampler, adapter, examples)


@pytest.mark.parametrize("architecture", ["llama", "qwen2", "gpt2"])
def test_a_wide_model_attends_sparsely(bench, architecture, examples):
    made = bench(architecture, hidden_size=256, initializer_range=0.05, compute={"training_tokens": 40})
    assert made.policy.network.sparse
    check_gradient(made, examples)
    check_sampler(made, made.policy.sampler, "solver", examples)


MAMBA = {"mamba_n_heads": 4, "mamba_d_state": 4, "mamba_chunk_size": 8, "mamba_d_ssm": 32}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
DELTA_NET = {"linear_key_head_dim": 8, "linear_value_head_dim": 8, "linear_num_key_heads": 2}
MORE = {
    "qwen3": (True, {"head_dim": 8}),
    "qwen2_moe": (True, EXPERTS | {"shared_expert_intermediate_size": 16, "num_hidden_layers": 4}),
    "phi3": (True, {}),
    "gemma3_text": (True, {"head_dim": 8, "sliding_window": 100}),
    "gpt_neox": (True, {}),
    "opt": (True, {"ffn_dim": 48, "word_embed_proj_dim": 16}),
    "falcon": (False, {}),
    "gpt_oss": (False, {"head_dim": 8, "num_local_experts": 4, "num_experts_per_tok": 2}),
    "qwen3_5_text": (
        False,
        DELTA_NET | {"head_dim": 8, "layer_types": ["linear_attention", "full_attention"]},
    ),
    "jamba": (False, {"attn_layer_period": 2, "attn_layer_offset": 1, "num_experts": 1}),
    "falcon_h1": (False, MAMBA),
}


@pytest.mark.slow
@pytest.mark.parametrize("architecture", MORE)
def test_more_architectures(bench, architecture, examples):
    packs, shape = MORE[architecture]
    made = bench(architecture, **shape)
    assert made.policy.sampler.decoder is (InPlaceDecoder if packs else OwnCacheDecoder)
    check_gradient(made, examples)
    check_sampler(made, made.policy.sampler, "solver", examples)


def test_sampling_without_a_cache(bench, examples):
    made = bench("mistral")
    check_sampler(made, replace(made.policy.sampler, decoder=UncachedDecoder), "solver", examples)


def test_a_head_that_we_cannot_reproduce_is_left_to_the_model(bench, random_base, examples):
    def sharpen(module, inputs, output):
        output.logits = output.logits * 2

    base = random_base("llama")
    base.register_forward_hook(sharpen)
    made = bench(base)
    assert not made.policy.network.splits
    check_gradient(made, examples)
    check_sampler(made, made.policy.sampler, "solver", examples)


@pytest.mark.parametrize(("longest", "packs"), [(20, True), (21, False)])
def test_a_window_rules_out_packing_only_if_a_sequence_can_pass_it(bench, longest, packs):
    made = bench("mistral", sliding_window=20, longest=longest)
    assert made.policy.network.packs == packs
    # Should a prompt be longer than was foreseen, its reply is cut off before it is computed wrongly.
    sampler, prompt = replace(made.policy.sampler, stop_tokens=frozenset()), tuple(range(3, 19))
    [completion] = sampler.sample([Request(None, prompt, 12, 0)])
    assert len(completion.ids) == (4 if packs else 12)
    plain = made.logprobs(made.base, [Example(prompt, completion.ids)])
    assert_close(torch.tensor(completion.logprobs), plain, atol=1e-4, rtol=0)


def test_a_soft_cap_on_attention_is_kept(bench, random_base, examples, tmp_path):
    random_base("gemma2", attn_logit_softcapping=0.1).save_pretrained(tmp_path)
    made = bench(load_base(str(tmp_path), "cpu"))
    eager = AutoModelForCausalLM.from_pretrained(tmp_path, attn_implementation="eager")
    assert_close(made.policy.logprobs(None, examples, 1.0), made.logprobs(eager, examples), atol=1e-4, rtol=0)
    check_sampler(made, made.policy.sampler, "solver", examples)


@pytest.mark.parametrize(("longest", "factor"), [(16, 1.0), (64, 9.0)])
def test_long_rope_does_not_depend_on_the_batch(bench, random_base, longest, factor):
    def base(short, long):
        factors = {"rope_type": "longrope", "short_factor": [short] * 4, "long_factor": [long] * 4}
        return random_base("phi3", original_max_position_embeddings=16, rope_parameters=factors)

    made = bench(base(1.0, 9.0), longest=longest)
    short, long = Example((3, 4, 5), (6, 7, 8)), Example((9, 10) * 20, (11,))
    expected = made.logprobs(base(factor, factor), [short])
    for batch in ([short], [short, long], [short]):
        assert_close(made.policy.logprobs(None, batch, 1.0)[:3], expected, atol=1e-4, rtol=0)
    assert made.policy.network.context == longest


TOWER = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
PER_LAYER = {"vocab_size_per_layer_input": 61, "hidden_size_per_layer_input": 8}
WRAPPERS = {
    "gemma3": ("gemma3_text", {"head_dim": 8}),
    "gemma4": ("gemma4_text", {"head_dim": 8, "global_head_dim": 8, "pad_token_id": 0} | PER_LAYER),
    "mistral3": ("mistral", {"sliding_window": None}),
}


@pytest.mark.parametrize(
    "wrapper", ["mistral3", *(pytest.param(each, marks=pytest.mark.slow) for each in ("gemma3", "gemma4"))]
)
def test_a_model_with_a_vision_tower_trains_its_text_layers(bench, random_base, wrapper, examples, tmp_path):
    kind, shape = WRAPPERS[wrapper]
    text = random_base(kind, **shape).config.to_dict()
    config = AutoConfig.for_model(wrapper, text_config=text, vision_config=dict(TOWER))
    AutoModelForImageTextToText.from_config(config).save_pretrained(tmp_path / "base")
    (tmp_path / "base/preprocessor_config.json").write_text("{}")
    made = bench(load_base(str(tmp_path / "base"), "cpu"))
    assert all(".language_model." in name for name in made.policy.adapters.parameters("solver"))
    check_gradient(made, examples)
    check_sampler(made, made.policy.sampler, "solver", examples)

    save_merged(tmp_path, made.base, *made.policy.adapters.to_files("solver").values())
    exported = made.logprobs(load_base(str(tmp_path), "cpu"), examples)
    assert_close(exported, made.policy.logprobs("solver", examples, 1.0), atol=1e-4, rtol=0)
    assert (tmp_path / "preprocessor_config.json").read_text() == "{}"


@pytest.mark.parametrize("wrapper", ["gemma3", pytest.param("gemma4", marks=pytest.mark.slow)])
def test_a_checkpoint_with_adapters_on_the_tower_resumes(bench, random_base, wrapper, examples, monkeypatch):
    kind, shape = WRAPPERS[wrapper]
    text = random_base(kind, **shape).config.to_dict()
    config = AutoConfig.for_model(wrapper, text_config=text, vision_config=dict(TOWER))
    base = AutoModelForImageTextToText.from_config(config).requires_grad_(False)

    def learner():
        policy = bench(base, adapters=["solver"]).policy
        return AdapterLearner(policy, {}, {"solver": Optimizer(policy.adapters, "solver", 1.0)}, None)

    def step(each):
        each.policy.backward("solver", examples, 1.0, lambda logprobs, _: -logprobs.sum())
        assert each.optimizers["solver"].step(0.01)
        return each.policy.adapters.parameters("solver")

    new = learner()
    linear = [path for path, x in base.named_modules() if type(x) is torch.nn.Linear and path != "lm_head"]
    monkeypatch.setattr(adapters, "_targets", lambda _: linear)
    old = learner()
    assert any("vision" in name for name in step(old))
    new.load(old.save(optimizer=True), optimizer=True)
    # Before a step, since the fused kernel checks no shape.
    moments = new.optimizers["solver"]._adam.state
    assert all(state["exp_avg"].shape == getattr(weight, "shape", None) for weight, state in moments.items())
    found, expected = step(new), step(old)
    assert_close(found, {name: expected[name] for name in found})
