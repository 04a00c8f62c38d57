import math
from collections import Counter
from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close
from transformers import TopKLogitsWarper, TopPLogitsWarper

from counterplay.backends.draws import Cutoff, draw, uniforms
from counterplay.backends.scoring import Example
from counterplay.core.sampling import Completion, Request


def requests_for(examples, max_tokens=10):
    return [Request("solver", example.prompt, max_tokens, seed) for seed, example in enumerate(examples * 3)]


@pytest.fixture
def coin(bench, random_base):
    """A model whose logits are always [0, ln 2], from a checkpoint that asks for greedy decoding."""
    base = random_base("llama")
    base.lm_head = torch.nn.Linear(32, 61).requires_grad_(False)
    base.lm_head.weight.zero_()
    base.lm_head.bias.fill_(-100)[10:12] = torch.tensor([0, math.log(2)])
    base.generation_config.update(do_sample=True, top_k=1, repetition_penalty=5.0)
    return bench(base, temperature=0.5).policy


def test_temperature_alone_shapes_the_distribution(coin):
    completions = coin.sampler.sample([Request("solver", (10, 11), 20, seed) for seed in range(200)])
    chances = {10: 0.2, 11: 0.8}
    tokens = [token for completion in completions for token in completion.ids]
    assert tokens.count(11) / len(tokens) == pytest.approx(0.8, abs=0.02)
    assert [math.exp(value) for c in completions for value in c.logprobs] == pytest.approx(
        [chances[token] for token in tokens], abs=1e-6
    )
    assert_close(coin.logprobs("solver", [Example((10,), (11, 10))], 0.5).exp(), torch.tensor([0.8, 0.2]))


@pytest.mark.parametrize(("top_k", "top_p"), [(5, 1.0), (0, 0.6), (8, 0.7), (1000, 0.9), (0, 1e-9)])
def test_top_k_and_top_p_are_those_of_transformers_in_sampler_and_trainer(bench, examples, top_k, top_p):
    made = bench(temperature=0.7, cutoff={"top_k": top_k, "top_p": top_p})
    requests, plain, expected = requests_for(examples, 5)[:9], made.plain("solver"), []
    completions = made.policy.sampler.sample(requests)
    sampled = [Example(r.prompt, c.ids) for r, c in zip(requests, completions, strict=True)]
    for each in sampled:
        logits = plain(torch.tensor([each.prompt + each.reply])).logits[0, len(each.prompt) - 1 : -1] / 0.7
        kept = TopPLogitsWarper(top_p)(None, TopKLogitsWarper(top_k or 61)(None, logits))
        expected += kept.log_softmax(-1)[range(len(each.reply)), each.reply]
    expected = torch.stack(expected)
    expected.sum().backward()

    cutoff = made.policy.sampler.cutoff
    trained = made.policy.backward("solver", sampled, 0.7, lambda values, at: values.sum(), cutoff)
    for found in (trained, torch.tensor([value for each in completions for value in each.logprobs])):
        assert_close(found, expected.detach(), atol=1e-4, rtol=0)
    assert_close(made.take_gradient("solver"), made.plain_gradient(plain), atol=1e-3, rtol=1e-3)


def test_a_token_that_has_left_the_top_k_keeps_a_probability(coin):
    found = coin.logprobs("solver", [Example((10,), (11, 10))], 0.5, Cutoff(top_k=1))
    assert_close(found.exp(), torch.tensor([1.0, 0.2]))


def test_draws_follow_the_distribution_across_blocks_and_beyond_any_top_k():
    logits = torch.randn(1, 300, generator=torch.Generator().manual_seed(0)) / 2
    logits[0, [0, 127, 128]] = -torch.inf
    numbers = torch.from_numpy(uniforms(range(300), 200)).flatten(0, 1)
    tokens, logprobs = draw(logits, 1.0, torch.zeros(len(numbers), dtype=torch.long), numbers)
    counts, expected = torch.bincount(tokens, minlength=300), logits[0].softmax(-1) * len(numbers)
    assert torch.equal(counts > 0, expected > 0)
    assert ((counts - expected) ** 2 / expected).nansum() < 296 + 4 * math.sqrt(2 * 296)  # chi-squared
    assert_close(logprobs, logits[0].log_softmax(-1)[tokens])


@pytest.mark.parametrize("architecture", ["llama", "mistral"])
def test_a_reply_does_not_depend_on_its_batch(bench, examples, architecture):
    # So cold that replies stay equal for a while, and share a row until they fork.
    sampler = replace(bench(architecture, temperature=0.2).policy.sampler, stop_tokens=frozenset(range(6)))
    requests = requests_for(examples)
    alone = [sampler.sample([request])[0].ids for request in requests]
    assert max(Counter((r.prompt, ids[:2]) for r, ids in zip(requests, alone, strict=True)).values()) > 2
    assert len(set(alone)) > 10
    for budget in (10_000, 100):
        assert [each.ids for each in replace(sampler, budget=budget).sample(requests)] == alone


def test_a_prompt_is_prefilled_once_and_finished_rows_are_dropped(bench):
    policy = bench().policy
    sizes = []
    embedding = policy.network.model.get_input_embeddings()
    embedding.register_forward_pre_hook(lambda _, inputs: sizes.append(inputs[0].numel()))
    sampler = replace(policy.sampler, stop_tokens=frozenset(), temperature=100.0)
    sampler.sample([Request("solver", tuple(range(9)), limit, 7 * limit) for limit in (2, 3, 5)])
    assert sizes == [9, 3, 2, 1, 1]


def test_equal_replies_are_computed_once(bench):
    policy = bench().policy
    sizes = []
    embedding = policy.network.model.get_input_embeddings()
    embedding.register_forward_pre_hook(lambda _, inputs: sizes.append(inputs[0].numel()))
    replace(policy.sampler, stop_tokens=frozenset()).sample([Request("solver", (3, 4), 4, 0)] * 8)
    assert sizes == [2, 1, 1, 1]


def test_a_reply_ends_at_its_stop_token_or_is_cut_off(bench, examples):
    stops = frozenset(range(8))
    completions = replace(bench().policy.sampler, stop_tokens=stops).sample(requests_for(examples, 6))
    assert {completion.finished for completion in completions} == {True, False}
    for completion in completions:
        assert not stops & set(completion.ids[:-1])
        assert completion.finished == (completion.ids[-1] in stops)
        assert completion.finished or len(completion.ids) == 6
        assert len(completion.logprobs) == len(completion.ids)


def test_no_reply_passes_the_context(bench):
    sampler = replace(bench("gpt2").policy.sampler, stop_tokens=frozenset())
    full, near, short = sampler.sample([Request(None, (3,) * length, 9, 0) for length in (64, 61, 2)])
    assert (full, len(near.ids), len(short.ids)) == (Completion((), (), False), 3, 9)


def test_nothing_to_sample(bench):
    assert bench().policy.sampler.sample([]) == []
