import pytest
import torch
from torch.testing import assert_close

from counterplay.backends.layers import FEW_ROWS, Blocked, merge
from counterplay.backends.scoring import Example
from counterplay.core.sampling import Request

REQUESTS = [Request("solver", (5, 6, 7), 8, seed) for seed in range(4)]


def test_a_new_adapter_changes_nothing_and_is_a_function_of_the_seed(bench, examples):
    first = bench(shaken=False).policy
    assert_close(first.logprobs("solver", examples, 1.0), first.logprobs(None, examples, 1.0))
    second = bench(shaken=False, adapters=["critic", "extra", "solver"]).policy
    assert first.to_files(["solver"]) == second.to_files(["solver"])


def test_an_adapter_may_have_any_name(bench, examples):
    made = bench(adapters=["training", "a.b"])
    plain = made.logprobs(made.plain("a.b"), examples).detach()
    assert_close(made.policy.logprobs("a.b", examples, 1.0), plain, atol=1e-4, rtol=0)


def test_a_policy_may_have_no_adapter(bench):
    made = bench(adapters=[])
    [reply] = made.policy.sampler.sample([Request(None, (5, 6), 6, 0)])
    assert_close(torch.tensor(reply.logprobs), made.logprobs(made.base, [Example((5, 6), reply.ids)]))


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
@pytest.mark.parametrize("architecture", ["qwen2", "gpt2", "cohere"])
@pytest.mark.parametrize("prompt_tokens", [3, FEW_ROWS + 1])
def test_a_wide_model_samples_from_blocked_weights_as_peft_would(bench, architecture, prompt_tokens):
    wide = {"hidden_size": 512, "vocab_size": 512, "max_position_embeddings": 300, "initializer_range": 0.05}
    made, prompt = bench(architecture, longest=300, **wide), tuple(range(5, 5 + prompt_tokens))
    model, examples = made.policy.network.model, [Example(prompt, (7, 8))]
    with made.policy.adapters.frozen("solver"):
        blocked = [module for module in model.modules() if isinstance(module, Blocked)]
        assert len(blocked) > 1 and model.get_output_embeddings() in blocked
    for update in range(2):
        made.shake("solver", update, 0.01)
        replies = made.policy.sampler.sample([Request("solver", prompt, 4, seed) for seed in range(3)])
        plain = made.logprobs(made.plain("solver"), [Example(prompt, reply.ids) for reply in replies])
        found = torch.tensor([each for reply in replies for each in reply.logprobs])
        assert_close(found, plain.detach(), atol=2e-4, rtol=0)
    made.policy.backward("solver", examples, 1.0, lambda logprobs, places: logprobs.sum())
    made.logprobs(plain := made.plain("solver"), examples).sum().backward()
    expected = made.plain_gradient(plain)
    assert (made.take_gradient("solver") - expected).norm() < 1e-3 * expected.norm()


def test_loading_an_adapter_reaches_the_sampler(bench):
    policy = bench().policy
    before = policy.sampler.sample(REQUESTS)
    wanted = policy.sampler.sample([Request("auditor", r.prompt, r.max_tokens, r.seed) for r in REQUESTS])
    assert policy.sampler.sample(REQUESTS) == before != wanted
    policy.adapters.load("solver", policy.adapters.to_files("auditor")["adapter_model.safetensors"])
    assert policy.sampler.sample(REQUESTS) == wanted


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_fifty_weight_syncs_leave_the_base_as_it_was(bench, dtype):
    made = bench(to=(dtype,))
    for seed in range(50):
        made.shake("solver", seed, 0.01)
        made.policy.sampler.sample([Request("solver", (5, 6), 1, seed)])
    now = {k.replace(".base_layer", ""): v for k, v in made.policy.network.model.state_dict().items()}
    assert all(torch.equal(now[name], weight) for name, weight in made.base.state_dict().items())
    assert {weight.dtype for weight in made.policy.adapters.parameters("solver").values()} == {torch.float32}


@pytest.mark.parametrize("architecture", ["llama", "gpt2"])
def test_merging_in_bfloat16_keeps_an_adapter_that_rounding_would_erase(bench, architecture):
    made = bench(architecture, to=(torch.bfloat16,), shaken=False, hidden_size=128)
    made.shake("solver", 0, 1e-4)
    with made.policy.adapters.frozen("solver", merge=False):
        layers = [module for module in made.policy.network.model.modules() if hasattr(module, "down")]
    base = torch.cat([layer.matrix.flatten() for layer in layers]).float()
    wanted = torch.cat([(layer.scale * layer.up @ layer.down).flatten() for layer in layers]).detach()

    def kept(weights):
        return ((weights.float() - base) @ wanted / wanted.square().sum()).item()

    assert kept((base + wanted).bfloat16()) < 0.3
    assert kept(torch.cat([layer.weight.flatten() for layer in merge(layers)])) == pytest.approx(1, abs=0.1)
