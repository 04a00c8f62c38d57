"""The ways to train a large model, on a GPU, against plain transformers and PEFT."""

from dataclasses import replace

import pytest
import torch

from counterplay.backends.learner import Optimizer
from counterplay.backends.scoring import Example
from counterplay.core.sampling import Request

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")

WIDER = {"hidden_size": 256, "intermediate_size": 512, "initializer_range": 0.05}


@pytest.fixture(params=["float32", "bfloat16"])
def dtype(request):
    return request.param


def assert_as_good(made, adapter, found, compute):
    """Ours may be three times as far from float32 as a plain model is in the base's type."""
    exact = compute(made.plain(adapter).float())
    theirs = (compute(made.plain(adapter)).float() - exact).norm() / exact.norm()
    ours = (found.to(exact) - exact).norm() / exact.norm()
    print(f"relative error: ours {ours:.2e}, plain {theirs:.2e}")
    assert ours <= 3 * theirs + 1e-3


def gradient_of(made, examples):
    def compute(model):
        made.logprobs(model, examples).sum().backward()
        return made.plain_gradient(model)

    return compute


def check_through_updates(made, examples):
    """A graph that was recorded before an update must read the weights after it."""
    policy, sampler = made.policy, replace(made.policy.sampler, stop_tokens=frozenset())
    assert sampler.paged
    for _ in range(2):
        for adapter in ("solver", None):
            requests = [Request(adapter, e.prompt, 5 + seed, seed) for seed, e in enumerate(examples * 2)]
            replies = sampler.sample(requests)
            drawn = [Example(r.prompt, c.ids) for r, c in zip(requests, replies, strict=True)]
            found = torch.tensor([value for reply in replies for value in reply.logprobs])
            assert_as_good(made, adapter, found, lambda model, drawn=drawn: made.logprobs(model, drawn))
        policy.backward("solver", examples, 1.0, lambda values, at: values.sum())
        assert_as_good(made, "solver", made.take_gradient("solver"), gradient_of(made, examples))
        policy.backward("solver", examples, 1.0, lambda values, at: -values.sum())
        assert Optimizer(policy.adapters, "solver", 1.0).step(2e-3)


def test_a_4_bit_base_samples_continuously_and_learns(four_bit_bench, examples, dtype):
    pytest.importorskip("bitsandbytes")
    check_through_updates(four_bit_bench("qwen2", "cuda", dtype, **WIDER), examples)


@pytest.mark.parametrize(("inputs", "outputs", "kind"), [(128, 64, "nf4"), (1920, 5120, "fp4")])
def test_the_4_bit_product_is_that_of_the_unpacked_matrix(inputs, outputs, kind):
    bnb = pytest.importorskip("bitsandbytes")
    from counterplay.backends.packed_product import multiplier

    torch.manual_seed(0)
    layer = bnb.nn.Linear4bit(inputs, outputs, True, torch.bfloat16, False, kind)
    layer.weight.data *= torch.rand(outputs, inputs // 64).repeat_interleave(64, 1)  # so that scales differ
    layer = layer.requires_grad_(False).cuda()
    layer.bias.data = layer.bias.data.bfloat16()
    matrix = bnb.functional.dequantize_4bit(layer.weight, layer.weight.quant_state).float()
    assert (multiply := multiplier(layer)) is not layer
    for rows in (1, 16, 17, 64, 65):
        x = torch.randn(rows, 2 * inputs).to("cuda", torch.bfloat16)[:, :inputs]
        exact = x.float() @ matrix.T + layer.bias
        assert (multiply(x) - exact).norm() < 0.006 * exact.norm()


def test_all_weights_sample_continuously_and_learn(whole_bench, examples, dtype):
    made = whole_bench("qwen2", to=("cuda", getattr(torch, dtype)), tie_word_embeddings=True, **WIDER)
    check_through_updates(made, examples)


@pytest.mark.parametrize(("count", "device"), [(1, "cuda"), (2, "cuda:0")], ids=["nccl", "two-on-one-card"])
def test_sharded_ranks_give_the_plain_gradient(bench, sharded, examples, count, device):
    benches = [bench(to=("cuda", dtype), **WIDER) for dtype in (torch.float32, torch.bfloat16)]
    for rank in sharded(benches, count, device):
        for made, found in zip(benches, rank, strict=True):
            assert_as_good(made, "solver", found["gradient"], gradient_of(made, examples))
            assert found["held"] < (1 / count + 0.1) * sum(each.nbytes for each in made.base.parameters())
