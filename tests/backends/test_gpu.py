"""The GPU's paths against plain transformers and PEFT. In bfloat16 the yardstick is their own error."""

import random
from dataclasses import replace

import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention

from counterplay.backends.draws import Cutoff, draw
from counterplay.backends.learner import Optimizer
from counterplay.backends.packing import pack
from counterplay.backends.scoring import Example
from counterplay.core.sampling import Request

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")

PLAIN_ROWS = {"mistral", "gemma2", "bloom", "lfm2", "mamba"}
QWEN_HALF_BILLION = {
    "vocab_size": 151936,
    "hidden_size": 896,
    "intermediate_size": 4864,
    "num_hidden_layers": 24,
    "num_attention_heads": 14,
    "initializer_range": 0.02,
    "max_position_embeddings": 1024,
}


@pytest.fixture(params=[torch.float32, torch.bfloat16], ids=["float32", "bfloat16"])
def gpu(request):
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield "cuda", request.param


def assert_as_good(made, adapter, found, compute):
    """`compute` takes a plain model. Ours may be twice as far from float32 as that is in the base's type."""
    exact = compute(made.plain(adapter).float())
    theirs = (compute(made.plain(adapter)) - exact).norm() / exact.norm()
    ours = (found - exact).norm() / exact.norm()
    print(f"relative error: ours {ours:.2e}, plain {theirs:.2e}")
    assert ours <= 2 * theirs + 1e-4


def check_gradient(made, adapter, examples):
    count = sum(len(example.reply) for example in examples)
    weights = torch.randn(count, generator=torch.Generator().manual_seed(0)).cuda()

    def plain_gradient(model):
        (weights * made.logprobs(model, examples)).sum().backward()
        return made.plain_gradient(model)

    made.policy.backward(adapter, examples, 1.0, lambda values, at: (weights[at] * values).sum())
    assert_as_good(made, adapter, made.take_gradient(adapter), plain_gradient)


def check_sampler(made, adapter, prompts, limits):
    sampler = replace(made.policy.sampler, stop_tokens=frozenset())
    requests = [Request(adapter, prompts[i % len(prompts)], limit, i) for i, limit in enumerate(limits)]
    completions = sampler.sample(requests)
    sampled = [Example(r.prompt, c.ids) for r, c in zip(requests, completions, strict=True)]
    found = torch.tensor([value for completion in completions for value in completion.logprobs]).cuda()
    with torch.no_grad():
        assert_as_good(made, adapter, found, lambda model: made.logprobs(model, sampled))
    return sampled


def test_each_architecture_takes_its_path_and_agrees(bench, kind, gpu, examples):
    made = bench(kind, to=gpu)
    network = made.policy.network
    assert network.packs == (kind not in PLAIN_ROWS)
    assert network.sparse == (network.packs and network.dtype == torch.bfloat16)
    if kind != "mixtral":  # whether its experts can be recorded depends on the type and the card
        assert bool(made.policy.sampler.paged) == network.packs
    check_gradient(made, "solver", examples)
    check_sampler(made, "solver", [example.prompt for example in examples], range(3, 21))


def layer_names(made):
    with made.policy.adapters.learning("solver"):
        return {type(layer).__name__ for layer in made.policy.network.model.model.layers}


@pytest.mark.parametrize(
    ("architecture", "given"),
    [
        ("llama", {"attention_bias": True, "mlp_bias": True, "hidden_size": 160, "intermediate_size": 200}),
        ("llama", {"compute": {"recompute": True, "training_tokens": 24}, "num_hidden_layers": 3}),
        ("mistral", {"sliding_window": None, "adapters": (*"abcdefghi", "solver")}),
        ("qwen2", {"num_key_value_heads": 4, "adapters": ("solver",)}),
        ("qwen3", {"head_dim": 16}),
    ],
)
def test_fused_layers_agree(bench, gpu, examples, architecture, given):
    made = bench(architecture, to=gpu, **given)
    assert layer_names(made) == {"DenseLayer"}
    for seed in (7, 8):  # the stacks must follow a change of weights
        check_gradient(made, "solver", examples)
        check_sampler(made, "solver", [example.prompt for example in examples], range(3, 12))
        made.shake("solver", seed)
    with torch.no_grad():
        found = made.policy.logprobs("solver", examples, 0.7)
        assert_as_good(made, "solver", found, lambda model: made.logprobs(model, examples, 0.7))


