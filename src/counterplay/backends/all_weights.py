"""Train every weight of one model.

The base is kept beside it, so a judge, a consultation and the decision head read what they would under an
adapter. The optimizer steps a float32 copy, since most of its steps would vanish in bfloat16.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from counterplay.backends.weight_sets import WeightSets

MODEL = "model.safetensors"


class AllWeights(WeightSets):
    """The first of `names` learns. The others are fixed, and equal the base until they are assigned."""

    file = MODEL

    def __init__(self, base: Any, names: Sequence[str]) -> None:
        super().__init__(names)
        self._name, self._working = names[0], dict(base.named_parameters())
        self._fixed: dict[str | None, list[Tensor]] = {None: [each.data for each in self._working.values()]}
        self._exact: dict[str, nn.Parameter] = {}
        for key, weight in self._working.items():
            weight.data = weight.data.clone(memory_format=torch.contiguous_format)
            self._exact[key] = nn.Parameter(weight.data.float())  # the same memory, if that is float32
            weight.requires_grad_().register_post_accumulate_grad_hook(partial(_pass_on, self._exact[key]))

    def parameters(self, name: str) -> dict[str, nn.Parameter]:
        return {self._name: self._exact}[name]

    def learning(self, name: str) -> AbstractContextManager[None]:
        return nullcontext()

    @contextmanager
    def frozen(self, name: str | None, merge: bool = True) -> Iterator[None]:
        before = [weight.data for weight in self._working.values()]
        self._install(before if name == self._name else self._fixed.get(name, self._fixed[None]))
        try:
            with torch.no_grad():
                yield
        finally:
            self._install(before)

    def mixed(self, choices_N: Tensor) -> AbstractContextManager[None]:
        return torch.no_grad()

    def mixes(self, name: str | None) -> bool:
        """Until their first change, the weights that learn are also the base's."""
        return name == self._name or (name is None and not self.versions[self._name])

    def restack(self) -> None:
        """`changed` has already written in place."""

    @torch.no_grad()
    def changed(self, name: str) -> None:
        super().changed(name)
        for key, weight in self._working.items():
            weight.copy_(self._exact[key])

    def assign(self, name: str, weights: Mapping[str, Tensor]) -> None:
        if name == self._name:
            super().assign(name, weights)
        else:
            self._fixed[name] = [weights[key].to(like, copy=True) for key, like in self._working.items()]

    def _install(self, tensors: Sequence[Tensor]) -> None:
        for weight, tensor in zip(self._working.values(), tensors, strict=True):
            weight.data = tensor


def _pass_on(exact: nn.Parameter, weight: Tensor) -> None:
    """So that micro-batches add up in float32."""
    gradient, weight.grad = weight.grad, None
    assert gradient is not None
    exact.grad = gradient.float() if exact.grad is None else exact.grad.add_(gradient)
