"""What the sampler needs of a decoder, and the two decoders for architectures that take no packed trees."""

import inspect
from collections.abc import Sequence
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from counterplay.games.sampling import Tokens
from counterplay.models.network import Network
from counterplay.models.packing import pack

PREFILL_TOKENS = 4096


class Decoder(Protocol):
    def prefill(self, prompts: Sequence[Tokens], max_tokens: int, max_rows: int) -> Tensor:
        """The hidden state after each prompt, which becomes a row."""

    def keep(self, rows: Sequence[int]) -> None:
        """Go on with these rows only, in this order. A row that is named twice forks."""

    def step(self, tokens_R: Tensor) -> Tensor:
        """The hidden state after one more token in each row."""


class OwnCacheDecoder:
    """For sliding windows, recurrent layers and the like: rows padded on the left, in the model's cache."""

    def __init__(self, network: Network) -> None:
        self._network = network
        self._accepts = inspect.signature(network.model.forward).parameters
        self._cache_name = next(
            (n for n in ("cache", "cache_params") if n in self._accepts), "past_key_values"
        )
        self._cache: Any = None

    def prefill(self, prompts: Sequence[Tokens], max_tokens: int, max_rows: int) -> Tensor:
        ids = [torch.tensor(prompt, device=self._network.device) for prompt in prompts]
        self._mask_RL = pad_sequence([torch.ones_like(row) for row in ids], True, padding_side="left")
        return self._advance(pad_sequence(ids, True, padding_side="left"), self._mask_RL)

    def keep(self, rows: Sequence[int]) -> None:
        self._mask_RL = self._mask_RL[list(rows)]
        self._cache.reorder_cache(torch.tensor(rows, device=self._network.device))

    def step(self, tokens_R: Tensor) -> Tensor:
        self._mask_RL = torch.nn.functional.pad(self._mask_RL, (0, 1), value=1)
        attends = getattr(self._network.model.config.get_text_config(), "num_attention_heads", None)
        return self._advance(tokens_R[:, None], self._mask_RL if attends else None)

    def _advance(self, ids_RL: Tensor, mask_RL: Tensor | None) -> Tensor:
        inputs = {"input_ids": ids_RL, "attention_mask": mask_RL, self._cache_name: self._cache}
        if "position_ids" in self._accepts:
            inputs["position_ids"] = (self._mask_RL.cumsum(1) - 1).clamp(min=0)[:, -ids_RL.shape[1] :]
        hidden_RLD, output = self._network.run(**inputs, use_cache=True)
        self._cache = output[self._cache_name]
        return hidden_RLD[:, -1]


class UncachedDecoder:
    """The last resort, right for any causal model and slow: every token recomputes its row."""

    def __init__(self, network: Network) -> None:
        self._network = network

    def prefill(self, prompts: Sequence[Tokens], max_tokens: int, max_rows: int) -> Tensor:
        self._rows = list(prompts)
        return self._last()

    def keep(self, rows: Sequence[int]) -> None:
        self._rows = [self._rows[row] for row in rows]

    def step(self, tokens_R: Tensor) -> Tensor:
        self._rows = [(*row, token) for row, token in zip(self._rows, tokens_R.tolist(), strict=True)]
        return self._last()

    def _last(self) -> Tensor:
        last: dict[int, Tensor] = {}
        for batch in pack(self._rows, [0] * len(self._rows), 0, PREFILL_TOKENS, self._network.device):
            hidden_ND = self._network.hidden(batch)
            last |= {row: hidden_ND[path[-1]].clone() for row, path in batch.paths.items()}
        return torch.stack([last[row] for row in range(len(self._rows))])
