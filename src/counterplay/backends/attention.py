"""Attention over packed trees, given to a model through transformers' attention interface.

Queries, keys and values have the axes (row, head, token, channel). A result has (row, token, head, channel).
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

from counterplay.backends.packing import Batch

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
    """Skips most of the pairs that cannot see each other."""
    run = _by_blocks(batch) if batch.ids_BL.is_cuda else _by_branches(batch, dtype)

    def attend(query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
        query, key, value = (x.transpose(1, 2).flatten(0, 1) for x in (query, key, value))
        result = run(query, key, value, scale)
        return result.reshape(*batch.ids_BL.shape, *result.shape[1:])

    return attend


# Both of these take the flattened batch, by (token, head, channel).


def _by_branches(batch: Batch, dtype: torch.dtype) -> Attend:
    """Scores each branch of a tree against its own path only."""
    branches, paths = map(list, zip(*batch.branches(), strict=True))
    places, lengths = torch.from_numpy(np.concatenate(paths)), list(map(len, paths))
    masks = [
        additive(torch.ones(branch, length, dtype=torch.bool).tril(length - branch), dtype)
        for branch, length in zip(branches, lengths, strict=True)
    ]

    def run(query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
        copied = key.index_select(0, places), value.index_select(0, places)
        query, key, value = (x.transpose(0, 1)[None] for x in (query, *copied))
        split = query.split(branches, 2), key.split(lengths, 2), value.split(lengths, 2)
        pieces = zip(*split, masks, strict=True)
        results = [scaled_dot_product_attention(*piece, scale=scale, enable_gqa=True) for piece in pieces]
        return torch.cat([result.squeeze(0).transpose(0, 1) for result in results])

    return run


def _by_blocks(batch: Batch) -> Attend:
    from counterplay.backends.tree_kernels import TreeAttention, block_size, find_blocks

    rows, length = batch.ends_BL.shape
    starts_B1 = torch.arange(0, rows * length, length, device=batch.ends_BL.device)[:, None]
    blocks = cache(partial(find_blocks, (batch.ends_BL + starts_B1).flatten()))

    def run(query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
        size = block_size(max(key.shape[2], value.shape[2]) * key.itemsize)
        result: Tensor = TreeAttention.apply(query, key, value, blocks(size), scale or key.shape[2] ** -0.5)
        return result

    return run
