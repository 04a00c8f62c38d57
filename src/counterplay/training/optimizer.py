"""Adam for one adapter, and its decision head's fit. A step that is not finite never reaches the weights."""

from collections.abc import Sequence

import torch
from safetensors.torch import load, save

from counterplay.models.adapters import Adapters
from counterplay.models.decision import fit, remember


class Optimizer:
    def __init__(self, adapters: Adapters, name: str, max_grad_norm: float, momentum: float = 0.9) -> None:
        self._adapters, self._name, self._max_grad_norm = adapters, name, max_grad_norm
        self._parameters = list(adapters.parameters(name).values())
        self._adam = torch.optim.Adam(self._parameters, betas=(momentum, 0.99), fused=True)
        self._window: dict[str, torch.Tensor] = {}

    def step(self, learning_rate: float) -> float | None:
        """Apply and clear the gradient. Returns its norm, or None if it was not finite and was dropped."""
        norm = torch.nn.utils.clip_grad_norm_(self._parameters, self._max_grad_norm, foreach=True)
        if finite := bool(norm.isfinite()):
            self._adam.param_groups[0]["lr"] = learning_rate
            self._adam.step()
            self._adapters.changed(self._name)
        self._adam.zero_grad()
        return norm.item() if finite else None

    def refit_head(self, features_RF: torch.Tensor, gains: Sequence[float]) -> None:
        self._window = remember(self._window, features_RF, torch.tensor(gains))
        on_device = (self._window[name].to(self._parameters[0].device) for name in ("features", "gains"))
        self._adapters.heads[self._name] = fit(*on_device)

    def halt(self) -> None:
        """Forget the direction of the last steps, and keep their scale."""
        for moments in self._adam.state.values():
            moments["exp_avg"].zero_()

    def to_bytes(self) -> bytes:
        state = self._adam.state_dict()["state"]
        moments = {f"{index}.{key}": value.cpu() for index in state for key, value in state[index].items()}
        return save(moments | self._window)

    def from_bytes(self, content: bytes) -> None:
        state: dict[int, dict[str, torch.Tensor]] = {}
        tensors = load(content)
        self._window = {name: tensors.pop(name) for name in ("features", "gains") if name in tensors}
        for name, value in tensors.items():
            index, key = name.split(".")
            state.setdefault(int(index), {})[key] = value.clone()
        self._adam.load_state_dict({**self._adam.state_dict(), "state": state})