def test_a_model_with_no_adapter_samples_continuously(bench, gpu, examples):
    made = bench(to=gpu, adapters=())
    assert made.policy.sampler.paged
    check_sampler(made, None, [example.prompt for example in examples], range(3, 12))


@pytest.mark.parametrize("architecture", ["llama", "qwen3"])
def test_small_updates_run_as_graphs_and_agree(bench, architecture):
    given = {"compute": {"training_tokens": 700}, "max_position_embeddings": 512, "head_dim": 16}
    made, rng = bench(architecture, to=("cuda", torch.bfloat16), longest=512, **given), random.Random(0)
    with made.policy.adapters.learning("solver"):  # as a profiler keeps one, through a frame
        old_graph = made.policy.network.hidden(*pack([(5, 6)], [0], 0, 9, torch.device("cuda")))
    for seed, replies in enumerate([2, 2, 3, 12, 7, 12, 2, 7]):
        prompt = tuple(rng.choices(range(61), k=40))
        examples = [
            Example(prompt, tuple(rng.choices(range(61), k=rng.randint(60, 99)))) for _ in range(replies)
        ]
        for adapter in ("solver", "auditor"):
            check_gradient(made, adapter, examples)
            made.shake(adapter, seed, 0.01)
    assert made.policy.scorer.graphed.has_recorded and old_graph.grad_fn


@pytest.mark.parametrize(
    ("heads", "key_heads", "key_size", "value_size"),
    [(2, 2, 64, 64), (6, 2, 24, 40), (4, 1, 128, 128), (1, 1, 256, 256)],
)
def test_the_tree_kernels_agree_with_a_mask(gpu, heads, key_heads, key_size, value_size):
    from counterplay.backends.attention import _by_blocks

    torch.manual_seed(0)
    prompts = [(1,) * 20 + (2 + group,) * (30 + 70 * group) for group in range(3)]
    sequences = [prompt + (9 + reply,) * (5 + 40 * reply) for prompt in prompts for reply in range(3)]
    [batch] = pack(
        sequences, [len(each) for each in prompts for _ in range(3)], 430, 9999, torch.device(gpu[0])
    )
    assert len(batch.ids_BL) > 1
    count, visible = batch.ids_BL.numel(), torch.block_diag(*batch.visible_BLL())
    shapes = [(heads, key_size), (key_heads, key_size), (key_heads, value_size), (heads, value_size)]
    *given, gradient = (torch.randn(count, *shape).to(*gpu) for shape in shapes)

    def plain(query, key, value, scale):
        by_head = (x.transpose(0, 1) for x in (query, key, value))
        return scaled_dot_product_attention(*by_head, visible, scale=scale, enable_gqa=True).transpose(0, 1)

    def outputs(attend, dtype):
        inputs = [x.to(dtype).detach().requires_grad_() for x in given]
        result = attend(*inputs, 0.2)
        return result, *torch.autograd.grad(result, inputs, gradient.to(dtype))

    for ours, exact in zip(outputs(_by_blocks(batch), gpu[1]), outputs(plain, torch.float64), strict=True):
        assert (ours - exact).norm() <= max(torch.finfo(gpu[1]).eps, 1e-5) * exact.norm()


def test_fused_layers_that_fail_their_trial_are_left_out(bench, examples, monkeypatch):
    from counterplay.backends import dense_kernels

    right = dense_kernels.gate
    monkeypatch.setattr(dense_kernels, "gate", lambda *given: -right(*given))
    made = bench(to=("cuda",))
    assert layer_names(made) == {"LlamaDecoderLayer"} and made.policy.sampler.paged
    check_gradient(made, "solver", examples)


