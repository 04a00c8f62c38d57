"""Lay sequences out so that a prefix which they share is computed once.

A row holds a forest of tokens in depth-first order. A token's descendants are then the run of tokens after
it, up to its `end`, so one comparison gives the attention mask. Tensor names carry their axes: B rows,
L tokens in a row, R replies, N chosen tokens, D hidden size, V vocabulary.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from counterplay.games.sampling import Tokens


@dataclass
class _Row:
    ids: list[int] = field(default_factory=list)
    positions: list[int] = field(default_factory=list)
    paths: dict[int, list[int]] = field(default_factory=dict)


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


def pack(
    sequences: Sequence[Tokens], stems: Sequence[int], width: int, budget: int, device: torch.device
) -> Iterator[Batch]:
    """Batches of at most `budget` tokens, padding included, unless one sequence is longer than that.

    A row is closed once it would pass `width`, but sequences that share their first `stems[i]` tokens (a
    group's prompt) stay together up to the budget. With a width of 0 no row branches: the plain form.
    """
    rows: list[_Row] = []
    last: Tokens = ()
    path: list[int] = []
    for index in sorted(range(len(sequences)), key=sequences.__getitem__):
        sequence = sequences[index]
        shared = _common_length(last, sequence)
        size = (len(rows[-1].ids) if rows else 0) + len(sequence) - shared
        room = budget if width and shared >= stems[index] else min(width, budget)
        if not rows or (shared < len(last) and size > room):
            rows.append(_Row())
            shared = 0
        row = rows[-1]
        path = path[:shared] + list(range(len(row.ids), len(row.ids) + len(sequence) - shared))
        row.ids += sequence[shared:]
        row.positions += range(shared, len(sequence))
        row.paths[index], last = path, sequence

    rows.sort(key=lambda row: -len(row.ids))
    while rows:
        count = max(1, budget // len(rows[0].ids))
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
            places = np.array(path)
            ends_BL[number, places] = path[-1] + 1  # paths come in depth-first order, so ends only grow
            paths[index] = places + number * length
    ids, positions, ends = (torch.from_numpy(array).to(device) for array in (ids_BL, positions_BL, ends_BL))
    return Batch(ids, positions, ends, paths)
