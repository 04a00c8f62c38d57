"""From logits to tokens. A reply's random numbers come from its own seed, whatever else is in the batch."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

BLOCK = 128


@dataclass(frozen=True)
class Cutoff:
    """Top-k, and then top-p of what that leaves, as in transformers and vLLM."""

    top_k: int = 0
    top_p: float = 1.0

    def drops(self, logits_RV: Tensor) -> Tensor:
        """Which tokens cannot be drawn. Equal logits share their fate, so no order among them matters."""
        logits_RV = logits_RV.detach()
        if 0 < self.top_k < logits_RV.shape[1]:
            best_RK = logits_RV.topk(self.top_k).values
        else:
            best_RK = logits_RV.sort(descending=True).values
        if self.top_p == 1:
            return logits_RV < best_RK[:, -1:]
        last_R1 = (best_RK.softmax(-1).cumsum(-1)[:, :-1] < self.top_p).sum(-1, keepdim=True)
        return logits_RV < best_RK.gather(1, last_R1)


WHOLE = Cutoff()


def uniforms(seeds: Sequence[int] | np.ndarray, count: int, skipped: np.ndarray | int = 0) -> np.ndarray:
    """For each seed, its next `count` pairs of numbers in [0, 1).

    By SplitMix64, since numpy has no batch of generators.
    """
    places = np.arange(1, 2 * count + 1) + 2 * np.reshape(skipped, (-1, 1))
    bits = np.array(seeds, dtype=np.uint64)[:, None] + places.astype(np.uint64) * np.uint64(
        0x9E3779B97F4A7C15
    )
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    bits = (bits ^ (bits >> np.uint64(31))) >> np.uint64(11)
    return np.reshape(bits / 2.0**53, (len(seeds), count, 2))


def tempered(logits: Tensor, temperature: float) -> Tensor:
    """Dividing by 1 would cost a pass over the largest tensor of a step, and another on the way back."""
    return logits if temperature == 1 else logits / temperature


def draw(
    logits_RV: Tensor, temperature: float, rows_N: Tensor, uniforms_N2: Tensor, cutoff: Cutoff = WHOLE
) -> tuple[Tensor, Tensor]:
    """A token from the distribution of each of `rows_N`, and its log-probability.

    A block of the vocabulary is drawn first, then a token in it, so no running sum is long.
    """
    size = logits_RV.shape[1]
    if cutoff != WHOLE:
        logits_RV = logits_RV.masked_fill(cutoff.drops(tempered(logits_RV, temperature)), -torch.inf)
    if size % BLOCK:
        logits_RV = torch.nn.functional.pad(logits_RV, (0, -size % BLOCK), value=-torch.inf)
    chances_RKB = tempered(logits_RV, temperature).softmax(-1).unflatten(1, (-1, BLOCK))
    blocks_N = _invert(chances_RKB.sum(-1)[rows_N], uniforms_N2[:, :1])
    chances_NB = chances_RKB[rows_N, blocks_N]
    inside_N = _invert(chances_NB, uniforms_N2[:, 1:])
    tokens_N = (blocks_N * BLOCK + inside_N).clamp_(max=size - 1)  # NaN logits must not give a wild token
    return tokens_N, chances_NB.gather(1, inside_N[:, None])[:, 0].log()


def _invert(weights_NK: Tensor, uniforms_N1: Tensor) -> Tensor:
    # In float32 the far tail would vanish from the running sum.
    sums_NK = weights_NK.cumsum(-1, dtype=torch.float64)
    found_N1 = torch.searchsorted(sums_NK, uniforms_N1 * sums_NK[:, -1:], right=True)
    return found_N1[:, 0].clamp_(max=weights_NK.shape[1] - 1)
