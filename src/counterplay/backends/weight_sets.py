"""The named sets of weights that a policy can run with: adapters, or whole models. `None` names the base."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager

import torch
from safetensors.torch import load, save
from torch import Tensor, nn

from counterplay.backends.decision import HEAD, Head


class WeightSets(ABC):
    """The model is run inside `frozen`, `mixed` or `learning`."""

    file: str
    """The name of a set's weights in its folder."""

    def __init__(self, names: Sequence[str]) -> None:
        self.heads: dict[str, Head] = {}
        self.versions = dict.fromkeys(names, 0)

    @abstractmethod
    def parameters(self, name: str) -> dict[str, nn.Parameter]:
        """What an optimizer steps, under the names that it is saved by."""

    @abstractmethod
    def learning(self, name: str) -> AbstractContextManager[None]:
        """Run the model with this set, which alone takes a gradient."""

    @abstractmethod
    def frozen(self, name: str | None, merge: bool = True) -> AbstractContextManager[None]:
        """Run the model with this set, where no gradient is needed."""

    @abstractmethod
    def mixed(self, choices_N: Tensor) -> AbstractContextManager[None]:
        """Run the model with a set for each token, or one for all, as `choice` numbers them."""

    @abstractmethod
    def mixes(self, name: str | None) -> bool:
        """Whether `mixed` can run this set."""

    @abstractmethod
    def restack(self) -> None:
        """Bring the weights that `mixed` reads up to date, in place, as a CUDA graph needs."""

    def choice(self, name: str | None) -> int:
        return -1 if name is None else list(self.versions).index(name)

    def changed(self, name: str) -> None:
        """Call after any write to a set's parameters, so that the sampler sees it."""
        self.versions[name] += 1

    @torch.no_grad()
    def assign(self, name: str, weights: Mapping[str, Tensor]) -> None:
        for key, parameter in self.parameters(name).items():
            parameter.copy_(weights[key])
        self.changed(name)

    def to_files(self, name: str) -> dict[str, bytes]:
        """The weights, and their decision head if they have one."""
        head = {HEAD: self.heads[name].to_bytes()} if name in self.heads else {}
        return {self.file: self.weights_file(name), **head}

    def weights_file(self, name: str) -> bytes:
        weights = {key: parameter.detach().cpu() for key, parameter in self.parameters(name).items()}
        return save(weights, {"format": "pt"})

    def saved_order(self, name: str, weights_file: bytes) -> list[str]:
        """The parameters in this file, as the optimizer that was saved with it numbers them."""
        return list(self.parameters(name))

    def load(self, name: str, weights_file: bytes) -> None:
        self.assign(name, load(weights_file))

    def from_files(self, name: str, files: Mapping[str, bytes], folder: str) -> None:
        """As `to_files` wrote them, under `folder`."""
        self.load(name, files[f"{folder}/{self.file}"])
        self.heads.pop(name, None)
        if head := files.get(f"{folder}/{HEAD}"):
            self.heads[name] = Head.from_bytes(head)