@pytest.mark.parametrize("size", [61, 50257])
def test_the_logit_kernels_agree_with_a_softmax(gpu, size):
    from counterplay.backends import logit_kernels

    torch.manual_seed(0)
    logits = (4 * torch.randn(6, size)).to(*gpu)
    logits[0, 7] = 24  # nearly certain, so its gradient is a small difference
    logits[1, 3:-3] = -torch.inf
    exact = logits.double().requires_grad_()
    logprobs = (exact / 0.8).log_softmax(1)

    uniforms = torch.rand(6, 2, dtype=torch.float64).cuda()
    tokens, drawn = logit_kernels.draw(logits, 0.8, uniforms)
    assert torch.equal(tokens, draw(exact, 0.8, torch.arange(6).cuda(), uniforms)[0])
    torch.testing.assert_close(drawn, logprobs.gather(1, tokens[:, None])[:, 0].float(), atol=1e-4, rtol=0)
    assert logit_kernels.draw(logits * torch.nan, 0.8, uniforms)[0].max() < size

    places = torch.tensor([7, size + 1, 2 * size, 2 * size + 9, 6 * size - 1]).cuda()
    weights = torch.randn(5).cuda()
    picked = logit_kernels.Picked.apply(logits.requires_grad_(), places, 0.8)
    torch.testing.assert_close(picked, logprobs.take(places).float(), atol=1e-4, rtol=0)
    for each in (picked, logprobs.take(places)):
        (weights * each).sum().backward()
    torch.testing.assert_close(logits.grad.double(), exact.grad, atol=2e-5, rtol=0.01)


@pytest.mark.parametrize("architecture", ["llama", "gpt2"])
def test_rows_join_and_leave_while_the_cache_grows(bench, gpu, architecture):
    made = bench(architecture, to=gpu, max_position_embeddings=600)
    # The long prompt's replies reach the end of the context.
    check_sampler(made, "solver", [(5, 6, 7), (8,) * 590], [*(2 + i % 9 for i in range(140)), 580, 30, 300])


def test_the_replies_are_those_of_a_cpu(bench, examples):
    requests = [Request("solver", e.prompt, 5 + seed, seed) for seed, e in enumerate(examples * 3)]
    on_cpu, on_gpu = (
        replace(bench(to=(device,)).policy.sampler, stop_tokens=frozenset(range(4))).sample(requests)
        for device in ("cpu", "cuda")
    )
    assert {completion.finished for completion in on_cpu} == {True, False}
    assert [(c.ids, c.finished) for c in on_gpu] == [(c.ids, c.finished) for c in on_cpu]


@pytest.mark.slow
def test_at_a_real_shape_after_updates_and_switches_of_role(bench):
    prompts = [tuple(range(start, 150_000, 587)) for start in (3, 4)]
    made = bench("qwen2", to=("cuda", torch.bfloat16), shaken=False, longest=1024, **QWEN_HALF_BILLION)
    assert made.policy.network.sparse and made.policy.sampler.paged and made.policy.network.rotary
    assert "forward" in vars(made.policy.network.model.model.layers[0].mlp)
    assert layer_names(made) == {"DenseLayer"}
    for adapter in ("solver", "auditor", "solver", "auditor"):
        sampled = check_sampler(made, adapter, prompts, range(72, 129, 8))
        check_gradient(made, adapter, sampled)
        made.policy.backward(adapter, sampled, 1.0, lambda values, at: -values.mean())
        assert Optimizer(made.policy.adapters, adapter, 1.0).step(1e-4)


def test_an_update_that_does_not_fit_is_retried_with_the_same_gradient(bench):
    made = bench(
        to=("cuda",),
        hidden_size=512,
        intermediate_size=8192,
        num_hidden_layers=16,
        initializer_range=0.02,
        max_position_embeddings=2048,
    )
    examples = [Example((5 + i,) * 512, tuple(range(60)) * 25) for i in range(3)]
    made.policy.backward("solver", examples, 1.0, lambda values, at: values.sum())
    expected = made.take_gradient("solver")
    torch.cuda.empty_cache()
    room = torch.cuda.memory_reserved() + 2e9  # one sequence's activations take over 3 GB
    torch.cuda.set_per_process_memory_fraction(room / torch.cuda.mem_get_info()[1])
    try:
        made.policy.backward("solver", examples, 1.0, lambda values, at: values.sum())
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert made.policy.scorer.recomputes
    assert (made.take_gradient("solver") - expected).norm() < 1e-3 * expected.norm()


