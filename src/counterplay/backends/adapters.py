"""One frozen base model with a named LoRA adapter for each set of weights."""

import copy
import json
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property, partial
from typing import Any
from unittest.mock import patch

import torch
from peft import LoraConfig, inject_adapter_in_model
from peft.tuners.lora import LoraLayer
from safetensors.torch import load
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from counterplay.backends.graphs import Graphs
from counterplay.backends.layers import Adapted, Blocked, gains_by_blocks, merge
from counterplay.backends.quantizing import is_packed
from counterplay.backends.stacking import Stacks
from counterplay.backends.weight_sets import WeightSets
from counterplay.seeds import derive

WEIGHTS, CONFIG = "adapter_model.safetensors", "adapter_config.json"
_KEY, _HALVES = "base_model.model.{}.{}.weight", ("lora_A", "lora_B")
MERGE_LIMIT = 4e9
"""On a CPU, the most bytes that sampling spends on a second, merged copy of the adapted weights."""

Socket = tuple[nn.Module, str]
"""Where a layer sits: its parent, and its name there."""


class Adapters(WeightSets):
    """PEFT makes and holds the weights."""

    file = WEIGHTS

    def __init__(
        self, base: Any, names: Sequence[str], rank: int, alpha: float, seed: int, sharded: bool = False
    ) -> None:
        super().__init__(names)
        self._config = LoraConfig(
            task_type="CAUSAL_LM",
            r=rank,
            lora_alpha=alpha,  # type: ignore[arg-type]
            target_modules=_targets(base),
            # A 4-bit layer's `source_cls` is what it was made from.
            fan_in_fan_out=any(getattr(x, "source_cls", type(x)) is Conv1D for x in base.modules()),
        )
        self._base_name, self._dtype = base.name_or_path, base.dtype
        self._paths = [path for path, _ in base.named_modules()]
        # PEFT keys modules by the adapter's name, so it gets one that cannot clash with an attribute.
        self._keys = {name: f"adapter{index}" for index, name in enumerate(names)}
        for key in self._keys.values():
            # It warns of the second adapter.
            with warnings.catch_warnings(action="ignore", category=UserWarning), plain_peft():
                inject_adapter_in_model(copy.deepcopy(self._config), base, key)
        base.eval()
        self._layers: dict[str, Any] = {n: m for n, m in base.named_modules() if isinstance(m, LoraLayer)}
        self._sockets = [_socket(base, path) for path in self._layers]
        head = base.get_output_embeddings()
        blocks_head = type(head) is nn.Linear and gains_by_blocks(head.weight)
        self._head = {_socket(base, n): m for n, m in base.named_modules() if blocks_head and m is head}
        self._adapted = {
            name: [Adapted(layer, key) for layer in self._layers.values()] for name, key in self._keys.items()
        }
        size = sum(layer.base_layer.weight.nbytes for layer in self._layers.values())
        is_plain = not (sharded or any(map(is_packed, base.modules())))
        self._merges = is_plain and base.device.type == "cpu" and size <= MERGE_LIMIT
        self._merged: dict[str, dict[Socket, nn.Module]] = {}  # of one adapter at most
        self._stacked: dict[str, int] = {}
        self._graphs, self._files = Graphs(base.device), dict[str, bytes]()
        self._dense: dict[Socket, nn.Module] = {}
        self._parameters = {
            name: {
                _KEY.format(path, half): getattr(layer, half)[key].weight
                for path, layer in self._layers.items()
                for half in _HALVES
            }
            for name, key in self._keys.items()
        }
        for name in names:
            self._initialise(name, seed)

    def parameters(self, name: str) -> dict[str, nn.Parameter]:
        return dict(self._parameters[name])

    def fuse(self, base: Any) -> None:
        """Run every adapter through fused layers from now on. `fusing.is_dense` says which bases can."""
        from counterplay.backends.dense import Choice, dense_layers

        layers = {f"{base.base_model_prefix}.layers.{i}": x for i, x in enumerate(base.base_model.layers)}
        weights = [
            {path: (x.down, x.up) for path, x in zip(self._layers, own, strict=True)}
            for own in self._adapted.values()
        ]
        self._numbers = [torch.tensor([number], device=base.device) for number in range(len(weights))]
        self._choice = Choice(self._numbers[0])
        made = dense_layers(layers, self._stacks.by_path, weights, self._choice)
        self._dense = {_socket(base, path): each for path, each in zip(layers, made, strict=True)}

    def unfuse(self) -> None:
        self._dense = {}

    @contextmanager
    def new_leaves(self, weights: Sequence[Tensor]) -> Iterator[Sequence[Tensor]]:
        """The fused layers give their gradient to these, and not to the weights."""
        self._choice.leaves = {weight: weight.detach().requires_grad_() for weight in weights}
        try:
            yield list(self._choice.leaves.values())
        finally:
            self._choice.leaves = {}

    def saved_order(self, name: str, weights_file: bytes) -> list[str]:
        """An older run has adapters on a vision tower too, which never ran."""
        saved = load(weights_file)
        return [key for path in self._paths for half in _HALVES if (key := _KEY.format(path, half)) in saved]

    @contextmanager
    def learning(self, name: str) -> Iterator[None]:
        self.changed(name)  # it is about to be, and the backward pass can use the merged copy's memory
        with _standing_in(self._apart(name)):
            yield

    @contextmanager
    def frozen(self, name: str | None, merge: bool = True) -> Iterator[None]:
        if name is None:
            stand_ins = self._placed([layer.base_layer for layer in self._layers.values()])
        else:
            stand_ins = self._merge(name) if merge and self._merges else self._apart(name)
        with _standing_in(stand_ins), torch.no_grad():
            yield

    @contextmanager
    def mixed(self, choices_N: Tensor) -> Iterator[None]:
        if self._dense:
            self._choice.adapters_N = choices_N
        with _standing_in(self._dense or self._placed(self._stacks.choosing(choices_N))), torch.no_grad():
            yield

    def mixes(self, name: str | None) -> bool:
        return True

    def restack(self) -> None:
        for name, version in self.versions.items():
            if self._stacked.get(name) != version:
                weights = [(x.down, x.up) for x in self._adapted[name]]
                self._graphs.run(name, partial(self._stacks.write, self.choice(name), weights))
                self._stacked[name] = version

    @cached_property
    def _stacks(self) -> Stacks:
        layers, config = {path: x.base_layer for path, x in self._layers.items()}, self._config
        return Stacks(layers, len(self._keys), config.r, config.lora_alpha / config.r, self._dtype)

    def changed(self, name: str) -> None:
        super().changed(name)
        self._merged.clear()
        self._files.pop(name, None)

    def to_files(self, name: str) -> dict[str, bytes]:
        """The adapter in PEFT's format, and its decision head if it has one."""
        config = self._config.to_dict() | {"base_model_name_or_path": self._base_name, "inference_mode": True}
        text = json.dumps(config, indent=2, sort_keys=True, default=sorted)
        return {CONFIG: text.encode(), **super().to_files(name)}

    def weights_file(self, name: str) -> bytes:
        """Kept, since a snapshot and the checkpoints around it often hold the same weights."""
        if name not in self._files:
            self._files[name] = super().weights_file(name)
        return self._files[name]

    @torch.no_grad()
    def _initialise(self, name: str, seed: int) -> None:
        """As PEFT does, but from the run's seed, and alike on every device and for every adapter."""
        rng = torch.Generator().manual_seed(derive(seed, "adapter"))
        for layer in self._adapted[name]:
            start = nn.init.kaiming_uniform_(torch.empty(layer.down.shape), a=5**0.5, generator=rng)
            layer.down.data, layer.up.data = start.to(layer.down.device), layer.up.data.float()
            layer.down.requires_grad = layer.up.requires_grad = True

    def _apart(self, name: str) -> dict[Socket, nn.Module]:
        """With the adapter beside the base's weights, and not added to them."""
        if not self._dense:
            return self._placed(self._adapted[name])
        self.restack()
        self._choice.learner = self.choice(name)
        self._choice.adapters_N = self._numbers[self._choice.learner]
        return self._dense

    def _merge(self, name: str) -> dict[Socket, nn.Module]:
        if name not in self._merged:
            self._merged.clear()
            self._merged[name] = self._placed(merge(self._adapted[name]))
            for socket, head in self._head.items():
                self._merged[name][socket] = Blocked(head, head.weight)
        return self._merged[name]

    def _placed(self, modules: Sequence[nn.Module]) -> dict[Socket, nn.Module]:
        return dict(zip(self._sockets, modules, strict=True))


