"""A base sharded between two real processes, against plain transformers and PEFT in one."""

import pytest
import torch

from counterplay.backends.scoring import Example
from counterplay.core.sampling import Written

pytestmark = pytest.mark.slow


def test_ranks_with_unequal_shares_hold_half_of_the_base_and_find_what_one_would(bench, sharded, examples):
    # Gemma's first trial breaks off inside a layer, and it then trains on plain rows.
    benches = [bench(kind, hidden_size=64, intermediate_size=512) for kind in ("llama", "gemma2")]
    for rank in sharded(benches, 2, "cpu"):
        for made, found in zip(benches, rank, strict=True):
            plain, whole = made.plain("solver"), sum(weight.nbytes for weight in made.base.parameters())
            # gloo may briefly keep the summed gradient, which is 0.08. A gathered layer would be far more.
            assert found["held"] / whole == pytest.approx(0.52, abs=0.1)
            made.logprobs(plain, examples).sum().backward()
            expected = made.plain_gradient(plain)
            assert (found["gradient"] - expected).norm() < 1e-4 * expected.norm()
            for example, reply in zip(examples, found["replies"], strict=False):
                logprobs = made.logprobs(plain, [Example(example.prompt, reply.ids)]).tolist()
                assert reply.logprobs == pytest.approx(logprobs, abs=1e-4)
            close = {"atol": 1e-4, "rtol": 1e-4}
            torch.testing.assert_close(found["by_one_rank"], made.logprobs(plain, examples[:2]), **close)
            features = made.policy.sampler.features([Written((5, 6, 7, 8, 9, 10), 2, 5)])
            torch.testing.assert_close(found["features"], features, **close)
