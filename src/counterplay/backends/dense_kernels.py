"""Triton kernels for all that lies between a dense layer's matrix products. `dense.py` has the scheme.

`both` is a stack's product: each token's outputs, and then its bottlenecks. A program takes N tokens.
"""
# mypy: ignore-errors
# Triton reads a kernel's annotations, and takes none but its own.

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from counterplay.backends.stacking import Stack

TOKENS = 16


class Stream(NamedTuple):
    """The residual stream, and what the next norm would make of it, short of the division."""

    x_ND: Tensor
    weighted_ND: Tensor | None
    squares_NP: Tensor | None
    """The sum of a token's squares, in parts."""


def _columns(count: int) -> int:
    """Few tokens are spread over more programs."""
    return 64 if count <= 512 else 128


def _stacked(stack: Stack, both: Tensor, choices_N: Tensor) -> tuple:
    outputs, necks = stack.up_OK.shape
    given = (both, stack.up_OK, stack.bias, choices_N, int(len(choices_N) > 1), stack.scale)
    return *given, outputs, necks, *stack.shape[1:]


def _normed(squares_NP: Tensor, norm: torch.nn.RMSNorm) -> tuple:
    parts = squares_NP.shape[1]
    return squares_NP, norm.eps, len(norm.weight), parts, 1 << (parts - 1).bit_length()


