"""What stands in for a linear layer with one adapter on: the two apart, or their sum."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import linear
from transformers.pytorch_utils import Conv1D

from counterplay.backends.quantizing import is_packed

FEW_ROWS, LARGE_MATRIX = 256, 1 << 18


class Adapted(nn.Module):
    """A PEFT layer with one adapter on. PEFT would copy the input to float32 and make three more outputs."""

    def __init__(self, layer: Any, key: str) -> None:
        super().__init__()
        self.base = layer.base_layer
        self.down, self.up, self.scale = (
            layer.lora_A[key].weight,
            layer.lora_B[key].weight,
            layer.scaling[key],
        )

    @property
    def weight(self) -> Tensor:
        """Looked up each time, since a sharded layer's is whole only while that layer runs."""
        weight: Tensor = self.base.weight
        return weight

    @property
    def bias(self) -> Tensor | None:
        bias: Tensor | None = self.base.bias
        return bias

    @property
    def matrix(self) -> Tensor:
        """The base's weight, as outputs by inputs."""
        return self.weight.T if isinstance(self.base, Conv1D) else self.weight

    def forward(self, x: Tensor) -> Tensor:
        x_NI = x.reshape(-1, x.shape[-1])
        # A packed layer's output is copied, as autograd may forbid writing to it.
        y_NO = self.base(x_NI).clone() if is_packed(self.base) else linear(x_NI, self.matrix, self.bias)
        y_NO.addmm_(x_NI @ self.down.to(x.dtype).T, self.up.to(x.dtype).T, alpha=self.scale)
        return y_NO.view(*x.shape[:-1], len(self.up))


class Merged(nn.Module):
    """A copy of a layer with its adapter added in."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        self.weight, self.bias = weight, bias

    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)


class Blocked(nn.Module):
    """A copy of `layer`, whose whole weight is `matrix`, in oneDNN's blocked layout.

    A plain product on a CPU lays the matrix out anew in every call, which for a few rows is much of its time.
    """

    def __init__(self, layer: Any, matrix: Tensor) -> None:
        super().__init__()
        self._layer, self._blocks = layer, torch.ops.mkldnn._reorder_linear_weight(matrix)

    @property
    def weight(self) -> Tensor:
        weight: Tensor = self._layer.weight
        return weight

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = (
            torch.ops.mkldnn._linear_pointwise(x, self._blocks, self._layer.bias, "none", [], "")
            if x.shape[:-1].numel() <= FEW_ROWS
            else self._layer(x)
        )
        return y


def gains_by_blocks(matrix: Tensor) -> bool:
    is_large = matrix.dtype == torch.float32 and matrix.numel() >= LARGE_MATRIX
    return is_large and torch.backends.mkldnn.is_available()


@torch.no_grad()
def merge(layers: list[Adapted]) -> list[nn.Module]:
    """In bfloat16 the sum is rounded up or down at random, so that it is right on average.

    Early in training an adapter is smaller than half the gap between two bfloat16 weights. Rounding to the
    nearest would erase it, and the sampler would lag behind the trainer.
    """
    like = layers[0].weight
    if like.dtype == torch.float32:
        sums = ((x, torch.addmm(x.matrix, x.up, x.down, alpha=x.scale)) for x in layers)
        return [Blocked(x, whole) if gains_by_blocks(whole) else Merged(whole, x.bias) for x, whole in sums]
    rng, size = torch.Generator(like.device).manual_seed(0), max(x.weight.numel() for x in layers)
    noise = torch.randint(1 << 16, (size,), generator=rng, dtype=torch.int32, device=like.device)
    merged: list[nn.Module] = []
    for layer in layers:
        exact = layer.matrix.to(torch.float32, memory_format=torch.contiguous_format)
        exact.addmm_(layer.up, layer.down, alpha=layer.scale)
        # A bfloat16 is the upper half of a float32. Noise in the lower half carries into it, or does not.
        exact.view(torch.int32).view(-1).add_(noise[: exact.numel()])
        merged.append(Merged(exact.view(torch.bfloat16)[:, 1::2].contiguous(), layer.bias))
    return merged
