"""All weights trained. The oracle is plain transformers with the same weights."""

import copy
from dataclasses import replace

import pytest
import torch

from counterplay.backends.learner import Optimizer
from counterplay.backends.scoring import Example
from counterplay.core.sampling import Request, Written


@pytest.mark.parametrize("architecture", ["qwen2", "gpt2", "gemma2", "mixtral"])  # two tie their heads
def test_every_weight_gets_the_plain_gradient(whole_bench, architecture, examples, monkeypatch):
    monkeypatch.setattr("counterplay.backends.scoring.CHUNK_LOGITS", {"cpu": 61 * 7})
    made = whole_bench(architecture, compute={"training_tokens": 24, "recompute": architecture == "gpt2"})
    plain = made.plain("solver")
    made.logprobs(plain, examples, 0.7).sum().backward()
    made.policy.backward("solver", examples, 0.7, lambda values, at: values.sum())
    found = made.policy.adapters.parameters("solver")
    for name, weight in plain.named_parameters():
        assert (found[name].grad - weight.grad).norm() <= 1e-3 * weight.grad.norm() + 1e-4, name


def test_the_base_and_the_start_stay_as_they_were(whole_bench, bench, examples, plain_attention):
    made = whole_bench(adapters=("solver", "start"))
    policy, start = made.policy, made.plain("solver")
    policy.adapters.from_files("start", policy.to_files(["solver"]), "solver")
    policy.backward("solver", examples, 1.0, lambda values, at: values.sum())
    assert Optimizer(policy.adapters, "solver", 1.0).step(0.05)

    models = {None: made.base, "start": start, "solver": made.plain("solver")}
    scores = {name: policy.logprobs(name, examples, 1.0) for name in models}
    assert (
        (scores["solver"] - scores["start"]).abs().mean()
        > 0.1
        < (scores["start"] - scores[None]).abs().mean()
    )
    batched = replace(policy.sampler, paged=plain_attention, budget=99)
    for name, model in models.items():
        torch.testing.assert_close(scores[name], made.logprobs(model, examples), atol=1e-4, rtol=1e-4)
        for sampler in (policy.sampler, batched):
            [reply] = sampler.sample([Request(name, (5, 6, 7), 4, 0)])
            expected = made.logprobs(model, [Example((5, 6, 7), reply.ids)]).tolist()
            assert reply.logprobs == pytest.approx(expected, abs=1e-4)
    replies = [Written((5, 6, 7, 8, 9, 10), 2, 5)]
    assert torch.equal(policy.sampler.features(replies), bench().policy.sampler.features(replies))


def test_steps_too_small_for_bfloat16_add_up(whole_bench, examples):
    made = whole_bench(to=(torch.bfloat16,), shaken=False)
    policy, optimizer = made.policy, Optimizer(made.policy.adapters, "solver", 1.0)
    norm = policy.network.model.model.norm.weight  # near 1, where bfloat16's values are 0.004 or more apart
    moved, before = [], copy.deepcopy(norm.data)
    for _ in range(12):
        policy.backward("solver", examples, 1.0, lambda values, at: -values.sum())
        optimizer.step(5e-4)
        moved.append((norm != before).float().mean())
    assert norm.dtype == torch.bfloat16 and moved[0] == 0 and moved[-1] > 0.5
