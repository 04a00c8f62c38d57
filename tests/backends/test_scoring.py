import random
from contextlib import nullcontext

import pytest
import torch
from torch.testing import assert_close

from counterplay.backends.graphed_body import GraphedBody
from counterplay.backends.scoring import Example


def total(logprobs, places):
    return logprobs.sum()


def test_a_short_prompt_scores_alike_alone_and_beside_a_long_one(bench):
    policy = bench("gpt2").policy
    short, long = Example((5, 6), (7, 8, 9)), Example(tuple(range(3, 40)), (4, 4))
    assert_close(policy.logprobs("solver", [long, short], 1.0)[2:], policy.logprobs("solver", [short], 1.0))


def test_dropout_is_off_even_for_a_model_that_came_in_training_mode(bench, random_base, examples):
    policy = bench(random_base("gpt2", resid_pdrop=0.5, attn_pdrop=0.5).train()).policy
    assert policy.network.packs
    first, second = (policy.backward("solver", examples, 1.0, total) for _ in range(2))
    assert torch.equal(first, second)


@pytest.mark.parametrize("architecture", ["gpt2", "mistral"])
def test_a_pad_token_that_is_also_eos_is_scored_like_any_other(bench, architecture):
    made = bench(architecture, pad_token_id=0, eos_token_id=0)
    examples = [Example((0, 5, 0), (6, 0)), Example((7, 0, 8, 9, 0), (3, 4, 5, 0)), Example((0,), (0,))]
    plain = made.logprobs(made.plain("solver"), examples).detach()
    assert_close(made.policy.logprobs("solver", examples, 1.0), plain, atol=1e-4, rtol=0)


def test_a_large_vocabulary_gets_logits_for_reply_tokens_only_and_in_chunks(bench):
    made = bench(vocab_size=150_000, hidden_size=8, num_attention_heads=2, max_position_embeddings=256)
    examples = [Example(tuple(range(1000, 1050)), tuple(range(start, start + 60))) for start in (5, 149_000)]
    rows = []
    head = made.policy.network.model.get_output_embeddings()
    head.register_forward_pre_hook(lambda _, inputs: rows.append(len(inputs[0])))

    found = made.policy.backward("solver", examples, 1.0, total)

    assert sum(rows) == 119  # the prompt's last token serves both replies
    assert max(rows) * 150_000 * 4 < 40e6
    plain = made.plain("solver")
    expected = made.logprobs(plain, examples)
    expected.sum().backward()
    assert_close(found, expected.detach(), atol=1e-4, rtol=0)
    gradient = made.plain_gradient(plain)
    assert (made.take_gradient("solver") - gradient).norm() < 1e-4 * gradient.norm()


def test_an_empty_reply_adds_nothing(bench):
    policy, example = bench().policy, Example((5, 6), (7, 8))
    alone = policy.logprobs("solver", [example], 1.0)
    assert_close(policy.backward("solver", [Example((9,), ()), example], 1.0, total), alone)
    assert len(policy.logprobs("solver", [], 1.0)) == 0


def test_a_body_that_is_padded_for_graphs_gives_the_same_gradient(bench):
    made, rng = bench(hidden_size=64, compute={"training_tokens": 40}), random.Random(0)
    policy, graphed = made.policy, GraphedBody(made.policy.network, 10**6, nullcontext)
    for replies in (1, 1, 5, 2):
        examples = [Example((5, 6, 7), tuple(rng.choices(range(61), k=25))) for _ in range(replies)]
        for adapter in ("solver", "auditor"):
            found = []
            for policy.scorer.graphed in (None, graphed):
                logprobs = policy.backward(
                    adapter, examples, 1.0, lambda values, at: (values * at.cos()).sum()
                )
                found.append((logprobs, made.take_gradient(adapter)))
            torch.testing.assert_close(*found, atol=1e-4, rtol=1e-4)
    assert graphed.has_recorded
