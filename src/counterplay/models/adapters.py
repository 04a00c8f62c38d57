"""One frozen base model with a named LoRA adapter for each set of weights."""

import copy
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from peft.tuners.lora import LoraLayer
from safetensors.torch import load, save
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from counterplay.seeds import derive

WEIGHTS, CONFIG = "adapter_model.safetensors", "adapter_config.json"
MERGE_LIMIT = 1_000_000_000
"""The most parameters for which sampling keeps a second, merged copy of the adapted weights."""


class Adapters:
    def __init__(self, base: Any, names: Sequence[str], rank: int, alpha: float, seed: int) -> None:
        self._config = LoraConfig(
            task_type="CAUSAL_LM",
            r=rank,
            lora_alpha=alpha,  # type: ignore[arg-type]
            target_modules=_targets(base),
            fan_in_fan_out=any(isinstance(module, Conv1D) for module in base.modules()),
        )
        self._merges = base.dtype == torch.float32 and base.num_parameters() <= MERGE_LIMIT
        self._base_name = base.name_or_path
        # PEFT keys modules by the adapter's name, so it gets one that cannot clash with an attribute.
        self._keys = {name: f"adapter{index}" for index, name in enumerate(names)}
        self._peft: Any = None
        for key in self._keys.values():
            if self._peft is None:
                self._peft = get_peft_model(base, copy.deepcopy(self._config), adapter_name=key)
            else:
                self._peft.add_adapter(key, copy.deepcopy(self._config))
        base.eval()
        self._layers: dict[str, Any] = {n: m for n, m in base.named_modules() if isinstance(m, LoraLayer)}
        self._sockets = [
            (base.get_submodule(path.rpartition(".")[0]), path.rpartition(".")[2]) for path in self._layers
        ]
        self._merged: list[Any] = []
        self._merged_from: str | None = None
        self._active: str | None = None
        for name in names:
            self._initialise(name, seed)

    @property
    def names(self) -> list[str]:
        return list(self._keys)

    def parameters(self, name: str) -> dict[str, nn.Parameter]:
        """The adapter's weights, under the names that PEFT saves them by."""
        return {
            f"base_model.model.{path}.{half}.weight": getattr(layer, half)[self._keys[name]].weight
            for path, layer in self._layers.items()
            for half in ("lora_A", "lora_B")
        }

    def activate(self, name: str) -> None:
        """Make this the adapter that the model runs with, and the only one that takes a gradient."""
        if name != self._active:
            self._peft.set_adapter(self._keys[name])
            self._active = name

    @contextmanager
    def frozen(self, name: str | None, merge: bool = True) -> Iterator[None]:
        """Run the model with this adapter, or with none, where no gradient is needed."""
        if name is None:
            stand_ins = [layer.base_layer for layer in self._layers.values()]
        elif merge and self._merges:
            stand_ins = self._merge(name)
        else:
            self.activate(name)
            stand_ins = list(self._layers.values())
        self._install(stand_ins)
        try:
            with torch.no_grad():
                yield
        finally:
            self._install(list(self._layers.values()))

    @torch.no_grad()
    def assign(self, name: str, weights: Mapping[str, Tensor]) -> None:
        for key, parameter in self.parameters(name).items():
            parameter.copy_(weights[key])
        self.changed()

    def changed(self) -> None:
        """Call after any write to an adapter, so that the sampler sees it."""
        self._merged_from = None

    def to_files(self, name: str) -> dict[str, bytes]:
        """The adapter in PEFT's format."""
        config = self._config.to_dict() | {"base_model_name_or_path": self._base_name, "inference_mode": True}
        weights = {key: parameter.detach().cpu() for key, parameter in self.parameters(name).items()}
        return {
            CONFIG: json.dumps(config, indent=2, sort_keys=True, default=sorted).encode(),
            WEIGHTS: save(weights, {"format": "pt"}),
        }

    def load(self, name: str, weights_file: bytes) -> None:
        self.assign(name, load(weights_file))

    @torch.no_grad()
    def _initialise(self, name: str, seed: int) -> None:
        """As PEFT does, but from the run's seed, and alike on every device and for every adapter."""
        rng = torch.Generator().manual_seed(derive(seed, "adapter"))
        for layer in self._layers.values():
            down = layer.lora_A[self._keys[name]].weight
            down.copy_(nn.init.kaiming_uniform_(torch.empty(down.shape), a=5**0.5, generator=rng))

    @torch.no_grad()
    def _merge(self, name: str) -> list[Any]:
        """Copies of the base's layers with the adapter added in. The base itself is never written."""
        layers, key = self._layers.values(), self._keys[name]
        self._merged = self._merged or [copy.deepcopy(layer.base_layer) for layer in layers]
        if self._merged_from != name:
            for layer, merged in zip(layers, self._merged, strict=True):
                up, down = layer.lora_B[key].weight, layer.lora_A[key].weight
                left, right = (down.T, up.T) if isinstance(merged, Conv1D) else (up, down)
                torch.addmm(layer.base_layer.weight, left, right, alpha=layer.scaling[key], out=merged.weight)
            self._merged_from = name
        return self._merged

    def _install(self, modules: Sequence[nn.Module]) -> None:
        for (parent, attribute), module in zip(self._sockets, modules, strict=True):
            parent._modules[attribute] = module


def _targets(base: Any) -> list[str]:
    """Every linear layer but the head, and but those whose weights a state-space layer reads directly."""
    head = base.get_output_embeddings()
    direct = ("out_proj", "dt_proj") if "mamba" in base.config.model_type else ()
    return [
        path
        for path, module in base.named_modules()
        if type(module) in (nn.Linear, Conv1D) and module is not head and not path.endswith(direct)
    ]
