"""Continuous batching on a CPU, with plain attention for the GPU's kernel, against whole batches."""

import random
from dataclasses import replace

import pytest
import torch

from counterplay.backends import batching, paging
from counterplay.backends.scoring import Example
from counterplay.core.judging import OneJudge
from counterplay.core.sampling import Request
from counterplay.errors import CounterplayError
from counterplay.judges.local import LocalJudge


@pytest.fixture(autouse=True)
def _small_batches(monkeypatch):
    monkeypatch.setattr(batching, "SIZES", (2, 4, 8, 16, 1024))


@pytest.fixture
def requests(examples):
    rng = random.Random(0)
    adapters = ["solver", "auditor", None]
    mixed = [Request(rng.choice(adapters), e.prompt, rng.randint(1, 30), n) for n, e in enumerate(examples)]
    return [*mixed, Request("solver", (7,) * 60, 20, 0), Request("solver", (7,) * 64, 20, 0)]


def assert_equal(found, expected):
    assert [(each.ids, each.finished) for each in found] == [(each.ids, each.finished) for each in expected]
    for ours, theirs in zip(found, expected, strict=True):
        assert ours.logprobs == pytest.approx(theirs.logprobs, abs=1e-4)


@pytest.mark.parametrize(("architecture", "budget"), [("qwen2", 4096), ("gpt2", 4096), ("llama", 110)])
def test_adapters_share_a_batch_and_no_reply_changes(bench, plain_attention, requests, architecture, budget):
    whole = replace(bench(architecture, temperature=0.7).policy.sampler, stop_tokens=frozenset({3, 4}))
    expected = whole.sample(requests)
    sampler = replace(whole, paged=plain_attention, budget=budget)
    assert {each.finished for each in expected} == {True, False}
    assert_equal(sampler.sample(requests), expected)
    assert_equal(whole.sample(requests), expected)  # though the weights have moved into the stacks
    assert sampler.stream._cache.used == 0 and sampler.stream._cache.size <= budget


def test_top_k_and_top_p_cut_the_same_tokens(bench, plain_attention, requests):
    whole = bench(cutoff={"top_k": 5, "top_p": 0.7}).policy.sampler
    assert_equal(replace(whole, paged=plain_attention, budget=4096).sample(requests), whole.sample(requests))


def test_rows_that_outgrow_the_cache_wait_and_go_on_where_they_were(bench, plain_attention):
    whole = replace(bench().policy.sampler, stop_tokens=frozenset())
    requests = [Request("solver", (5, 6), 60, seed) for seed in range(3)]
    sampler = replace(whole, paged=plain_attention, budget=110)
    assert_equal(sampler.sample(requests), whole.sample(requests))
    assert sampler.stream._cache.size <= 110


def test_a_cache_that_has_grown_large_has_little_to_spare(bench, plain_attention):
    cache = paging.PagedCache(bench().policy.network, plain_attention, 8000)
    for needed in range(100, 8001, 100):
        cache.reserve(needed)
        assert needed <= cache.size <= needed + 1000
    assert cache.moves <= 12  # each one records the graphs anew


def test_a_late_request_ends_before_an_early_one_and_an_update_reaches_both(bench, plain_attention):
    made, ended = bench(), []
    stream = replace(made.policy.sampler, paged=plain_attention, budget=999, stop_tokens=frozenset()).stream
    stream.submit(Request("solver", (5, 6), 50, 0), ended.append)
    assert stream.work() and stream.work()
    before = made.plain("solver")
    made.shake("solver", 5)
    stream.submit(Request("solver", (7, 8), 3, 1), ended.append)
    while stream.work():
        pass
    late, early = ended
    with torch.no_grad():
        old = made.logprobs(before, [Example((5, 6), early.ids)]).tolist()
        new = made.logprobs(made.plain("solver"), [Example((7, 8), late.ids)]).tolist()
    assert late.logprobs == pytest.approx(new, abs=1e-4)
    assert early.logprobs[:8] == pytest.approx(old[:8], abs=1e-4) and early.logprobs != pytest.approx(
        old, abs=0.1
    )


def test_running_out_of_memory_shrinks_the_batch_and_changes_no_reply(bench, plain_attention, requests):
    policy, most = bench().policy, [4]
    expected = policy.sampler.sample(requests)

    def check(module, inputs):
        if inputs[0].shape[1] == 1 and len(inputs[0]) > most[0]:
            raise torch.OutOfMemoryError

    policy.network.model.get_input_embeddings().register_forward_pre_hook(check)
    sampler = replace(policy.sampler, paged=plain_attention, budget=4096)
    assert_equal(sampler.sample(requests), expected)
    most[0] = 0
    with pytest.raises(CounterplayError, match=r"sampling\.prompt_tokens"):
        sampler.sample(requests)
    assert not sampler.stream.work()


def test_asking_an_empty_cache_for_room_does_not_shrink_it_again(bench, plain_attention, requests):
    sampler = replace(bench().policy.sampler, paged=plain_attention, budget=4096)
    sampler.sample(requests)
    cache = sampler.stream._cache
    half = cache.size // 2
    assert sampler.scorer.make_room() and not sampler.scorer.make_room()
    assert cache.budget == half > 1


def test_a_judge_keeps_one_cache_and_an_update_can_free_it_and_the_players(
    bench, plain_attention, requests, monkeypatch
):
    caches, build = [], paging.PagedCache.__init__
    monkeypatch.setattr(
        paging.PagedCache, "__init__", lambda *given: caches.append(given[0]) or build(*given)
    )
    policy = bench().policy
    policy = replace(policy, sampler=replace(policy.sampler, paged=plain_attention, budget=4096))
    policy.sampler.sample(requests)
    judge = LocalJudge(policy, OneJudge(max_tokens=2), 0)
    for _ in range(3):
        judge._write([(5, 6)], 2)
    assert policy.scorer.make_room()
    assert [cache.size for cache in caches] == [0, 0]
