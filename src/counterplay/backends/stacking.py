"""Every adapter in one batch, with no second copy of the weights.

Layers that read the same input, such as the query, key and value projections, become one matrix, and each
adapter's down projections are further rows of it. So one product gives all outputs and all bottlenecks. Each
token then keeps its own adapter's bottleneck, and a second product adds the up projections. Layers in 4 bits
keep their own products, whose outputs are then joined.
"""

from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from counterplay.backends.quantizing import is_packed

SIBLINGS = {"k_proj": "q_proj", "v_proj": "q_proj", "up_proj": "gate_proj"}


def add_adapters(
    both: Tensor, up_OK: Tensor, choices_N: Tensor, adapters: int, rank: int, scale: float
) -> None:
    """`both` has each token's outputs and then its bottlenecks. Add to the outputs what its adapter makes."""
    y_NO, necks_NK = both.split(list(up_OK.shape), 1)
    is_own_NK = torch.arange(up_OK.shape[1]) // rank % adapters == choices_N[:, None]
    y_NO.addmm_(necks_NK * is_own_NK, up_OK.T, alpha=scale)


class Stack:
    def __init__(
        self, layers: Sequence[Any], adapters: int, rank: int, scale: float, dtype: torch.dtype
    ) -> None:
        self.sizes, self.shape = [_sides(x)[0] for x in layers], (len(layers), adapters, rank)
        self._apart = layers if any(map(is_packed, layers)) else []
        matrices = [x.weight.T if isinstance(x, Conv1D) else x.weight for x in layers if not self._apart]
        like = matrices[0] if matrices else layers[0].weight.new_empty(0, dtype=dtype)
        outputs, necks, inputs = sum(self.sizes), len(layers) * adapters * rank, _sides(layers[0])[1]
        self.weight = torch.cat([*matrices, like.new_zeros(necks, inputs)])
        self.up_OK, self.bias = like.new_zeros(outputs, necks), None
        if matrices and any(x.bias is not None for x in layers):
            self.bias = like.new_zeros(outputs + necks)
        self.downs = self.weight[len(self.weight) - necks :].view(*self.shape, inputs)
        """By layer and adapter, as `ups` is."""
        self.ups = []
        for place, (layer, end) in enumerate(zip(layers, accumulate(self.sizes), strict=True)):
            own = slice(end - self.sizes[place], end)
            if matrices:
                layer.weight.data = self.weight[own].T if isinstance(layer, Conv1D) else self.weight[own]
            self.ups.append(self.up_OK[own].view(-1, *self.shape)[:, place].unbind(1))
            if self.bias is not None and layer.bias is not None:
                self.bias[own] = layer.bias
        self.scale, self._add_adapters = scale, add_adapters
        if like.is_cuda:
            from counterplay.backends import kernels, packed_product

            self._add_adapters = kernels.add_adapters
            self._apart = [packed_product.multiplier(x) if is_packed(x) else x for x in self._apart]
        self._input: Tensor | None = None
        self._outputs: dict[int, Tensor] = {}

    def output(self, place: int, x: Tensor, choices_N: Tensor) -> Tensor:
        """One layer's. Its siblings' are kept until they are asked for."""
        if x is not self._input or place not in self._outputs:
            x_NI = x.reshape(-1, x.shape[-1])
            both = nn.functional.linear(x_NI, self.weight, self.bias)
            if self._apart:
                both = torch.cat([*(layer(x_NI) for layer in self._apart), both], 1)
            if self.up_OK.numel():
                self._add_adapters(both, self.up_OK, choices_N, *self.shape[1:], self.scale)
            y_NO = both[:, : len(self.up_OK)]
            self._outputs = dict(enumerate(y_NO.unflatten(0, x.shape[:-1]).split(self.sizes, -1)))
        found = self._outputs.pop(place)
        self._input = x if self._outputs else None
        return found


class Stacks:
    """`layers` are the base's, by their paths. Their weights move into the stacks."""

    def __init__(
        self, layers: Mapping[str, Any], adapters: int, rank: int, scale: float, dtype: torch.dtype
    ) -> None:
        families: dict[tuple[str, str, int], list[str]] = {}
        for path, layer in layers.items():
            parent, _, name = path.rpartition(".")
            families.setdefault((parent, SIBLINGS.get(name, name), _sides(layer)[1]), []).append(path)
        places: dict[str, tuple[Stack, int]] = {}
        for paths in families.values():
            stack = Stack([layers[path] for path in paths], adapters, rank, scale, dtype)
            places |= {path: (stack, place) for place, path in enumerate(paths)}
        self._layers = [_Layer(layers[path], *places[path]) for path in layers]
        self.by_path = {path: stack for path, (stack, _) in places.items()}
        self._downs = [[x.stack.downs[x.place, each] for x in self._layers] for each in range(adapters)]
        self._ups = [[x.stack.ups[x.place][each] for x in self._layers] for each in range(adapters)]

    @torch.no_grad()
    def write(self, adapter: int, weights: Sequence[tuple[Tensor, Tensor]]) -> None:
        """An adapter's down and up projection for each layer."""
        torch._foreach_copy_(self._downs[adapter], [down for down, _ in weights])
        torch._foreach_copy_(self._ups[adapter], [up for _, up in weights])

    def choosing(self, choices_N: Tensor) -> Sequence[nn.Module]:
        """What stands in for each layer. A choice that is no adapter's number gets the base alone."""
        for layer in self._layers:
            vars(layer)["choices_N"] = choices_N  # past nn.Module's slow __setattr__
        return self._layers


def _sides(layer: Any) -> tuple[int, int]:
    """Its numbers of outputs and inputs."""
    return (layer.nf, layer.nx) if isinstance(layer, Conv1D) else (layer.out_features, layer.in_features)


class _Layer(nn.Module):
    choices_N: Tensor

    def __init__(self, base: Any, stack: Stack, place: int) -> None:
        super().__init__()
        self.weight, self.stack, self.place = base.weight, stack, place

    def forward(self, x: Tensor) -> Tensor:
        return self.stack.output(self.place, x, self.choices_N)
