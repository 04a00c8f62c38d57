"""The fast decoder: keys and values are written once, into blocks that never grow or move."""

import itertools
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from counterplay.games.sampling import Tokens
from counterplay.models.attention import additive
from counterplay.models.decoding import PREFILL_TOKENS
from counterplay.models.network import Network
from counterplay.models.packing import Batch, pack, send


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
        column_1 = send(np.array([self._column]), self._network.device)
        self._column += 1
        hidden_RD = self._advance(tokens_R, self._positions_R, column_1, self._column)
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

    def _advance(self, tokens_R: Tensor, positions_R: Tensor, column_1: Tensor, width: int) -> Tensor:
        """Write one column, and attend to the first `width`."""
        count, layers = len(tokens_R), iter(self._blocks)
        mask_R11L = self._mask_RL.index_fill_(1, column_1, 0)[:, None, None, :width]

        def attend(query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
            keys, values = (block[:count, :, :width] for block in next(layers))
            keys.index_copy_(2, column_1, key)
            values.index_copy_(2, column_1, value)
            # The query heads that share a key head stand in for tokens, so keys are never repeated.
            grouped = query.reshape(count, key.shape[1], -1, query.shape[3])
            result = scaled_dot_product_attention(grouped, keys, values, mask_R11L, scale=scale)
            return result.reshape(count, 1, query.shape[1], -1)

        return self._network.run_with(attend, tokens_R[:, None], positions_R[:, None])[:, 0]
