"""A small micro-batch's passes through the model's body, as CUDA graphs.

The host launches some 2,000 kernels for them, which can take three times as long as running those does.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial

import torch
from torch import Tensor, nn

from counterplay.backends.graphs import Graphs, Step
from counterplay.backends.network import Network
from counterplay.backends.packing import Batch

Pass = tuple[Tensor, Callable[[Tensor], None]]
"""Some tokens' hidden states, and what takes their gradient back to the weights."""
Leaves = Callable[[Sequence[Tensor]], AbstractContextManager[Sequence[Tensor]]]
"""Autograd ties a weight to a stream while any old graph of it lives, so a recording needs stand-ins."""

WORK_PER_BYTE = 125
"""The most tokens times weights, for each byte of the card. The graphs keep such a batch's activations."""
MOST_TOKENS = 16_384
MOST_PADDING = 0.4


def eager(network: Network, batch: Batch, places_N: Tensor) -> Pass:
    hidden_ND = network.hidden(batch).index_select(0, places_N)
    return hidden_ND, hidden_ND.backward


class GraphedBody:
    """A batch is padded to one of a few sizes. A size's first batch runs eagerly, to compile its kernels."""

    def __init__(self, network: Network, card_bytes: int, new_leaves: Leaves) -> None:
        self._network, self._graphs, self._new_leaves = network, Graphs(network.device), new_leaves
        self._most = min(MOST_TOKENS, WORK_PER_BYTE * card_bytes // network.model.num_parameters())
        self._sizes: set[int] = set()
        self._recorded: dict[tuple[int, int], tuple[Step, Step]] = {}
        # What the graphs read and write. The hidden states' gradient takes their place.
        self._inputs_3N = torch.zeros(3, self._most, dtype=torch.int64, device=network.device)
        self._hidden_ND = self._inputs_3N.new_zeros(self._most, network.hidden_size, dtype=network.dtype)
        self._gradient = torch.empty(0)

    def __call__(self, weights: Sequence[nn.Parameter], batch: Batch, places_N: Tensor) -> Pass:
        rows, count = batch.ids_BL.shape
        if rows > 1 or (size := self._size(count)) > self._most:
            return eager(self._network, batch, places_N)
        self._inputs_3N[:2], self._inputs_3N[2] = 0, torch.arange(1, self._most + 1, device=places_N.device)
        self._inputs_3N[:, :count] = torch.cat([batch.ids_BL, batch.positions_BL, batch.ends_BL])
        ids_1L, positions_1L, ends_1L = self._inputs_3N[:, None, :size]
        padded, key = Batch(ids_1L, positions_1L, ends_1L, {}), (id(weights[0]), size)
        if size not in self._sizes:
            self._sizes.add(size)
            return eager(self._network, padded, places_N)
        if key not in self._recorded:
            self._recorded[key] = self._record(weights, padded)
        forward, backward = self._recorded[key]
        forward()
        return self._hidden_ND.index_select(0, places_N), partial(self._back, backward, weights, places_N)

    @property
    def has_recorded(self) -> bool:
        """Or has tried to."""
        return bool(len(self._gradient))

    def _size(self, count: int) -> int:
        step = max(256, 1 << max(0, count.bit_length() - 3))  # four sizes to each doubling
        known = (size for size in self._sizes if count <= size <= count * (1 + MOST_PADDING))
        return min(known, default=-(-count // step) * step)

    def _record(self, weights: Sequence[nn.Parameter], batch: Batch) -> tuple[Step, Step]:
        if not self.has_recorded:
            self._gradient = weights[0].new_empty(sum(weight.numel() for weight in weights))
        hidden_ND, found = self._hidden_ND[: batch.ids_BL.numel()], []

        def forward() -> None:
            with self._new_leaves(weights) as leaves:
                found.append((self._network.hidden(batch), leaves))
            hidden_ND.copy_(found[0][0].detach())

        def backward() -> None:
            with torch.autograd.set_multithreading_enabled(False):
                output_ND, leaves = found.pop()
                gradients = torch.autograd.grad(output_ND, leaves, hidden_ND)
            torch.cat([gradient.flatten() for gradient in gradients], out=self._gradient)

        return self._graphs.record(forward), self._graphs.record(backward)

    def _back(
        self, backward: Step, weights: Sequence[nn.Parameter], places_N: Tensor, gradient_ND: Tensor
    ) -> None:
        self._hidden_ND.zero_().index_copy_(0, places_N, gradient_ND)
        backward()
        parts = torch.split(self._gradient.clone(), [weight.numel() for weight in weights])
        for weight, part in zip(weights, parts, strict=True):
            gradient = part.view_as(weight)
            weight.grad = gradient if weight.grad is None else weight.grad.add_(gradient)
