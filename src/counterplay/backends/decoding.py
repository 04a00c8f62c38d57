"""Decoders, which hold the keys and values of one batch while it is sampled. The fastest is the last."""

import inspect
import itertools
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from torch.nn.utils.rnn import pad_sequence

from counterplay.backends.attention import additive
from counterplay.backends.network import Network
from counterplay.backends.packing import Batch, pack, send
from counterplay.core.sampling import Tokens

PREFILL_TOKENS = 4096


class Decoder(Protocol):
    def prefill(self, prompts: Sequence[Tokens], max_tokens: int, max_rows: int) -> Tensor:
        """The hidden state after each prompt, which becomes a row."""

    def keep(self, rows: Sequence[int]) -> None:
        """Go on with these rows only, in this order. A row that is named twice forks."""

    def step(self, tokens_R: Tensor) -> Tensor:
        """The hidden state after one more token in each row."""


class OwnCacheDecoder:
    """For sliding windows, recurrent layers and the like: rows padded on the left, in the model's cache."""

    def __init__(self, network: Network) -> None:
        self._network = network
        self._accepts = inspect.signature(network.model.forward).parameters
        self._cache_name = next(
            (n for n in ("cache", "cache_params") if n in self._accepts), "past_key_values"
        )
        self._cache: Any = None

    def prefill(self, prompts: Sequence[Tokens], max_tokens: int, max_rows: int) -> Tensor:
        ids = [torch.tensor(prompt, device=self._network.device) for prompt in prompts]
        self._mask_RL = pad_sequence([torch.ones_like(row) for row in ids], True, padding_side="left")
        return self._advance(pad_sequence(ids, True, padding_side="left"), self._mask_RL)

    def keep(self, rows: Sequence[int]) -> None:
        self._mask_RL = self._mask_RL[list(rows)]
        self._cache.reorder_cache(torch.tensor(rows, device=self._network.device))

    def step(self, tokens_R: Tensor) -> Tensor:
        self._mask_RL = torch.nn.functional.pad(self._mask_RL, (0, 1), value=1)
        attends = getattr(self._network.model.config.get_text_config(), "num_attention_heads", None)
        return self._advance(tokens_R[:, None], self._mask_RL if attends else None)

    def _advance(self, ids_RL: Tensor, mask_RL: Tensor | None) -> Tensor:
        inputs = {"input_ids": ids_RL, "attention_mask": mask_RL, self._cache_name: self._cache}
        if "position_ids" in self._accepts:
            inputs["position_ids"] = (self._mask_RL.cumsum(1) - 1).clamp(min=0)[:, -ids_RL.shape[1] :]
        hidden_RLD, output = self._network.run(**inputs, use_cache=True)
        self._cache = output[self._cache_name]
        return hidden_RLD[:, -1]


class UncachedDecoder:
    """The last resort, right for any causal model and slow: every token recomputes its row."""

    def __init__(self, network: Network) -> None:
        self._network = network

    def prefill(self, prompts: Sequence[Tokens], max_tokens: int, max_rows: int) -> Tensor:
        self._rows = list(prompts)
        return self._last()

    def keep(self, rows: Sequence[int]) -> None:
        self._rows = [self._rows[row] for row in rows]

    def step(self, tokens_R: Tensor) -> Tensor:
        self._rows = [(*row, token) for row, token in zip(self._rows, tokens_R.tolist(), strict=True)]
        return self._last()

    def _last(self) -> Tensor:
        last: dict[int, Tensor] = {}
        for batch in pack(self._rows, [0] * len(self._rows), 0, PREFILL_TOKENS, self._network.device):
            hidden_ND = self._network.hidden(batch)
            last |= {row: hidden_ND[path[-1]].clone() for row, path in batch.paths.items()}
        return torch.stack([last[row] for row in range(len(self._rows))])


class InPlaceDecoder:
    """Prompts are prefilled as a packed forest, into a block of keys and one of values for each layer.

    A row of a block is its prompt, padded on the left, then its reply. So all rows write the same column.
    """

    def __init__(self, network: Network) -> None:
        self._network = network
        self._blocks: list[tuple[Tensor, Tensor]] = []

    def prefill(self, prompts: Sequence[Tokens], max_tokens: int, max_rows: int) -> Tensor:
        network, device = self._network, self._network.device
        lengths = [len(prompt) for prompt in prompts]
        self._column = max(lengths)
        self._shape = (max_rows, -(-(self._column + max_tokens) // 16) * 16)  # as GPU kernels want it
        self._positions_R = send(np.array(lengths), device)
        columns = torch.arange(self._shape[1], device=device)
        inside_RL = (columns >= self._column - self._positions_R[:, None]) & (columns < self._column)
        self._mask_RL = additive(inside_RL, network.dtype)
        order: list[int] = []
        last = []
        for batch in pack(prompts, lengths, network.row_width, PREFILL_TOKENS, device):
            order += batch.paths
            last.append(self._fill(batch))
        return torch.cat(last)[send(np.argsort(order), device)]

    def keep(self, rows: Sequence[int]) -> None:
        device, sources = self._network.device, np.array(rows)
        rows_R = send(sources, device)
        self._positions_R, self._mask_RL = self._positions_R[rows_R], self._mask_RL[rows_R]
        [moved] = np.nonzero(sources != np.arange(len(sources)))
        if len(moved):
            places_N, sources_N = send(moved, device), send(sources[moved], device)
            for block in (block[:, :, : self._column] for pair in self._blocks for block in pair):
                block.index_copy_(0, places_N, block.index_select(0, sources_N))

    def step(self, tokens_R: Tensor) -> Tensor:
        """Write one column, and attend to all so far."""
        column, count, layers = self._column, len(tokens_R), iter(self._blocks)
        self._mask_RL[:, column] = 0
        mask_R11L = self._mask_RL[:, None, None, : column + 1]

        def attend(query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
            keys, values = (block[:count, :, : column + 1] for block in next(layers))
            keys[:, :, column:], values[:, :, column:] = key, value
            # The query heads that share a key head stand in for tokens, so keys are never repeated.
            grouped = query.reshape(count, key.shape[1], -1, query.shape[3])
            result = scaled_dot_product_attention(grouped, keys, values, mask_R11L, scale=scale)
            return result.reshape(count, 1, query.shape[1], -1)

        hidden_RD = self._network.run_with(attend, tokens_R[:, None], self._positions_R[:, None])[:, 0]
        self._column += 1
        self._positions_R += 1
        return hidden_RD

    def _fill(self, batch: Batch) -> Tensor:
        """Store these prompts' keys and values, and return the hidden state after each."""
        network, layers = self._network, itertools.count()
        places = np.zeros((len(batch.paths), self._column), dtype=np.int64)
        for row, path in zip(places, batch.paths.values(), strict=True):
            row[-len(path) :] = path
        rows_R, places_RL = send(np.array(list(batch.paths)), network.device), send(places, network.device)
        over_trees = network.tree_attention(batch)

        def attend(query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
            if (layer := next(layers)) == len(self._blocks):
                self._blocks.append((self._new_block(key), self._new_block(value)))
            for block, x in zip(self._blocks[layer], (key, value), strict=True):
                block[rows_R, :, : self._column] = x.transpose(1, 2).flatten(0, 1)[places_RL].transpose(1, 2)
            return over_trees(query, key, value, scale)

        return network.run_with(attend, batch.ids_BL, batch.positions_BL).flatten(0, 1)[places_RL[:, -1]]

    def _new_block(self, like: Tensor) -> Tensor:
        return like.new_empty(self._shape[0], like.shape[1], self._shape[1], like.shape[3])
