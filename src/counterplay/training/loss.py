"""The token-level clipped policy gradient, and the KL estimate."""

import torch
from torch import Tensor

MAX_LOG_RATIO = 20.0
"""Beyond this a ratio would overflow, so its token gets no gradient."""


def clipped_loss(logprobs_N: Tensor, sampled_N: Tensor, advantages_N: Tensor, clip: float) -> Tensor:
    """`sampled_N` holds the sampler's log-probabilities, so the ratio corrects for any gap to the trainer."""
    ratio_N = _ratio(logprobs_N, sampled_N)
    return -torch.minimum(ratio_N * advantages_N, ratio_N.clamp(1 - clip, 1 + clip) * advantages_N)


def kl_estimate(logprobs_N: Tensor, sampled_N: Tensor, reference_N: Tensor) -> Tensor:
    """Unbiased for each token's KL(policy, reference), and never negative.

    The ratio is about 1, but without it the gradient would be that of KL(reference, policy).
    """
    log_ratio_N = (reference_N - logprobs_N).clamp(max=MAX_LOG_RATIO)
    return _ratio(logprobs_N, sampled_N) * (log_ratio_N.expm1() - log_ratio_N)


def _ratio(logprobs_N: Tensor, sampled_N: Tensor) -> Tensor:
    return (logprobs_N - sampled_N).clamp(max=MAX_LOG_RATIO).exp()
