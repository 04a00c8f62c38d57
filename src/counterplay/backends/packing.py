"""Lay sequences out so that a prefix which they share is computed once.

A row holds a forest of tokens in depth-first order. A token's descendants are then the run of tokens after
it, up to its `end`, so one comparison gives the attention mask. Tensor names carry their axes: B rows,
L tokens in a row, R replies, N chosen tokens, D hidden size, V vocabulary.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise

import numpy as np
import torch
from torch import Tensor

from counterplay.core.sampling import Tokens

PADDING_SHARE = 1 / 16
"""Of the budget. Rows that would need more padding go in a batch of their own."""


@dataclass
class _Row:
    ids: list[int] = field(default_factory=list)
    positions: list[int] = field(default_factory=list)
    paths: dict[int, np.ndarray] = field(default_factory=dict)


@dataclass(frozen=True)
class Batch:
    ids_BL: Tensor
    positions_BL: Tensor
    ends_BL: Tensor
    paths: dict[int, np.ndarray]
    """For each sequence in this batch, by its index: where its tokens lie in the flattened B x L."""

    def visible_BLL(self) -> Tensor:
        """Whether each token may attend to each other: to its ancestors and itself."""
        index_L = torch.arange(self.ids_BL.shape[1], device=self.ids_BL.device)
        return (index_L[None, :, None] >= index_L) & (index_L[None, :, None] < self.ends_BL[:, None, :])

    def branches(self) -> Iterator[tuple[int, np.ndarray]]:
        """The flattened batch, cut into unbranched stretches: each one's size, and the path that it ends."""
        done = 0
        for path in self.paths.values():
            if path[0] > done:  # the padding of the row before
                yield int(path[0]) - done, np.arange(done, path[0])
                done = int(path[0])
            if path[-1] >= done:
                yield int(path[-1]) + 1 - done, path
                done = int(path[-1]) + 1
        if (size := self.ids_BL.numel()) > done:
            yield size - done, np.arange(done, size)


def send(array: np.ndarray, device: torch.device) -> Tensor:
    """Without waiting for the work that a GPU has queued."""
    tensor = torch.from_numpy(array)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor


def pack(
    sequences: Sequence[Tokens], stems: Sequence[int], width: int, budget: int, device: torch.device
) -> Iterator[Batch]:
    """Batches of at most `budget` tokens, padding included, unless one sequence is longer than that.

    Sequences that share their first `stems[i]` tokens (a group's prompt) stay in one row up to the budget.
    A group joins the row before it if that keeps within `width`. With a width of 0 no row branches.
    """
    order = sorted(range(len(sequences)), key=sequences.__getitem__)
    shared = [_common_length(a, b) for a, b in pairwise([(), *(sequences[index] for index in order)])]
    follows, stem = [], math.inf
    for index, count in zip(order, shared, strict=True):
        stem = min(stem, stems[index])  # an episode's later turn stays in the group of its first
        follows.append(bool(width) and count >= stem)
        stem = stem if follows[-1] else stems[index]
    # The tokens that each sequence adds to a row, together with those that the rest of its group will.
    ahead = [len(sequences[index]) - count for index, count in zip(order, shared, strict=True)]
    for place in reversed(range(1, len(order))):
        ahead[place - 1] += ahead[place] * follows[place]

    rows: list[_Row] = []
    path = np.zeros(0, int)
    for index, count, in_group, coming in zip(order, shared, follows, ahead, strict=True):
        sequence, size = sequences[index], len(rows[-1].ids) if rows else 0
        if count == size:  # it only lengthens a row that has no branch
            fits = True
        elif in_group:
            fits = size + len(sequence) - count <= max(budget, size)
        else:
            fits = size + coming <= min(width, budget)
        if not rows or not fits:
            rows.append(_Row())
            count = 0
        row = rows[-1]
        path = np.concatenate([path[:count], len(row.ids) + np.arange(len(sequence) - count)])
        row.ids += sequence[count:]
        row.positions += range(count, len(sequence))
        row.paths[index] = path

    rows.sort(key=lambda row: -len(row.ids))
    while rows:
        length = len(rows[0].ids)
        paddings = accumulate(length - len(row.ids) for row in rows[: max(1, budget // length)])
        count = sum(padding <= PADDING_SHARE * budget for padding in paddings)
        yield _stack(rows[:count], device)
        del rows[:count]


def _common_length(first: Tokens, second: Tokens) -> int:
    if first == second:
        return len(first)
    differences = (i for i, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differences, min(len(first), len(second)))


def _stack(rows: Sequence[_Row], device: torch.device) -> Batch:
    length = len(rows[0].ids)
    ids_BL, positions_BL = np.zeros((2, len(rows), length), dtype=np.int64)
    ends_BL = np.tile(np.arange(1, length + 1), (len(rows), 1))  # padding sees itself alone
    paths = {}
    for number, row in enumerate(rows):
        ids_BL[number, : len(row.ids)] = row.ids
        positions_BL[number, : len(row.ids)] = row.positions
        for index, path in row.paths.items():
            ends_BL[number, path] = path[-1] + 1  # paths come in depth-first order, so ends only grow
            paths[index] = path + number * length
    return Batch(send(ids_BL, device), send(positions_BL, device), send(ends_BL, device), paths)
