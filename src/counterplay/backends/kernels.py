"""Triton kernels for a GPU: attention over the paged cache, adapters, rotary positions and SwiGLU."""
# mypy: ignore-errors
# Triton reads a kernel's annotations, and takes none but its own.

import torch
import triton
import triton.language as tl
from torch import Tensor

TOKENS = 64
"""How many cached tokens attention reads at a time."""
COLUMNS = 1024


def paged_attention(
    new: tuple[Tensor, Tensor, Tensor],
    cache: tuple[Tensor, Tensor],
    table_SL: Tensor,
    rows: tuple[Tensor, Tensor, Tensor],
    scale: float | None,
) -> Tensor:
    """As `paging.PagedAttention` describes it."""
    query, key, value = (x if x.stride(2) == 1 else x.contiguous() for x in new)
    count, heads, key_size = key.shape
    sizes = (query.shape[1] // heads, key_size, value.shape[2])
    result = query.new_empty(count, query.shape[1], sizes[2])
    # A few rows leave most of the card idle, so each then reads more at a time.
    is_few = count * heads <= 256 and max(sizes[1:]) * key.itemsize <= 256
    _attention[(count * heads,)](
        *(query, key, value, *cache, table_SL, *rows, result, scale or key_size**-0.5, table_SL.shape[1]),
        *(*query.stride()[:2], *key.stride()[:2], *value.stride()[:2], heads, *sizes),
        *(max(16, triton.next_power_of_2(size)) for size in sizes),  # the least that a product takes
        TOKENS * (1 + is_few),
        num_warps=2 * (1 + is_few),
        num_stages=2,
    )
    return result


@triton.jit(do_not_specialize=["width"])
def _attention(
    queries, keys, values, old_keys, old_values, table, seats, lengths, slots, results, scale, width,
    query_row, query_head, key_row, key_head, value_row, value_head,
    HEADS: tl.constexpr, G: tl.constexpr, K: tl.constexpr, V: tl.constexpr,
    PAD_G: tl.constexpr, PAD_K: tl.constexpr, PAD_V: tl.constexpr, T: tl.constexpr,
):  # fmt: skip
    """One row and one key head, with the G query heads that share it, by a running softmax."""
    own = tl.program_id(0)
    row, head = own // HEADS, own % HEADS
    g, k, v = tl.arange(0, PAD_G)[:, None], tl.arange(0, PAD_K)[None, :], tl.arange(0, PAD_V)[None, :]
    query = tl.load(queries + row * query_row + (head * G + g) * query_head + k, (g < G) & (k < K), 0.0)
    key = tl.load(keys + row * key_row + head * key_head + k, k < K, 0.0)
    value = tl.load(values + row * value_row + head * value_head + v, v < V, 0.0)

    most = tl.sum(query.to(tl.float32) * key.to(tl.float32), 1) * scale
    total = tl.full([PAD_G], 1.0, tl.float32)
    mixed = tl.zeros([PAD_G, PAD_V], tl.float32) + value.to(tl.float32)
    length, places = tl.load(lengths + row).to(tl.int32), table + tl.load(seats + row) * width
    for first in range(0, length, T):
        t = first + tl.arange(0, T)
        inside = t < length
        at = (tl.load(places + t, inside, 0).to(tl.int64) * HEADS + head)[:, None]
        old_key = tl.load(old_keys + at * K + k, inside[:, None] & (k < K), 0.0)
        old_value = tl.load(old_values + at * V + v, inside[:, None] & (v < V), 0.0)
        scores = tl.dot(query, tl.trans(old_key), input_precision="ieee") * scale
        scores = tl.where(inside[None, :], scores, float("-inf"))
        highest = tl.maximum(most, tl.max(scores, 1))
        weights, shrink = tl.exp(scores - highest[:, None]), tl.exp(most - highest)
        total = total * shrink + tl.sum(weights, 1)
        added = tl.dot(weights.to(old_value.dtype), old_value, input_precision="ieee")
        mixed, most = mixed * shrink[:, None] + added, highest
    slot = tl.load(slots + row) * HEADS + head
    tl.store(old_keys + slot * K + k, key, k < K)
    tl.store(old_values + slot * V + v, value, v < V)
    result = (mixed / total[:, None]).to(results.dtype.element_ty)
    tl.store(results + (own * G + g) * V + v, result, (g < G) & (v < V))


def add_adapters(
    both: Tensor, up_OK: Tensor, choices_N: Tensor, adapters: int, rank: int, scale: float
) -> None:
    """As `stacking.add_adapters`."""
    (count, _), (outputs, necks) = both.shape, up_OK.shape
    _adapters[triton.cdiv(count, 32), triton.cdiv(outputs, 128)](
        *(both, up_OK, choices_N, count, int(len(choices_N) > 1), scale),
        *(outputs, necks, adapters, rank, 32, 128, 32),
    )


@triton.jit(do_not_specialize=["count", "stride"])
def _adapters(
    both, ups, choices, count, stride, scale,
    OUTPUTS: tl.constexpr, NECKS: tl.constexpr, ADAPTERS: tl.constexpr, RANK: tl.constexpr,
    N: tl.constexpr, C: tl.constexpr, K: tl.constexpr,
):  # fmt: skip
    n, c = tl.program_id(0) * N + tl.arange(0, N)[:, None], tl.program_id(1) * C + tl.arange(0, C)
    rows, choice = both + n.to(tl.int64) * (OUTPUTS + NECKS), tl.load(choices + n * stride, n < count, -1)
    inside = (n < count) & (c[None, :] < OUTPUTS)
    base, total = tl.load(rows + c[None, :], inside, 0.0), tl.zeros([N, C], tl.float32)
    for first in tl.static_range(0, NECKS, K):
        k = first + tl.arange(0, K)[None, :]
        neck = tl.load(rows + OUTPUTS + k, (n < count) & (k < NECKS), 0.0)
        neck = tl.where(k // RANK % ADAPTERS == choice, neck, 0.0).to(neck.dtype)
        up = tl.load(ups + c[:, None] * NECKS + k, (c[:, None] < OUTPUTS) & (k < NECKS), 0.0)
        total += tl.dot(neck, tl.trans(up), input_precision="ieee")
    tl.store(rows + c[None, :], base.to(tl.float32) + scale * total, inside)


class Rotary(torch.autograd.Function):
    """Queries and keys have the axes (row, head, token, channel). Channel i pairs with i + half of them."""

    @staticmethod
    def forward(context, query: Tensor, key: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, Tensor]:
        context.angles = [x.expand(len(query), -1, -1).contiguous() for x in (cos, sin)]
        return _rotate(query, key, *context.angles, False)

    @staticmethod
    def backward(context, query: Tensor, key: Tensor) -> tuple[Tensor, Tensor, None, None]:
        return *_rotate(query, key, *context.angles, True), None, None


def _rotate(query: Tensor, key: Tensor, cos: Tensor, sin: Tensor, back: bool) -> tuple[Tensor, Tensor]:
    rows, _, length, size = query.shape
    given = [(x if x.stride(3) == 1 else x.contiguous()).transpose(1, 2).flatten(0, 1) for x in (query, key)]
    found = [x.new_empty(rows, length, *x.shape[1:]) for x in given]
    sizes = (query.shape[1], key.shape[1], size // 2)
    _rotary[(rows * length,)](
        *(*given, *found, cos, sin, *given[0].stride()[:2], *given[1].stride()[:2]),
        *(*sizes, *map(triton.next_power_of_2, sizes), back),
    )
    return found[0].transpose(1, 2), found[1].transpose(1, 2)


@triton.jit
def _rotary(
    queries, keys, new_queries, new_keys, cos, sin, query_row, query_head, key_row, key_head,
    Q: tl.constexpr, K: tl.constexpr, HALF: tl.constexpr,
    PAD_Q: tl.constexpr, PAD_K: tl.constexpr, PAD: tl.constexpr, BACK: tl.constexpr,
):  # fmt: skip
    token, i = tl.program_id(0).to(tl.int64), tl.arange(0, PAD)[None, :]
    at = token * 2 * HALF + i
    cos1 = tl.load(cos + at, i < HALF, 0.0).to(tl.float32)
    cos2 = tl.load(cos + at + HALF, i < HALF, 0.0).to(tl.float32)
    sin1 = tl.load(sin + at, i < HALF, 0.0).to(tl.float32)
    sin2 = tl.load(sin + at + HALF, i < HALF, 0.0).to(tl.float32)
    if BACK:
        sin1, sin2 = -sin2, -sin1
    new_queries, new_keys = new_queries + token * Q * 2 * HALF, new_keys + token * K * 2 * HALF
    _turn(queries + token * query_row, query_head, new_queries, cos1, cos2, sin1, sin2, Q, PAD_Q, HALF, PAD)
    _turn(keys + token * key_row, key_head, new_keys, cos1, cos2, sin1, sin2, K, PAD_K, HALF, PAD)


@triton.jit
def _turn(
    source, stride, target, cos1, cos2, sin1, sin2,
    HEADS: tl.constexpr, PAD_HEADS: tl.constexpr, HALF: tl.constexpr, PAD: tl.constexpr,
):  # fmt: skip
    head, i = tl.arange(0, PAD_HEADS)[:, None], tl.arange(0, PAD)[None, :]
    inside = (head < HEADS) & (i < HALF)
    first = tl.load(source + head * stride + i, inside, 0.0).to(tl.float32)
    second = tl.load(source + head * stride + i + HALF, inside, 0.0).to(tl.float32)
    tl.store(target + head * 2 * HALF + i, first * cos1 - second * sin1, inside)
    tl.store(target + head * 2 * HALF + i + HALF, second * cos2 + first * sin2, inside)


class SwiGLU(torch.autograd.Function):
    """silu(gate) * up, for matrices. The backward pass works silu out again, so it is never stored."""

    @staticmethod
    def forward(context, gate: Tensor, up: Tensor) -> Tensor:
        context.save_for_backward(gate, up)
        result = gate.new_empty(gate.shape)
        _gate(gate, up, result, result, result, False)
        return result

    @staticmethod
    def backward(context, gradient: Tensor) -> tuple[Tensor, Tensor]:
        to_gate, to_up = gradient.new_empty(gradient.shape), gradient.new_empty(gradient.shape)
        _gate(*context.saved_tensors, gradient.contiguous(), to_gate, to_up, True)
        return to_gate, to_up


def _gate(gate: Tensor, up: Tensor, result: Tensor, to_gate: Tensor, to_up: Tensor, back: bool) -> None:
    count, width = gate.shape
    _swiglu[count, triton.cdiv(width, COLUMNS)](
        gate, up, result, to_gate, to_up, gate.stride(0), up.stride(0), width, COLUMNS, back
    )


@triton.jit
def _swiglu(
    gates, ups, results, to_gates, to_ups, gate_row, up_row,
    WIDTH: tl.constexpr, C: tl.constexpr, BACK: tl.constexpr,
):  # fmt: skip
    row, i = tl.program_id(0).to(tl.int64), tl.program_id(1) * C + tl.arange(0, C)
    inside, at = i < WIDTH, row * WIDTH + i
    gate = tl.load(gates + row * gate_row + i, inside, 0.0).to(tl.float32)
    up = tl.load(ups + row * up_row + i, inside, 0.0).to(tl.float32)
    opening = tl.sigmoid(gate)
    if BACK:
        gradient = tl.load(results + at, inside, 0.0).to(tl.float32)
        tl.store(to_gates + at, gradient * up * opening * (1 + gate * (1 - opening)), inside)
        tl.store(to_ups + at, gradient * gate * opening, inside)
    else:
        tl.store(results + at, gate * opening * up, inside)
