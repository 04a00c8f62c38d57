"""Put one kernel in the place of the several that transformers spells an operation with.

Each swap is made only where the kernel gives what the model's own code gives.
"""

import inspect
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from counterplay.backends.network import ROTARY, Network
from counterplay.backends.quantizing import is_packed

DENSE = {"llama", "mistral", "qwen2", "qwen3"}


@torch.no_grad()
def fused(network: Network) -> Network:
    fuse_norms(network.model)
    if network.device.type != "cuda":
        return network
    with suppress(ImportError):  # Triton comes only with a torch for Linux that has CUDA
        from counterplay.backends import kernels

        fuse_swiglu(network.model, kernels.SwiGLU.apply)
        return replace(fuse_rotary(network, kernels.Rotary.apply), has_kernels=True)
    return network


def is_dense(network: Network) -> bool:
    """Whether `dense.DenseLayer` can stand in for its layers.

    It goes by name, since a short trial would miss what its relatives do only to long or rare inputs.
    """
    model, config = network.model, network.model.config
    if not (network.has_kernels and config.model_type in DENSE and config.hidden_act == "silu"):
        return False
    norms = [x for path, x in model.named_modules() if path.endswith("layernorm")]
    return all(type(x) is nn.RMSNorm for x in norms) and not any(map(is_packed, model.modules()))


def fuse_norms(model: nn.Module) -> None:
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


def fuse_swiglu(model: Any, kernel: Callable[[Tensor, Tensor], Tensor]) -> None:
    def forward(mlp: Any, x: Tensor) -> Tensor:
        x_NI = x.flatten(0, -2)
        y_NO: Tensor = mlp.down_proj(kernel(mlp.gate_proj(x_NI), mlp.up_proj(x_NI)))
        return y_NO.view(*x.shape[:-1], -1)

    for mlp in model.modules():
        is_plain = set(mlp._modules) == {"gate_proj", "up_proj", "down_proj", "act_fn"}
        if is_plain and len(inspect.signature(mlp.forward).parameters) == 1:
            x = 4 * _noise(model, 1, 4, mlp.gate_proj.in_features)
            if "silu" in type(mlp.act_fn).__name__.lower() and _agree(forward(mlp, x), mlp(x)):
                vars(mlp)["forward"] = partial(forward, mlp)


def fuse_rotary(network: Network, kernel: Callable[..., tuple[Tensor, Tensor]]) -> Network:
    """It is a function of the model's Python module, so `Network` swaps it only while the model runs."""
    owner = sys.modules[type(network.model.base_model).__module__]
    usual: Any = getattr(owner, ROTARY, None)

    def rotary(q: Tensor, k: Tensor, cos: Tensor, sin: Tensor, *others: Any, **named: Any) -> Any:
        is_whole = q.ndim == 4 and cos.shape[1:] == q.shape[2:] == k.shape[2:] and not (others or named)
        return kernel(q, k, cos, sin) if is_whole else usual(q, k, cos, sin, *others, **named)

    q, k, cos, sin = _noise(network.model, 4, 1, 2, 3, 16)
    with suppress(Exception):  # there is none, or it takes other arguments
        theirs = usual(q, k, cos[:, 0], sin[:, 0])
        if all(map(_agree, rotary(q, k, cos[:, 0], sin[:, 0]), theirs)):
            return replace(network, rotary=(owner, rotary))
    return network


def _noise(model: Any, *shape: int) -> Tensor:
    return torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(model.device, model.dtype)


def _agree(ours: Tensor, theirs: Tensor) -> bool:
    tolerance = max(2 * torch.finfo(theirs.dtype).eps, 1e-5)
    return bool((ours - theirs).float().norm() <= tolerance * theirs.float().norm())
