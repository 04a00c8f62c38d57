"""Triton kernels over the vocabulary. They read logits in the model's own type, and store no softmax."""
# mypy: ignore-errors
# Triton reads a kernel's annotations, and takes none but its own.

import torch
import triton
import triton.language as tl
from torch import Tensor

from counterplay.backends.draws import BLOCK

BLOCKS = 32
"""How many blocks of the vocabulary a program takes."""


def _block_totals(logits_RV: Tensor, temperature: float) -> Tensor:
    """Each block's logsumexp."""
    count, size = logits_RV.shape
    blocks = -(-size // BLOCK)
    totals_RK = logits_RV.new_empty(count, blocks, dtype=torch.float32)
    _totals[count, -(-blocks // BLOCKS)](logits_RV, totals_RK, 1 / temperature, size, blocks, BLOCKS, BLOCK)
    return totals_RK


@triton.jit
def _totals(logits, totals, scale, V: tl.constexpr, K: tl.constexpr, T: tl.constexpr, B: tl.constexpr):
    row, k = tl.program_id(0).to(tl.int64), tl.program_id(1) * T + tl.arange(0, T)
    v = k[:, None] * B + tl.arange(0, B)[None, :]
    x = tl.load(logits + row * V + v, v < V, float("-inf")).to(tl.float32) * scale
    most = tl.maximum(tl.max(x, 1), -1e30)  # a block may have no finite logit
    tl.store(totals + row * K + k, most + tl.log(tl.sum(tl.exp(x - most[:, None]), 1)), k < K)


def draw(logits_RV: Tensor, temperature: float, uniforms_R2: Tensor) -> tuple[Tensor, Tensor]:
    """As `draws.draw`, once for each row."""
    logits_RV, (count, size) = logits_RV.contiguous(), logits_RV.shape
    totals_RK = _block_totals(logits_RV, temperature)
    tokens_R, logprobs_R = totals_RK.new_empty(count, dtype=torch.int64), totals_RK.new_empty(count)
    blocks = totals_RK.shape[1]
    _draw[(count,)](
        *(logits_RV, totals_RK, uniforms_R2.contiguous(), tokens_R, logprobs_R, 1 / temperature),
        *(size, blocks, triton.next_power_of_2(blocks), BLOCK),
    )
    return tokens_R, logprobs_R


@triton.jit
def _draw(
    logits, totals, uniforms, tokens, logprobs, scale,
    V: tl.constexpr, K: tl.constexpr, PAD_K: tl.constexpr, B: tl.constexpr,
):  # fmt: skip
    row, k = tl.program_id(0).to(tl.int64), tl.arange(0, PAD_K)
    block, total = _invert(
        tl.load(totals + row * K + k, k < K, float("-inf")), k, tl.load(uniforms + 2 * row)
    )
    v = block * B + tl.arange(0, B)
    x = tl.load(logits + row * V + v, v < V, float("-inf")).to(tl.float32) * scale
    token, _ = _invert(x, v, tl.load(uniforms + 2 * row + 1))
    tl.store(tokens + row, token)
    tl.store(logprobs + row, tl.sum(tl.where(v == token, x, 0.0)) - total)


@triton.jit
def _invert(x, places, uniform):
    """The place at which the running sum of softmax(x) passes `uniform`, and x's logsumexp."""
    most = tl.max(x)
    weights = tl.exp(x - most)
    sums = tl.cumsum(weights.to(tl.float64), 0)  # in float32 the far tail would vanish
    total = tl.max(sums)
    place = tl.min(tl.where((sums > uniform * total) & (weights > 0), places, 1 << 30))
    return tl.where(place < 1 << 30, place, 0), most + tl.log(total.to(tl.float32))  # NaN passes nothing


class Picked(torch.autograd.Function):
    """The log-probabilities at some places of the flattened logits, of which no two are the same."""

    @staticmethod
    def forward(context, logits_NV: Tensor, places: Tensor, temperature: float) -> Tensor:
        logits_NV, rows = logits_NV.contiguous(), places // logits_NV.shape[1]
        totals_N = _block_totals(logits_NV, temperature).logsumexp(1)
        picked = logits_NV.take(places).float() / temperature - totals_N[rows]
        context.temperature = temperature
        context.save_for_backward(logits_NV, totals_N, places, rows, picked)
        return picked

    @staticmethod
    def backward(context, gradient: Tensor) -> tuple[Tensor, None, None]:
        logits_NV, totals_N, places, rows, picked = context.saved_tensors
        (count, size), gradient = logits_NV.shape, gradient / context.temperature
        weights_N = torch.zeros_like(totals_N).index_add_(0, rows, gradient)
        to_logits_NV = torch.empty_like(logits_NV)
        _spread[count, -(-size // (BLOCKS * BLOCK))](
            logits_NV, totals_N, weights_N, to_logits_NV, 1 / context.temperature, size, BLOCKS * BLOCK
        )
        # A likely token's two terms nearly cancel, so they are added before they are rounded.
        to_picked = gradient - weights_N[rows] * picked.exp()
        return to_logits_NV.put_(places, to_picked.to(logits_NV.dtype)), None, None


@triton.jit
def _spread(logits, totals, weights, results, scale, V: tl.constexpr, C: tl.constexpr):
    row, v = tl.program_id(0).to(tl.int64), tl.program_id(1) * C + tl.arange(0, C)
    x = tl.load(logits + row * V + v, v < V, 0.0).to(tl.float32) * scale
    tl.store(results + row * V + v, -tl.load(weights + row) * tl.exp(x - tl.load(totals + row)), v < V)
