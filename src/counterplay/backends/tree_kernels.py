"""FlashAttention over a packed forest, as Triton kernels. Token i sees token j if j <= i < ends[j].

Tensors are by (token, head, channel). A program takes one query head and one block of T tokens. No shape
depends on the trees, so one CUDA graph serves every batch of its size.
"""
# mypy: ignore-errors
# Triton reads a kernel's annotations, and takes none but its own.

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

LOG2_E = tl.constexpr(1.4426950408889634)


class Blocks(NamedTuple):
    """Which blocks of a forest hold a pair of tokens that see each other."""

    ends_KT: Tensor
    reaches_K: Tensor
    """The first block after those that see this one."""
    seen_KK: Tensor
    """Each row begins with the blocks that this one sees."""
    counts_K: Tensor


def block_size(head_bytes: int) -> int:
    """Six blocks must fit the 99 KB of shared memory that smaller cards have."""
    return 64 if head_bytes <= 256 else 32 if head_bytes <= 512 else 16


def find_blocks(ends_N: Tensor, size: int) -> Blocks:
    count, device = len(ends_N), ends_N.device
    padding = torch.arange(count + 1, count + 1 + -count % size, device=device)  # it sees itself alone
    ends_KT = torch.cat([ends_N, padding]).int().view(-1, size)
    reaches_K, index_K = (ends_KT.amax(1) + size - 1) // size, torch.arange(len(ends_KT), device=device)
    sees_KK = ((index_K <= index_K[:, None]) & (index_K[:, None] < reaches_K)).int()
    seen_KK = sees_KK.argsort(dim=1, descending=True, stable=True).int()
    return Blocks(ends_KT, reaches_K, seen_KK, sees_KK.sum(1, dtype=torch.int32))


class TreeAttention(torch.autograd.Function):
    @staticmethod
    def forward(context, query: Tensor, key: Tensor, value: Tensor, blocks: Blocks, scale: float) -> Tensor:
        given = [x.contiguous() for x in (query, key, value)]
        result = query.new_empty(*query.shape[:2], value.shape[2])
        totals_HN = query.new_empty(query.shape[1], blocks.ends_KT.numel(), dtype=torch.float32)
        _launch(_forward, given, blocks, scale, result, totals_HN)
        context.blocks, context.scale = blocks, scale
        context.save_for_backward(*given, result, totals_HN)
        return result

    @staticmethod
    def backward(context, gradient: Tensor) -> tuple[Tensor | None, ...]:
        *given, result, totals_HN = context.saved_tensors
        known, shared = (given, context.blocks, context.scale), (gradient.contiguous(), totals_HN)
        to_query, to_key, to_value = map(torch.empty_like, (given[0], given[0], result))
        means_HN = torch.empty_like(totals_HN)
        _launch(_to_queries, *known, *shared, means_HN, result, to_query)
        # For each query head, since one program for all would take long over a prefix that every row shares.
        _launch(_to_keys, *known, *shared, means_HN, to_key, to_value)
        if (heads := given[1].shape[1]) < result.shape[1]:
            to_key, to_value = (x.unflatten(1, (heads, -1)).sum(2) for x in (to_key, to_value))
        return to_query, to_key, to_value, None, None


def _launch(kernel, given: list[Tensor], blocks: Blocks, scale: float, *others: Tensor) -> None:
    (count, heads, key_size), (_, key_heads, value_size) = given[0].shape, given[2].shape
    padded = (max(16, 1 << (size - 1).bit_length()) for size in (key_size, value_size))
    kernel[heads, len(blocks.ends_KT)](
        *(*others, *given, *blocks, count, scale),
        *(heads, key_heads, key_size, value_size, *padded, blocks.ends_KT.shape[1]),
        num_stages=2,
    )


@triton.jit
def _at(tokens, count, head, HEADS: tl.constexpr, SIZE: tl.constexpr, PAD: tl.constexpr):
    c = tl.arange(0, PAD)[None, :]
    return (tokens[:, None].to(tl.int64) * HEADS + head) * SIZE + c, (tokens[:, None] < count) & (c < SIZE)


@triton.jit
def _read(source, tokens, count, head, HEADS: tl.constexpr, SIZE: tl.constexpr, PAD: tl.constexpr):
    at, inside = _at(tokens, count, head, HEADS, SIZE, PAD)
    return tl.load(source + at, inside, 0.0)


@triton.jit
def _write(target, x, tokens, count, head, HEADS: tl.constexpr, SIZE: tl.constexpr, PAD: tl.constexpr):
    at, inside = _at(tokens, count, head, HEADS, SIZE, PAD)
    tl.store(target + at, x, inside)


@triton.jit
def _scores(rows, columns, i, j, ends, scale):
    """To base 2. `i` numbers the queries, along either axis, and `j` the keys, along the other."""
    scores = tl.dot(rows, tl.trans(columns), input_precision="ieee") * (scale * LOG2_E)
    return tl.where((j <= i) & (i < ends), scores, float("-inf"))


