"""Running out of memory costs time and changes no result. Hooks stand in for a GPU that is too small."""

from dataclasses import replace

import pytest
import torch

from counterplay.core.sampling import Request
from counterplay.errors import CounterplayError

NO_HANDLE = "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"


def total(logprobs, places):
    return logprobs.sum()


def run_out(policy, when, error=torch.OutOfMemoryError):
    """Fail each pass through the model for which `when(ids)` holds."""

    def check(module, inputs):
        if when(inputs[0]):
            raise error

    policy.network.model.get_input_embeddings().register_forward_pre_hook(check)


@pytest.mark.parametrize("error", [torch.OutOfMemoryError, RuntimeError(NO_HANDLE)])
def test_a_failed_attempt_leaves_nothing_in_the_gradient(bench, examples, error):
    roomy, tight = bench(), bench(compute={"training_tokens": 30})
    for made in (roomy, tight):
        made.policy.backward("solver", examples[:2], 1.0, total)  # an earlier share of the step must survive
    failures = iter([False, True])  # after one micro-batch has been added in
    run_out(tight.policy, lambda ids: next(failures, False), error)
    for made in (roomy, tight):
        made.policy.backward("solver", examples, 1.0, total)
    assert tight.policy.scorer.budget == 20
    expected = roomy.take_gradient("solver")
    assert (tight.take_gradient("solver") - expected).norm() < 1e-5 * expected.norm()


@pytest.mark.parametrize("architecture", ["llama", "gpt2", "mistral", "mamba"])
def test_recomputing_keeps_less_and_gives_the_same_gradient(bench, examples, architecture):
    made, kept, gradients = bench(architecture), [], []

    def count(tensor):
        kept[-1] += tensor.numel()
        return tensor

    for recomputes in (False, True):
        made.policy.scorer.recomputes = recomputes
        kept.append(0)
        with torch.autograd.graph.saved_tensors_hooks(count, lambda tensor: tensor):
            made.policy.backward("solver", examples, 1.0, total)
        gradients.append(made.take_gradient("solver"))
    assert kept[1] < kept[0] / 2
    torch.testing.assert_close(*gradients)


def test_another_failure_is_not_tried_again(bench, examples):
    policy = bench().policy
    run_out(policy, lambda ids: True, RuntimeError("CUDA error: an illegal memory access was encountered"))
    with pytest.raises(RuntimeError, match="illegal"):
        policy.backward("solver", examples, 1.0, total)
    assert not policy.scorer.recomputes


def test_when_nothing_fits_the_cure_is_named(bench, examples):
    policy = bench().policy
    run_out(policy, lambda ids: True)
    with pytest.raises(CounterplayError, match=r"sampling\.prompt_tokens"):
        policy.backward("solver", examples, 1.0, total)
    assert (policy.scorer.budget, policy.scorer.recomputes) == (18, True)
    with pytest.raises(CounterplayError, match=r"sampling\.prompt_tokens"):
        policy.sampler.sample([Request("solver", (5, 6), 3, seed) for seed in range(3)])


def test_the_sampler_splits_a_batch_that_does_not_fit(bench, examples):
    policy = bench().policy
    sampler = replace(policy.sampler, stop_tokens=frozenset())
    requests = [Request("solver", example.prompt, 5, seed) for seed, example in enumerate(examples)]
    expected = [completion.ids for completion in sampler.sample(requests)]
    run_out(policy, lambda ids: len(ids) > 3)
    assert [completion.ids for completion in sampler.sample(requests)] == expected
