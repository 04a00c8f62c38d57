"""Attention for one new token in each row, as a Triton kernel. It reads only the tokens that a row has.

A prompt's keys and values are stored once, however many replies follow it.
"""
# mypy: ignore-errors
# Triton reads a kernel's annotations, and takes none but its own.

from collections.abc import Sequence

import triton
import triton.language as tl
from torch import Tensor

TOKENS = 64
"""How many cached tokens the kernel reads at a time."""


def attend(
    new: tuple[Tensor, Tensor, Tensor],
    prompts: tuple[Tensor, Tensor],
    replies: Sequence[Tensor],
    prompt_end: int,
    rows_R4: Tensor,
    written_1: Tensor,
    scale: float | None,
) -> Tensor:
    """Add the new keys and values to `replies`, which holds `written_1` tokens a row, and attend.

    All tensors have the axes (row, head, token, channel), and every prompt ends at `prompt_end`. `rows_R4`
    has each row's place in `prompts`, its prompt's length, its place in `replies`, and 0 if it is idle.
    """
    query, key, value = (x.contiguous() for x in new)
    count, heads, _, key_size = key.shape
    share, value_size = query.shape[1] // heads, value.shape[3]
    result = query.new_empty(count, 1, query.shape[1], value_size)
    sizes = (share, key_size, value_size)
    _kernel[count, heads](
        *(query, key, value, *prompts, *replies, rows_R4, written_1, result),
        *(scale or key_size**-0.5, prompt_end, prompts[0].shape[2], replies[0].shape[2], heads, *sizes),
        *(max(16, triton.next_power_of_2(size)) for size in sizes),  # the least that a product takes
        TOKENS,
        num_warps=2,
        num_stages=2,
    )
    return result


@triton.jit
def _read(
    query, keys, values, start, end, scale, most, total, mixed,
    K: tl.constexpr, V: tl.constexpr, PAD_K: tl.constexpr, PAD_V: tl.constexpr, T: tl.constexpr,
):  # fmt: skip
    """Carry a running softmax over the cached tokens from `start` to `end`."""
    k, v = tl.arange(0, PAD_K)[None, :], tl.arange(0, PAD_V)[None, :]
    for first in range(start, end, T):
        t = first + tl.arange(0, T)
        inside = t < end
        key = tl.load(keys + t[:, None] * K + k, inside[:, None] & (k < K), 0.0)
        value = tl.load(values + t[:, None] * V + v, inside[:, None] & (v < V), 0.0)
        scores = tl.dot(query, tl.trans(key), input_precision="ieee") * scale
        scores = tl.where(inside[None, :], scores, float("-inf"))
        highest = tl.maximum(most, tl.max(scores, 1))
        weights, shrink = tl.exp(scores - highest[:, None]), tl.exp(most - highest)
        total = total * shrink + tl.sum(weights, 1)
        mixed = mixed * shrink[:, None] + tl.dot(weights.to(value.dtype), value, input_precision="ieee")
        most = highest
    return most, total, mixed


@triton.jit(do_not_specialize=["prompt_end", "prompt_width", "reply_width"])
def _kernel(
    queries, keys, values, prompt_keys, prompt_values, reply_keys, reply_values, rows, written_1, results,
    scale, prompt_end, prompt_width, reply_width, HEADS: tl.constexpr,
    G: tl.constexpr, K: tl.constexpr, V: tl.constexpr,
    PAD_G: tl.constexpr, PAD_K: tl.constexpr, PAD_V: tl.constexpr, T: tl.constexpr,
):  # fmt: skip
    """One row and one key head, with the G query heads that share it."""
    row, head = tl.program_id(0), tl.program_id(1)
    own = row * HEADS + head
    g, k, v = tl.arange(0, PAD_G)[:, None], tl.arange(0, PAD_K), tl.arange(0, PAD_V)
    query = tl.load(queries + (own * G + g) * K + k[None, :], (g < G) & (k[None, :] < K), 0.0)
    key, value = tl.load(keys + own * K + k, k < K, 0.0), tl.load(values + own * V + v, v < V, 0.0)

    most = tl.sum(query.to(tl.float32) * key.to(tl.float32)[None, :], 1) * scale
    total = tl.full([PAD_G], 1.0, tl.float32)
    mixed = tl.zeros([PAD_G, PAD_V], tl.float32) + value.to(tl.float32)[None, :]
    if tl.load(rows + row * 4 + 3) != 0:
        at = (tl.load(rows + row * 4) * HEADS + head) * prompt_width
        start = prompt_end - tl.load(rows + row * 4 + 1).to(tl.int32)
        most, total, mixed = _read(
            query, prompt_keys + at * K, prompt_values + at * V, start, prompt_end, scale,
            most, total, mixed, K, V, PAD_K, PAD_V, T,
        )  # fmt: skip
        at = (tl.load(rows + row * 4 + 2) * HEADS + head) * reply_width
        written = tl.load(written_1).to(tl.int32)
        most, total, mixed = _read(
            query, reply_keys + at * K, reply_values + at * V, 0, written, scale,
            most, total, mixed, K, V, PAD_K, PAD_V, T,
        )  # fmt: skip
        tl.store(reply_keys + (at + written) * K + k, key, k < K)
        tl.store(reply_values + (at + written) * V + v, value, v < V)
    result = (mixed / total[:, None]).to(results.dtype.element_ty)
    tl.store(results + (own * G + g) * V + v[None, :], result, (g < G) & (v[None, :] < V))
