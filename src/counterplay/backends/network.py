"""A transformers model split into body and head, so that logits are computed only where they are needed."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from types import ModuleType
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from counterplay.backends import attention
from counterplay.backends.packing import Batch

ROTARY = "apply_rotary_pos_emb"


def usual_kernels() -> AbstractContextManager[object]:
    """Attention without cuDNN, which compiles a plan for every new shape. Ours are nearly always new."""
    return sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH])


@dataclass(frozen=True)
class Network:
    model: Any
    splits: bool
    """Whether `logits` reproduces the model's head. If not, the hidden states are the logits themselves."""
    packs: bool
    """Whether it takes packed trees and the in-place cache. If not, it gets plain rows and its own cache."""
    sparse: bool = False
    """Whether attention over a tree skips the pairs that cannot see each other, or masks them."""
    rotary: tuple[ModuleType, Callable[..., Any]] | None = None
    """The model's Python module, and what stands in for its rotary function beside our attention."""
    has_kernels: bool = False
    """Whether it is on a GPU that runs our Triton kernels."""

    @cached_property
    def device(self) -> torch.device:
        device: torch.device = self.model.device
        return device

    @cached_property
    def dtype(self) -> torch.dtype:
        dtype: torch.dtype = self.model.dtype
        return dtype

    @cached_property
    def window(self) -> int | None:
        """How far back the most short-sighted layer sees."""
        names = ("sliding_window", "attention_chunk_size", "window_size")
        sizes = [getattr(self._config, name, None) for name in names]
        return min((size for size in sizes if isinstance(size, int) and size > 0), default=None)

    @cached_property
    def context(self) -> int | None:
        """The most tokens that a sequence can have. Packed attention is right only within the window."""
        limits = [getattr(self._config, "max_position_embeddings", None), self.packs and self.window]
        return min((limit for limit in limits if limit), default=None)

    @cached_property
    def vocabulary(self) -> int:
        return int(self.model.get_input_embeddings().weight.shape[0])

    @cached_property
    def hidden_size(self) -> int:
        return int(self.model.get_input_embeddings().weight.shape[1])

    @property
    def row_width(self) -> int:
        if not self.packs:
            return 0
        # Beyond about the hidden size, masking a row's other trees costs more than sharing a prefix saves.
        return sys.maxsize if self.sparse else self.hidden_size

    def run(self, **inputs: Any) -> tuple[Tensor, Any]:
        """The hidden states, and the model's whole output."""
        with usual_kernels():
            output = (self.model.base_model if self.splits else self.model)(**inputs)
        return (output.last_hidden_state if self.splits else output.logits), output

    def run_with(self, attend: attention.Attend, ids_BL: Tensor, positions_BL: Tensor) -> Tensor:
        """The hidden states, with `attend` in the place of every layer's attention."""
        with self.attending():
            return self.run(input_ids=ids_BL, position_ids=positions_BL, use_cache=False, attend=attend)[0]

    @contextmanager
    def attending(self) -> Iterator[None]:
        config = self.model.config
        usual, config._attn_implementation = config._attn_implementation, attention.IMPLEMENTATION
        try:
            with patch.object(self.rotary[0], ROTARY, self.rotary[1]) if self.rotary else nullcontext():
                yield
        finally:
            config._attn_implementation = usual

    def tree_attention(self, batch: Batch) -> attention.Attend:
        return (attention.sparse if self.sparse else attention.masked)(batch, self.dtype)

    def hidden(self, batch: Batch) -> Tensor:
        """The hidden state of each token, flattened as `batch.paths` counts them."""
        if self.packs:
            return self.run_with(self.tree_attention(batch), batch.ids_BL, batch.positions_BL).flatten(0, 1)
        # A plain row is padded on the right, where a causal model never looks.
        return self.run(input_ids=batch.ids_BL, use_cache=False)[0].flatten(0, 1)

    def all_hidden(self, batch: Batch) -> tuple[Tensor, Sequence[Tensor]]:
        """As `hidden`, and the embeddings and each layer's output, by row and token."""
        inputs: dict[str, Any] = {"input_ids": batch.ids_BL, "use_cache": False, "output_hidden_states": True}
        if self.packs:
            inputs |= {"position_ids": batch.positions_BL, "attend": self.tree_attention(batch)}
        with self.attending() if self.packs else nullcontext():
            hidden_BLD, output = self.run(**inputs)
        return hidden_BLD.flatten(0, 1), output.hidden_states

    def logits(self, hidden_ND: Tensor) -> Tensor:
        return self.narrow_logits(hidden_ND).float()

    def narrow_logits(self, hidden_ND: Tensor) -> Tensor:
        """In the model's own type."""
        if not self.splits:
            return hidden_ND
        logits_NV: Tensor = self.model.get_output_embeddings()(hidden_ND.to(self.dtype))
        if scale := getattr(self._config, "logit_scale", None):
            logits_NV = logits_NV * scale
        if divisor := getattr(self._config, "logits_scaling", None):
            logits_NV = logits_NV / divisor
        if cap := getattr(self._config, "final_logit_softcapping", None):
            logits_NV = torch.tanh(logits_NV / cap) * cap
        return logits_NV

    @cached_property
    def _config(self) -> Any:
        return self.model.config.get_text_config()