def _socket(base: Any, path: str) -> Socket:
    parent, _, attribute = path.rpartition(".")
    return base.get_submodule(parent), attribute


@contextmanager
def _standing_in(modules: Mapping[Socket, Any]) -> Iterator[None]:
    before = {(parent, attribute): parent._modules[attribute] for parent, attribute in modules}
    _install(modules)
    try:
        yield
    finally:
        _install(before)


def _install(modules: Mapping[Socket, Any]) -> None:
    for (parent, attribute), module in modules.items():
        parent._modules[attribute] = module


def plain_peft() -> AbstractContextManager[object]:
    """PEFT would import bitsandbytes wherever that is installed, which is slow and may call the hub."""
    return patch.multiple("peft.tuners.lora.model", is_bnb_available=bool, is_bnb_4bit_available=bool)


def _targets(base: Any) -> list[str]:
    """The linear layers that get an adapter: all but the head, as far as the architecture allows."""
    has_towers = base.config.get_text_config() is not base.config  # for pictures or sound, which never run
    text = set((base.get_decoder() if has_towers else base).modules())
    modules = {path: module for path, module in base.named_modules() if module in text}
    left_out = {"dt_proj"}  # a state-space layer reads its weight directly
    if any(type(module).__name__.endswith("Mixer") for module in modules.values()):
        left_out.add("out_proj")  # likewise
    if any(path.endswith(".experts") for path in modules):
        left_out |= {"gate_proj", "up_proj", "down_proj"}  # PEFT takes these names for the fused experts'
    return [
        path
        for path, module in modules.items()
        # Not any subclass of Linear: some are routers, with a forward pass of their own.
        if type(module).__name__ in ("Linear", "Linear4bit", "Conv1D", "FalconLinear")
        and module is not base.get_output_embeddings()
        and path.rpartition(".")[2] not in left_out
    ]