@triton.jit(do_not_specialize=["count"])
def _forward(
    results, totals, queries, keys, values, ends, reaches, seen, counts, count, scale,
    Q: tl.constexpr, H: tl.constexpr, K: tl.constexpr, V: tl.constexpr,
    PAD_K: tl.constexpr, PAD_V: tl.constexpr, T: tl.constexpr,
):  # fmt: skip
    head, block, blocks = tl.program_id(0), tl.program_id(1), tl.num_programs(1)
    i = block * T + tl.arange(0, T)
    query = _read(queries, i, count, head, Q, K, PAD_K)
    most, total = tl.full([T], -1e30, tl.float32), tl.zeros([T], tl.float32)  # a row may see none of a block
    mixed = tl.zeros([T, PAD_V], tl.float32)
    for place in range(tl.load(counts + block)):
        j = tl.load(seen + block * blocks + place) * T + tl.arange(0, T)
        key = _read(keys, j, count, head // (Q // H), H, K, PAD_K)
        value = _read(values, j, count, head // (Q // H), H, V, PAD_V)
        scores = _scores(query, key, i[:, None], j[None, :], tl.load(ends + j)[None, :], scale)
        highest = tl.maximum(most, tl.max(scores, 1))
        weights, shrink = tl.exp2(scores - highest[:, None]), tl.exp2(most - highest)
        total, most = total * shrink + tl.sum(weights, 1), highest
        mixed = tl.dot(weights.to(value.dtype), value, mixed * shrink[:, None], input_precision="ieee")
    _write(results, mixed / total[:, None], i, count, head, Q, V, PAD_V)
    tl.store(totals + head * blocks * T + i, most + tl.log2(total))


@triton.jit(do_not_specialize=["count"])
def _to_queries(
    gradients, totals, means, results, to_queries, queries, keys, values, ends, reaches, seen, counts,
    count, scale, Q: tl.constexpr, H: tl.constexpr, K: tl.constexpr, V: tl.constexpr,
    PAD_K: tl.constexpr, PAD_V: tl.constexpr, T: tl.constexpr,
):  # fmt: skip
    """It also stores each query's weighted mean of its weights' gradients, which `_to_keys` needs too."""
    head, block, blocks = tl.program_id(0), tl.program_id(1), tl.num_programs(1)
    i = block * T + tl.arange(0, T)
    query, total = _read(queries, i, count, head, Q, K, PAD_K), tl.load(totals + head * blocks * T + i)
    gradient = _read(gradients, i, count, head, Q, V, PAD_V)
    mean = tl.sum(gradient.to(tl.float32) * _read(results, i, count, head, Q, V, PAD_V).to(tl.float32), 1)
    tl.store(means + head * blocks * T + i, mean)
    to_query = tl.zeros([T, PAD_K], tl.float32)
    for place in range(tl.load(counts + block)):
        j = tl.load(seen + block * blocks + place) * T + tl.arange(0, T)
        key = _read(keys, j, count, head // (Q // H), H, K, PAD_K)
        value = _read(values, j, count, head // (Q // H), H, V, PAD_V)
        scores = _scores(query, key, i[:, None], j[None, :], tl.load(ends + j)[None, :], scale)
        to_weights = tl.dot(gradient, tl.trans(value), input_precision="ieee")
        to_scores = tl.exp2(scores - total[:, None]) * (to_weights - mean[:, None])
        to_query = tl.dot(to_scores.to(key.dtype), key, to_query, input_precision="ieee")
    _write(to_queries, to_query * scale, i, count, head, Q, K, PAD_K)


@triton.jit(do_not_specialize=["count"])
def _to_keys(
    gradients, totals, means, to_keys, to_values, queries, keys, values, ends, reaches, seen, counts,
    count, scale, Q: tl.constexpr, H: tl.constexpr, K: tl.constexpr, V: tl.constexpr,
    PAD_K: tl.constexpr, PAD_V: tl.constexpr, T: tl.constexpr,
):  # fmt: skip
    head, block, blocks = tl.program_id(0), tl.program_id(1), tl.num_programs(1)
    j = block * T + tl.arange(0, T)
    key, end = _read(keys, j, count, head // (Q // H), H, K, PAD_K), tl.load(ends + j)[:, None]
    value = _read(values, j, count, head // (Q // H), H, V, PAD_V)
    to_key, to_value = tl.zeros([T, PAD_K], tl.float32), tl.zeros([T, PAD_V], tl.float32)
    for other in range(block, tl.load(reaches + block)):
        i = other * T + tl.arange(0, T)
        query = _read(queries, i, count, head, Q, K, PAD_K)
        gradient = _read(gradients, i, count, head, Q, V, PAD_V)
        total, mean = tl.load(totals + head * blocks * T + i), tl.load(means + head * blocks * T + i)
        weights = tl.exp2(_scores(key, query, i[None, :], j[:, None], end, scale) - total[None, :])
        to_value = tl.dot(weights.to(value.dtype), gradient, to_value, input_precision="ieee")
        to_scores = weights * (tl.dot(value, tl.trans(gradient), input_precision="ieee") - mean[None, :])
        to_key = tl.dot(to_scores.to(key.dtype), query, to_key, input_precision="ieee")
    _write(to_keys, to_key * scale, j, count, head, Q, K, PAD_K)
    _write(to_values, to_value, j, count, head, Q, V, PAD_V)