@pytest.mark.parametrize(("heads", "key_heads", "size"), [(4, 4, 64), (14, 2, 24), (4, 2, 128)])
@pytest.mark.parametrize("longest", [200, 2100])
def test_the_attention_kernel_keeps_to_its_contract(plain_attention, heads, key_heads, size, longest):
    from counterplay.backends.kernels import paged_attention

    torch.manual_seed(0)
    new = torch.randn(4, heads + 2 * key_heads, size).cuda().split([heads, key_heads, key_heads], 1)
    table = (4 + torch.randperm(5 * longest)).view(5, longest).int().cuda()
    rows = torch.tensor([[4, 0, 2, 2], [longest, 0, 64, 65], [1, 0, 3, 2]]).cuda().unbind()
    theirs = torch.randn(2, 4 + 5 * longest, key_heads, size).cuda()
    ours = theirs.clone()
    found = paged_attention(new, ours.unbind(), table, rows, 0.3)
    torch.testing.assert_close(found, plain_attention(new, theirs, table, rows, 0.3), atol=1e-4, rtol=1e-4)
    assert torch.equal(ours, theirs)


def test_a_sampler_that_runs_out_of_memory_goes_on_with_less(bench):
    made = bench(to=("cuda",), head_dim=256, num_hidden_layers=8, max_position_embeddings=512)
    sampler = replace(made.policy.sampler, stop_tokens=frozenset())
    requests = [Request("solver", (5 + seed % 50, 6 + seed // 50) * 200, 4, seed) for seed in range(200)]
    expected = [each.ids for each in replace(sampler, budget=8192).sample(requests)]
    torch.cuda.empty_cache()
    room = torch.cuda.memory_reserved() + 1e9  # these prompts' keys and values take 2.6 GB
    torch.cuda.set_per_process_memory_fraction(room / torch.cuda.mem_get_info()[1])
    try:
        found = [each.ids for each in sampler.sample(requests)]
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert sum(a == b for a, b in zip(found, expected, strict=True)) >= 198  # rounding may tip a draw


def test_adapters_share_a_batch(bench, examples):
    names = ["solver", None, "auditor"]
    requests = [Request(names[seed % 3], e.prompt, 9, seed) for seed, e in enumerate(examples * 5)]
    on_cpu, on_gpu = (
        bench("qwen2", to=(device,)).policy.sampler.sample(requests) for device in ("cpu", "cuda")
    )
    for ours, theirs in zip(on_gpu, on_cpu, strict=True):
        assert ours.logprobs == pytest.approx(theirs.logprobs, abs=1e-3)


@pytest.mark.parametrize("cutoff", [{"top_k": 20}, {"top_p": 0.8}, {"top_k": 20, "top_p": 0.8}], ids=str)
@pytest.mark.parametrize("vocabulary", [61, 151936])  # torch sorts long rows with other kernels
def test_top_k_and_top_p_inside_the_graph(bench, examples, cutoff, vocabulary):
    policy = bench(to=("cuda",), temperature=0.7, cutoff=cutoff, vocab_size=vocabulary).policy
    assert policy.sampler.paged
    requests = [Request("solver", e.prompt, 20, seed) for seed, e in enumerate(examples * 3)]
    completions = policy.sampler.sample(requests)
    sampled = [Example(r.prompt, c.ids) for r, c in zip(requests, completions, strict=True)]
    drawn = torch.tensor([value for completion in completions for value in completion.logprobs]).cuda()
    trained = policy.backward("solver", sampled, 0.7, lambda values, at: values.sum(), Cutoff(**cutoff))
    assert ((drawn - trained).abs() < 1e-3).float().mean() > 0.99  # rounding may move the cut by a token
    assert (drawn - policy.logprobs("solver", sampled, 0.7)).mean() > 0.005
    assert all(weight.grad.isfinite().all() for weight in policy.adapters.parameters("solver").values())