@triton.jit
def _output(
    n, count, c, inside, place, inverse, both, ups, bias, choices, stride, scale,
    OUTPUTS: tl.constexpr, NECKS: tl.constexpr, ADAPTERS: tl.constexpr, RANK: tl.constexpr,
):  # fmt: skip
    """Columns `c`, which are those of the stack's layer at `place`, with each token's adapter added."""
    rows, choice = both + n * (OUTPUTS + NECKS), tl.load(choices + n * stride, n < count, -1)
    y = tl.load(rows + c[None, :], (n < count) & inside[None, :], 0.0).to(tl.float32)
    for first in tl.static_range(0, ADAPTERS * RANK, 32):
        k = first + tl.arange(0, 32)[None, :]
        at, is_neck = place * ADAPTERS * RANK + k, k < ADAPTERS * RANK
        neck = tl.load(rows + OUTPUTS + at, (n < count) & is_neck, 0.0)
        neck = tl.where(k // RANK == choice, neck, 0.0).to(neck.dtype)
        up = tl.load(ups + c[:, None] * NECKS + at, inside[:, None] & is_neck, 0.0)
        y += scale * tl.dot(neck, tl.trans(up), input_precision="ieee")
    y *= inverse
    if bias is not None:
        y += tl.load(bias + c, inside, 0.0).to(tl.float32)[None, :]
    return y


@triton.jit
def _inverse_rms(n, count, squares, eps, D: tl.constexpr, PARTS: tl.constexpr, PAD: tl.constexpr):
    p = tl.arange(0, PAD)[None, :]
    total = tl.sum(tl.load(squares + n * PARTS + p, (n < count) & (p < PARTS), 0.0), 1, keep_dims=True)
    return tl.rsqrt(total / D + eps)


def residual(x_ND: Tensor, norm: torch.nn.RMSNorm | None, *added: Stack | Tensor) -> Stream:
    """`added` is a stack, its product and the choices of adapters, or nothing."""
    count, width = x_ND.shape
    columns = _columns(count)
    parts = -(-width // columns)
    stream = Stream(
        torch.empty_like(x_ND) if added else x_ND,
        norm and torch.empty_like(x_ND),
        norm and x_ND.new_empty(count, parts, dtype=torch.float32),
    )
    stacked = _stacked(*added) if added else (None, None, None, None, 0, 0.0, width, 0, 0, 0)
    _residual[-(-count // TOKENS), parts](
        x_ND, norm and norm.weight, *stream, count, *stacked, parts, TOKENS, columns
    )
    return stream


@triton.jit(do_not_specialize=["count", "stride"])
def _residual(
    xs, weights, new_xs, weighted, squares, count, both, ups, bias, choices, stride, scale,
    OUTPUTS: tl.constexpr, NECKS: tl.constexpr, ADAPTERS: tl.constexpr, RANK: tl.constexpr,
    PARTS: tl.constexpr, N: tl.constexpr, C: tl.constexpr,
):  # fmt: skip
    n = tl.program_id(0).to(tl.int64) * N + tl.arange(0, N)[:, None]
    c = tl.program_id(1) * C + tl.arange(0, C)
    at, inside = n * OUTPUTS + c[None, :], (n < count) & (c[None, :] < OUTPUTS)
    x = tl.load(xs + at, inside, 0.0)
    if weights is not None:
        weight = tl.load(weights + c, c < OUTPUTS, 0.0).to(tl.float32)[None, :]
    if both is not None:
        y = _output(
            n, count, c, c < OUTPUTS, 0, 1.0, both, ups, bias, choices, stride, scale,
            OUTPUTS, NECKS, ADAPTERS, RANK,
        )  # fmt: skip
        x = (x.to(tl.float32) + y).to(x.dtype)
        tl.store(new_xs + at, x, inside)
    if weights is not None:
        exact = x.to(tl.float32)
        tl.store(weighted + at, exact * weight, inside)
        tl.store(squares + n * PARTS + tl.program_id(1), tl.sum(exact * exact, 1, keep_dims=True), n < count)


def norm_gradient(x_ND: Tensor, norm: torch.nn.RMSNorm, to_weighted_ND: Tensor, past_ND: Tensor) -> Tensor:
    """The stream's: through the norm's weight and its division, plus the gradient that goes past the norm."""
    (count, width), to_x_ND = x_ND.shape, torch.empty_like(x_ND)
    given = x_ND, norm.weight, to_weighted_ND, past_ND.contiguous(), to_x_ND, norm.eps
    _norm_gradient[(count,)](*given, width, 1 << (width - 1).bit_length(), num_warps=8)
    return to_x_ND


@triton.jit
def _norm_gradient(xs, weights, to_weighted, past, to_xs, eps, D: tl.constexpr, PAD: tl.constexpr):
    i = tl.arange(0, PAD)
    at = tl.program_id(0).to(tl.int64) * D + i
    x = tl.load(xs + at, i < D, 0.0).to(tl.float32)
    direct = tl.load(to_weighted + at, i < D, 0.0).to(tl.float32) * tl.load(weights + i, i < D, 0.0)
    total = tl.load(past + at, i < D, 0.0).to(tl.float32) + direct
    tl.store(to_xs + at, total - x * (tl.sum(direct * x) / (tl.sum(x * x) + D * eps)), i < D)


def gate(
    stack: Stack,
    both: Tensor,
    choices_N: Tensor,
    squares_NP: Tensor,
    norm: torch.nn.RMSNorm,
    gradient_NI: Tensor | None = None,
) -> Tensor:
    """SwiGLU. Given its gradient, that of `both`, with the bottlenecks' columns left to fill."""
    count, width, columns = len(both), stack.sizes[0], _columns(len(both))
    result = both.new_empty(count, width) if gradient_NI is None else torch.empty_like(both)
    _gate[-(-count // TOKENS), -(-width // columns)](
        *(result, gradient_NI, count, *_stacked(stack, both, choices_N), *_normed(squares_NP, norm)),
        *(TOKENS, columns),
    )
    return result


@triton.jit(do_not_specialize=["count", "stride"])
def _gate(
    results, gradients, count, both, ups, bias, choices, stride, scale,
    OUTPUTS: tl.constexpr, NECKS: tl.constexpr, ADAPTERS: tl.constexpr, RANK: tl.constexpr,
    squares, eps, D: tl.constexpr, PARTS: tl.constexpr, PAD: tl.constexpr, N: tl.constexpr, C: tl.constexpr,
):  # fmt: skip
    WIDTH: tl.constexpr = OUTPUTS // 2
    n = tl.program_id(0).to(tl.int64) * N + tl.arange(0, N)[:, None]
    c = tl.program_id(1) * C + tl.arange(0, C)
    inside, inverse = (n < count) & (c[None, :] < WIDTH), _inverse_rms(n, count, squares, eps, D, PARTS, PAD)
    gate = _output(
        n, count, c, c < WIDTH, 0, inverse, both, ups, bias, choices, stride, scale,
        OUTPUTS, NECKS, ADAPTERS, RANK,
    )  # fmt: skip
    up = _output(
        n, count, WIDTH + c, c < WIDTH, 1, inverse, both, ups, bias, choices, stride, scale,
        OUTPUTS, NECKS, ADAPTERS, RANK,
    )  # fmt: skip
    opening = tl.sigmoid(gate)
    if gradients is None:
        tl.store(results + n * WIDTH + c[None, :], gate * opening * up, inside)
    else:
        gradient = tl.load(gradients + n * WIDTH + c[None, :], inside, 0.0).to(tl.float32) * inverse
        to_gate = results + n * (OUTPUTS + NECKS) + c[None, :]
        tl.store(to_gate, gradient * up * opening * (1 + gate * (1 - opening)), inside)
        tl.store(to_gate + WIDTH, gradient * gate * opening, inside)


def heads(
    stack: Stack,
    both: Tensor,
    choices_N: Tensor,
    squares_NP: Tensor,
    norm: torch.nn.RMSNorm,
    angles: tuple[Tensor, Tensor] | tuple[None, None],
    found: list[Tensor],
    back: bool = False,
) -> None:
    """From `both` to `found`: queries, keys and values by (token, head, channel). Or the gradients, back.

    Queries and keys are turned by the `angles`, which are cosines and sines.
    """
    count, half = len(both), found[0].shape[2] // 2
    queries, keys = found[0].shape[1], found[1].shape[1]
    _heads[-(-count // TOKENS), queries + 2 * keys](
        *(*found, *angles, count, *_stacked(stack, both, choices_N), *_normed(squares_NP, norm)),
        *(queries, keys, half, max(16, 1 << (half - 1).bit_length()), TOKENS, back),
    )


@triton.jit(do_not_specialize=["count", "stride"])
def _heads(
    queries, keys, values, cos, sin, count, both, ups, bias, choices, stride, scale,
    OUTPUTS: tl.constexpr, NECKS: tl.constexpr, ADAPTERS: tl.constexpr, RANK: tl.constexpr,
    squares, eps, D: tl.constexpr, PARTS: tl.constexpr, PAD: tl.constexpr,
    Q: tl.constexpr, K: tl.constexpr, HALF: tl.constexpr,
    C: tl.constexpr, N: tl.constexpr, BACK: tl.constexpr,
):  # fmt: skip
    """One head. Channel i pairs with i + HALF."""
    n = tl.program_id(0).to(tl.int64) * N + tl.arange(0, N)[:, None]
    head, i = tl.program_id(1), tl.arange(0, C)
    c, place = head * 2 * HALF + i, (head >= Q).to(tl.int32) + (head >= Q + K).to(tl.int32)
    inside, inverse = (n < count) & (i[None, :] < HALF), _inverse_rms(n, count, squares, eps, D, PARTS, PAD)
    number = n * tl.where(place == 0, Q, K) + tl.where(place == 0, head, (head - Q) % K)
    own = tl.where(place == 0, queries, tl.where(place == 1, keys, values)) + number * 2 * HALF + i[None, :]
    cos1, cos2, sin1, sin2 = 1.0, 1.0, 0.0, 0.0
    if cos is not None:
        at, turns = n * 2 * HALF + i[None, :], inside & (place < 2)
        cos1, cos2 = tl.load(cos + at, turns, 1.0), tl.load(cos + at + HALF, turns, 1.0)
        sin1, sin2 = tl.load(sin + at, turns, 0.0), tl.load(sin + at + HALF, turns, 0.0)
    if BACK:
        first, second = tl.load(own, inside, 0.0) * inverse, tl.load(own + HALF, inside, 0.0) * inverse
        to_first = both + n * (OUTPUTS + NECKS) + c[None, :]
        tl.store(to_first, first * cos1 + second * sin2, inside)
        tl.store(to_first + HALF, second * cos2 - first * sin1, inside)
    else:
        first = _output(
            n, count, c, i < HALF, place, inverse, both, ups, bias, choices, stride, scale,
            OUTPUTS, NECKS, ADAPTERS, RANK,
        )  # fmt: skip
        second = _output(
            n, count, c + HALF, i < HALF, place, inverse, both, ups, bias, choices, stride, scale,
            OUTPUTS, NECKS, ADAPTERS, RANK,
        )  # fmt: skip
        tl.store(own, first * cos1 - second * sin1, inside)
        tl.store(own + HALF, second * cos2 + first * sin2, inside)
