"""Stand-ins for a model's layers that compute the same with less work. None writes to the base's weights."""

import inspect
from typing import Any

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D


class Adapted(nn.Module):
    """A PEFT layer with one adapter on. PEFT would copy the input to float32 and make three more outputs."""

    def __init__(self, layer: Any, key: str) -> None:
        super().__init__()
        base = layer.base_layer
        self.weight, self.bias, self.transposed = base.weight, base.bias, isinstance(base, Conv1D)
        self.down, self.up, self.scale = (
            layer.lora_A[key].weight,
            layer.lora_B[key].weight,
            layer.scaling[key],
        )

    @property
    def matrix(self) -> Tensor:
        """The base's weight, as outputs by inputs."""
        weight: Tensor = self.weight
        return weight.T if self.transposed else weight

    def forward(self, x: Tensor) -> Tensor:
        x_NI = x.reshape(-1, x.shape[-1])
        y_NO = nn.functional.linear(x_NI, self.matrix, self.bias)
        y_NO.addmm_(x_NI @ self.down.to(x.dtype).T, self.up.to(x.dtype).T, alpha=self.scale)
        return y_NO.view(*x.shape[:-1], len(self.up))


class Merged(nn.Module):
    """A copy of a layer with its adapter added in."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        self.weight, self.bias = weight, bias

    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.linear(x, self.weight, self.bias)


@torch.no_grad()
def merge(layers: list[Adapted]) -> list[Merged]:
    """In bfloat16 the sum is rounded up or down at random, so that it is right on average.

    Early in training an adapter is smaller than half the gap between two bfloat16 weights. Rounding to the
    nearest would erase it, and the sampler would lag behind the trainer.
    """
    like = layers[0].weight
    if like.dtype == torch.float32:
        return [Merged(torch.addmm(x.matrix, x.up, x.down, alpha=x.scale), x.bias) for x in layers]
    rng, size = torch.Generator(like.device).manual_seed(0), max(x.weight.numel() for x in layers)
    noise = torch.randint(1 << 16, (size,), generator=rng, dtype=torch.int32, device=like.device)
    merged = []
    for layer in layers:
        exact = layer.matrix.to(torch.float32, memory_format=torch.contiguous_format)
        exact.addmm_(layer.up, layer.down, alpha=layer.scale)
        # A bfloat16 is the upper half of a float32. Noise in the lower half carries into it, or does not.
        exact.view(torch.int32).view(-1).add_(noise[: exact.numel()])
        merged.append(Merged(exact.view(torch.bfloat16)[:, 1::2].contiguous(), layer.bias))
    return merged


@torch.no_grad()
def fuse_norms(model: nn.Module) -> None:
    """transformers spells RMSNorm as eight operations. Use torch's one, wherever it gives the same."""
    for path, module in list(model.named_modules()):
        weight = getattr(module, "weight", None)
        eps = getattr(module, "variance_epsilon", getattr(module, "eps", None))
        if not (type(module).__name__.endswith("RMSNorm") and isinstance(weight, nn.Parameter) and eps):
            continue
        if weight.ndim > 1 or len(inspect.signature(module.forward).parameters) > 1:
            continue
        fused = nn.RMSNorm(len(weight), eps, device="meta").eval()
        fused.weight = weight
        x = torch.linspace(-1, 3, len(weight), dtype=weight.dtype, device=weight.device)[None]
        if torch.allclose(fused(x), module(x), rtol=4 * torch.finfo(weight.dtype).eps, atol=1e-6):
            model.set_submodule(path, fused)
