"""A Triton kernel for a few rows times a 4-bit matrix, which is nearly all of a 4-bit decoding step.

From five rows on, bitsandbytes writes many of the matrices out in 16 bits for every token. Here they are
unpacked in registers.
"""
# mypy: ignore-errors
# Triton reads a kernel's annotations, and takes none but its own.

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

MOST_ROWS = 64
OUTPUTS, INPUTS = 64, 128
"""The piece of the matrix that a program holds at a time."""
PROGRAMS = 1600
"""A matrix with few outputs is cut along its inputs too, until about this many programs share it."""


def multiplier(layer: Any) -> Callable[[Tensor], Tensor]:
    """What computes this `Linear4bit` in the sampler: the layer itself, if the kernel does not suit it."""
    state = layer.weight.quant_state
    is_plain = not state.nested and state.blocksize == 64
    is_even = layer.out_features % OUTPUTS == layer.in_features % INPUTS == 0
    if not (is_plain and is_even and layer.compute_dtype == torch.bfloat16 and torch.version.cuda):
        return layer
    return partial(_multiply, layer, _lookup(state.code))


def _multiply(layer: Any, lookup: str, x_NI: Tensor) -> Tensor:
    (count, inputs), outputs = x_NI.shape, layer.out_features
    if count > MOST_ROWS:
        return layer(x_NI)
    pieces, most = inputs // INPUTS, max(1, PROGRAMS * OUTPUTS // outputs)
    parts = max(each for each in range(1, most + 1) if pieces % each == 0)
    y_PNO = x_NI.new_empty(parts, count, outputs)
    _product[outputs // OUTPUTS, parts](
        *(x_NI.contiguous(), layer.weight.data, layer.weight.quant_state.absmax, y_PNO, count),
        *(outputs, inputs, inputs // parts, 16 if count <= 16 else MOST_ROWS, OUTPUTS, INPUTS, lookup),
    )
    y_NO = y_PNO.sum(0) if parts > 1 else y_PNO[0]
    return y_NO if layer.bias is None else y_NO.add_(layer.bias)


def _lookup(code: Tensor) -> str:
    """PTX that looks four bytes up in `code`: four bfloat16 values for their upper halves, then their lower.

    `prmt` picks four bytes out of eight by 3-bit indices. So each of a value's two bytes is picked from both
    halves of the table, and the index's top bit then chooses between them.
    """
    table = code.cpu().bfloat16().view(torch.uint8).view(16, 2).T.contiguous().view(torch.uint32).tolist()
    picks = "".join(
        f"prmt.b32 x, {a}, {b}, index; prmt.b32 y, {c}, {d}, index; prmt.b32 {byte}, x, y, top;"
        for byte, (a, b, c, d) in zip(("low", "high"), table, strict=True)
    )
    four = picks + "prmt.b32 ${}, low, high, 0x7351; prmt.b32 ${}, low, high, 0x6240;"
    return (
        "{ .reg .b32 index, top, x, y, low, high; and.b32 index, $4, 0x77777777;"
        "shr.b32 top, $4, 1; and.b32 top, top, 0x44444444; or.b32 top, top, 0x32103210;"
        f"{four.format(0, 2)} shr.b32 index, index, 16; shr.b32 top, top, 16; {four.format(1, 3)} }}"
    )


@triton.jit(do_not_specialize=["count"])
def _product(
    xs, packed, scales, ys, count,
    OUTPUTS: tl.constexpr, INPUTS: tl.constexpr, SPAN: tl.constexpr,
    N: tl.constexpr, C: tl.constexpr, K: tl.constexpr, LOOKUP: tl.constexpr,
):  # fmt: skip
    """C outputs, over one SPAN of the inputs."""
    c, n, part = tl.program_id(0) * C + tl.arange(0, C)[:, None], tl.arange(0, N), tl.program_id(1)
    xs += n[:, None] * INPUTS + part * SPAN + tl.arange(0, K)[None, :]
    packed = packed.to(tl.pointer_type(tl.uint8))
    packed += c * (INPUTS // 2) + part * (SPAN // 2) + tl.arange(0, K // 2)[None, :]
    scales += c * (INPUTS // 64) + part * (SPAN // 64) + tl.arange(0, K // 64)[None, :]
    total = tl.zeros([C, N], tl.float32)
    for at in range(SPAN // K):
        pairs, scale = tl.load(packed + at * (K // 2)), tl.load(scales + at * (K // 64))
        x = tl.load(xs + at * K, n[:, None] < count, 0.0)
        even, odd = tl.inline_asm_elementwise(LOOKUP, "=r,=r,=r,=r,r", [pairs], (tl.bfloat16,) * 2, True, 4)
        weights = tl.interleave(even, odd).reshape(C, K // 64, 64) * scale.to(tl.bfloat16)[:, :, None]
        total = tl.dot(weights.reshape(C, K), tl.trans(x), total)
    tl.store(ys + (part * count + n[None, :]) * OUTPUTS + c, total, n[None, :] < count)
