"""Attention over packed trees, given to a model through transformers' attention interface.

Queries, keys and values have the axes (row, head, token, channel). A result has (row, token, head, channel).
"""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, scaled_dot_product_attention
from transformers import AttentionInterface

from counterplay.backends.packing import Batch, send

IMPLEMENTATION = "counterplay"

Attend = Callable[[Tensor, Tensor, Tensor, float | None], Tensor]
"""From one layer's queries, keys, values and scale to its result."""


def _attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, mask: Any, *, attend: Attend, **given: Any
) -> tuple[Tensor, None]:
    if mask is not None or any(given.get(name) is not None for name in ("softcap", "s_aux", "position_bias")):
        raise NotImplementedError("this model's attention is more than a causal softmax")
    return attend(query, key, value, given.get("scaling")), None


AttentionInterface.register(IMPLEMENTATION, _attention)


def additive(visible: Tensor, dtype: torch.dtype) -> Tensor:
    """A mask in the form that every layer would otherwise convert it to."""
    return torch.zeros_like(visible, dtype=dtype).masked_fill_(~visible, -torch.inf)


def masked(batch: Batch, dtype: torch.dtype) -> Attend:
    """Scores every pair of tokens in a row, and masks most. The fewest calls, so best for a narrow model."""
    mask_B1LL = additive(batch.visible_BLL(), dtype)[:, None]

    def attend(query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
        if (share := query.shape[1] // key.shape[1]) > 1:
            key, value = key.repeat_interleave(share, 1), value.repeat_interleave(share, 1)
        return scaled_dot_product_attention(query, key, value, mask_B1LL, scale=scale).transpose(1, 2)

    return attend


def sparse(batch: Batch, dtype: torch.dtype) -> Attend:
    """Scores each branch of a tree against its own path only."""
    sizes, paths = zip(*batch.branches(), strict=True)
    copied = np.concatenate(paths)
    places = send(copied, batch.ids_BL.device)
    copy: Callable[[Tensor], Tensor] = partial(torch.index_select, dim=0, index=places)
    if places.is_cuda and torch.is_grad_enabled():
        starts = np.cumsum([0, *np.bincount(copied)[:-1]])
        bags = [send(each, places.device) for each in (np.argsort(copied, kind="stable"), starts)]
        copy = partial(_Copied.apply, places, *bags)
    kernel = _flash if places.is_cuda else _one_by_one
    run = kernel(list(sizes), [len(path) for path in paths], places.device, dtype)

    def attend(query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
        query, key, value = (x.transpose(1, 2).flatten(0, 1) for x in (query, key, value))
        result = run(query, copy(key), copy(value), scale)
        return result.reshape(*batch.ids_BL.shape, *result.shape[1:])

    return attend


class _Copied(torch.autograd.Function):
    """`index_select`, whose own gradient adds up a token's copies by slow atomics, rounding each time."""

    @staticmethod
    def forward(context: Any, places: Tensor, order: Tensor, starts: Tensor, x: Tensor) -> Tensor:
        context.bags = order, starts
        return x.index_select(0, places)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[None, None, None, Tensor]:
        (order, starts), [gradient] = context.bags, gradients
        total = embedding_bag(order, gradient.flatten(1), starts, mode="sum")
        return None, None, None, total.unflatten(1, gradient.shape[1:])


# Both kernels take (token, head, channel): all branches end to end as queries, and all paths as keys.


def _one_by_one(branches: list[int], paths: list[int], device: torch.device, dtype: torch.dtype) -> Attend:
    masks = [
        additive(torch.ones(branch, path, dtype=torch.bool, device=device).tril(path - branch), dtype)
        for branch, path in zip(branches, paths, strict=True)
    ]

    def run(query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
        query, key, value = (x.transpose(0, 1)[None] for x in (query, key, value))
        pieces = zip(query.split(branches, 2), key.split(paths, 2), value.split(paths, 2), masks, strict=True)
        results = [scaled_dot_product_attention(*piece, scale=scale, enable_gqa=True) for piece in pieces]
        return torch.cat([result.squeeze(0).transpose(0, 1) for result in results])

    return run


def _flash(branches: list[int], paths: list[int], device: torch.device, dtype: torch.dtype) -> Attend:
    """FlashAttention lines up a short query with the end of its keys, which is where a branch lies."""
    from torch.nn.attention.varlen import varlen_attn

    starts = [send(np.cumsum([0, *sizes], dtype=np.int32), device) for sizes in (branches, paths)]
    options: dict[str, Any] = {"window_size": (-1, 0)}  # causal
    if "enable_gqa" in inspect.signature(varlen_attn).parameters:  # torch 2.11 needs no telling
        options["enable_gqa"] = True

    def run(query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
        result = varlen_attn(
            query, key, value, starts[0], starts[1], max(branches), max(paths), scale=scale, **options
        )
        assert isinstance(result, Tensor)
        return result

    return run
