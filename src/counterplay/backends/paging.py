"""A paged cache of keys and values, whose pages hold one token each.

A sequence has a seat, which is a row of a table that lists its tokens' slots. Sequences that begin alike
share those slots. The cache starts small, and grows with the work. Tensor names carry their axes: S seats,
L tokens, R rows of a batch.
"""

import itertools
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from counterplay.backends.network import Network
from counterplay.backends.packing import Batch, pack, send
from counterplay.core.sampling import Tokens

PagedAttention = Callable[
    [
        tuple[Tensor, Tensor, Tensor],
        tuple[Tensor, Tensor],
        Tensor,
        tuple[Tensor, Tensor, Tensor],
        float | None,
    ],
    Tensor,
]
"""Attends for one new token in each row, and stores that token's key and value.

It takes the new queries, keys and values, by (row, head, channel); the cached keys and values, by (slot,
head, channel); the table; each row's seat, number of cached tokens and new slot; and the scale.
"""

SEATS = 1024
FIRST_SLOTS = 4096
MEMORY_SHARE = 0.45
"""Of what the weights leave free on a GPU, the most that the cache takes. The update needs the rest."""


def grown(needed: int, budget: int) -> int:
    """The slots of a cache that has outgrown its last size. It doubles only while that wastes little."""
    return max(needed, min(2 * needed, needed + budget // 8, budget))


class PagedCache:
    def __init__(self, network: Network, attention: PagedAttention, budget: int | None) -> None:
        self.network, self._attention, self._budget = network, attention, budget
        self.moves = 0
        """How often its tensors have been replaced, which outdates any CUDA graph."""
        self._table_SL = np.zeros((SEATS, 0), np.int32)
        self._device_table_SL = send(self._table_SL, network.device)
        self._held_S = np.zeros(SEATS, int)
        self._blocks: list[list[Tensor]] = []
        self._users = np.ones(1, np.int32)  # by slot. Idle rows write to the first

    @property
    def size(self) -> int:
        return len(self._users) - 1

    @property
    def used(self) -> int:
        return int(np.count_nonzero(self._users)) - 1

    @property
    def budget(self) -> int:
        """The most slots that it may have, unless one sequence needs more."""
        if self._budget is None and self._blocks:
            device, blocks = self.network.device, [block for pair in self._blocks for block in pair]
            spare = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
            free = torch.cuda.mem_get_info(device)[0] + spare + sum(block.nbytes for block in blocks)
            self._budget = int(MEMORY_SHARE * free / sum(block[0].nbytes for block in blocks))
        return self._budget or FIRST_SLOTS  # until it has seen how large a token's keys are

    def reserve(self, slots: int, length: int = 0) -> None:
        """Grow, so that this many more slots are free and a sequence may have this length."""
        if length > (width := self._table_SL.shape[1]):
            self._table_SL = np.pad(self._table_SL, ((0, 0), (0, max(length, 2 * width) - width)))
            self._device_table_SL = send(self._table_SL.copy(), self.network.device)
            self.moves += 1
        if (needed := self.used + slots) > self.size:
            size = 1 + grown(needed, self.budget)
            self.moves += 1
            for pair in self._blocks:
                for place, block in enumerate(pair):
                    pair[place] = block.new_empty(size, *block.shape[1:])
                    pair[place][: len(block)] = block
            torch.cuda.empty_cache()  # no later block fits where the old ones were
            self._users = np.pad(self._users, (0, size - len(self._users)))

    def shrink(self) -> bool:
        """Give back all memory, and take half as much from now on. No seat may be in use."""
        had = bool(self._blocks)
        if self.size:  # half of an empty cache would leave room for one reply at a time
            self._budget = max(1, self.size // 2)
        self._blocks, self._users = [], np.ones(1, np.int32)
        self.moves += 1
        return had

    def release(self, seat: int) -> None:
        self._users[self._table_SL[seat, : self._held_S[seat]]] -= 1
        self._held_S[seat] = 0

    def extend(self, seats_R: np.ndarray, count: int) -> None:
        """Give each seat slots for its next tokens."""
        slots_RT = self._free(len(seats_R) * count).reshape(-1, count)
        places_RT = self._held_S[seats_R, None] + np.arange(count)
        self._users[slots_RT], self._table_SL[seats_R[:, None], places_RT] = 1, slots_RT
        self._held_S[seats_R] += count
        self._send(seats_R[:, None] * self._table_SL.shape[1] + places_RT)

    def prefill(self, seats: Sequence[int], sequences: Sequence[Tokens], budget: int) -> None:
        """Compute these sequences' keys and values, `budget` tokens at a time. `reserve` comes first."""
        sharers: dict[Tokens, list[int]] = {}
        for seat, sequence in zip(seats, sequences, strict=True):
            sharers.setdefault(sequence, []).append(seat)
        distinct, network = list(filter(None, sharers)), self.network
        for batch in pack(distinct, list(map(len, distinct)), network.row_width, budget, network.device):
            real = np.unique(np.concatenate(list(batch.paths.values())))
            slots, places = np.zeros(batch.ids_BL.numel(), int), []
            slots[real] = self._free(len(real))
            for index, path in batch.paths.items():
                own = sharers[distinct[index]]
                self._table_SL[own, : len(path)], self._held_S[own] = slots[path], len(path)
                self._users[slots[path]] += len(own)
                places += [seat * self._table_SL.shape[1] + np.arange(len(path)) for seat in own]
            self._send(np.concatenate(places))
            self._fill(batch, send(slots, network.device))

    def step(self, tokens_R: Tensor, seats_R: Tensor, lengths_R: Tensor, live_R: Tensor) -> Tensor:
        """The hidden state after one more token in each row. It waits for nothing, so a graph can hold it."""
        lengths_R, layers = lengths_R * live_R, itertools.count()
        rows = seats_R, lengths_R, self._device_table_SL[seats_R, lengths_R].long() * live_R

        def attend(query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
            new, (keys, values) = (
                (query[:, :, 0], key[:, :, 0], value[:, :, 0]),
                self._pair(next(layers), key, value),
            )
            return self._attention(new, (keys, values), self._device_table_SL, rows, scale)[:, None]

        return self.network.run_with(attend, tokens_R[:, None], lengths_R[:, None])[:, 0]

    def _fill(self, batch: Batch, slots_N: Tensor) -> None:
        over_trees, layers = self.network.tree_attention(batch), itertools.count()

        def attend(query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
            for block, x in zip(self._pair(next(layers), key, value), (key, value), strict=True):
                block.index_copy_(0, slots_N, x.transpose(1, 2).flatten(0, 1))
            return over_trees(query, key, value, scale)

        self.network.run_with(attend, batch.ids_BL, batch.positions_BL)

    def _pair(self, layer: int, key: Tensor, value: Tensor) -> list[Tensor]:
        if layer == len(self._blocks):
            self._blocks.append([x.new_empty(len(self._users), x.shape[1], x.shape[3]) for x in (key, value)])
        return self._blocks[layer]

    def _free(self, count: int) -> np.ndarray:
        return np.flatnonzero(self._users == 0)[:count]

    def _send(self, places: np.ndarray) -> None:
        """Copy these entries of the flattened table to the device."""
        both = send(np.stack([places.ravel(), self._table_SL.ravel()[places.ravel()]]), self.network.device)
        self._device_table_SL.view(-1).index_copy_(0, both[0], both[1].int())
