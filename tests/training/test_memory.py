"""The estimate of an update's memory, against what autograd really keeps."""

import pytest
import torch
from transformers import AutoModelForCausalLM, Qwen3Config

from counterplay.backends.chat import Chat
from counterplay.backends.loading import load_tokenizer
from counterplay.backends.policy import build_policy
from counterplay.backends.scoring import Example
from counterplay.recipes.schema import Recipe
from counterplay.training.memory import GB, Demand, Shape, estimate


def test_the_activations_are_within_a_third_of_the_estimate():
    """A CPU keeps more than a GPU, which has one kernel for each norm and for the gate."""
    sizes = {
        "hidden_size": 256,
        "intermediate_size": 1024,
        "num_attention_heads": 4,
        "num_key_value_heads": 1,
    }
    base = AutoModelForCausalLM.from_config(
        Qwen3Config(**sizes, head_dim=64, num_hidden_layers=4, vocab_size=64)
    )
    recipe = Recipe(model={"name": "random", "rank": 4})
    estimated = estimate(recipe, Shape(base), Demand(1, 40, 40), torch.device("cpu"), 1e9, 4).update * GB
    policy = build_policy(
        recipe, base.requires_grad_(False), Chat(load_tokenizer("auditor-tiny")), ["solver"], 64
    )
    weights, kept = {each.untyped_storage().data_ptr() for each in base.parameters()}, {}

    def keep(tensor):
        kept[tensor.untyped_storage().data_ptr()] = tensor
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        policy.backward("solver", [Example((5,) * 11, (6,) * 30)], 1.0, lambda values, at: values.sum())
    real = sum(each.untyped_storage().nbytes() for place, each in kept.items() if place not in weights)
    print(real / estimated)
    assert real == pytest.approx(estimated, rel=1 / 3)


def test_steps_that_are_played_ahead_count_towards_the_cache():
    with torch.device("meta"):
        shape = Shape(AutoModelForCausalLM.from_config(Qwen3Config(num_hidden_layers=2)))

    def cache(tokens, **compute):
        recipe = Recipe(model={"name": "random"}, compute={"sampling_tokens": 80_000, **compute})
        return estimate(recipe, shape, Demand(1, tokens, 100), torch.device("cuda"), 85e9, 2).cache

    assert cache(5_000) < cache(5_000, staleness=2) == cache(15_000)
    assert cache(5_000, staleness=16) == cache(10**6) == pytest.approx(80_000 * 2 * 2 * 4096 * 2 / GB)
