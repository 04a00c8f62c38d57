"""A transformers model split into body and head, so that logits are computed only where they are needed."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from counterplay.models.packing import Batch


@dataclass(frozen=True)
class Network:
    model: Any
    splits: bool
    """Whether `logits` reproduces the model's head. If not, the hidden states are the logits themselves."""
    packs: bool
    """Whether it takes packed trees and the in-place cache. If not, it gets plain rows and its own cache."""

    @property
    def device(self) -> torch.device:
        device: torch.device = self.model.device
        return device

    @property
    def context(self) -> int | None:
        """The most tokens that a sequence can have."""
        return getattr(self.model.config.get_text_config(), "max_position_embeddings", None)

    @property
    def row_width(self) -> int:
        # Beyond about this, attention over a row's other trees costs more than sharing their prefix saves.
        return self.model.get_input_embeddings().weight.shape[1] if self.packs else 0

    def run(self, **inputs: Any) -> tuple[Tensor, Any]:
        """The hidden states, and the model's whole output."""
        output = (self.model.base_model if self.splits else self.model)(**inputs)
        return (output.last_hidden_state if self.splits else output.logits), output

    def hidden(self, batch: Batch, **extra: Any) -> Tensor:
        """The hidden state of each token, flattened as `batch.paths` counts them."""
        if self.packs:
            blocked = torch.tensor(
                torch.finfo(self.model.dtype).min, dtype=self.model.dtype, device=self.device
            )
            mask_B1LL = torch.where(batch.visible_BLL(), 0, blocked)[:, None]
            extra |= {"attention_mask": mask_B1LL, "position_ids": batch.positions_BL}
        # A plain row is padded on the right, where a causal model never looks.
        return self.run(input_ids=batch.ids_BL, use_cache=False, **extra)[0].flatten(0, 1)

    def logits(self, hidden_ND: Tensor) -> Tensor:
        if not self.splits:
            return hidden_ND.float()
        head, config = self.model.get_output_embeddings(), self.model.config.get_text_config()
        logits_NV: Tensor = head(hidden_ND.to(head.weight.dtype))
        if cap := getattr(config, "final_logit_softcapping", None):
            logits_NV = torch.tanh(logits_NV / cap) * cap
        if scale := getattr(config, "logit_scale", None):
            logits_NV = logits_NV * scale
        if divisor := getattr(config, "logits_scaling", None):
            logits_NV = logits_NV / divisor
        return logits_NV.float()
