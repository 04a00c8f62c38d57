"""Three ways to advance a batch of replies by one token, from the fastest to the most general."""

import inspect
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from torch.nn.utils.rnn import pad_sequence
from transformers import AttentionInterface

from counterplay.games.sampling import Tokens
from counterplay.models.network import Network
from counterplay.models.packing import pack

PREFILL_TOKENS = 4096


class Decoder(Protocol):
    def prefill(self, prompts: Sequence[Tokens], max_tokens: int) -> Tensor:
        """The hidden state after each prompt. Equal prompts are computed once."""

    def keep(self, rows: Sequence[int]) -> None:
        """Go on with these rows only, in this order."""

    def step(self, tokens_R: Tensor) -> Tensor:
        """The hidden state after one more token in each row."""


class InPlaceDecoder:
    """Prompts are prefilled as a packed forest. Keys and values then stay put in one block for each layer.

    A row of the block is its prompt, padded on the left, then its reply. So all rows write the same column.
    """

    def __init__(self, network: Network) -> None:
        self._network = network
        self._blocks: dict[int, list[Tensor]] = {}
        self._filling: tuple[Tensor, Tensor] | None = None

    def prefill(self, prompts: Sequence[Tokens], max_tokens: int) -> Tensor:
        network, device = self._network, self._network.device
        self._positions_R = torch.tensor([len(prompt) for prompt in prompts], device=device)
        self._column = max(map(len, prompts))
        self._shape = (len(prompts), self._column + max_tokens)
        columns = torch.arange(self._shape[1], device=device)
        self._visible_RL = columns >= (self._column - self._positions_R)[:, None]
        order, last = [], []
        for batch in pack(prompts, [len(p) for p in prompts], network.row_width, PREFILL_TOKENS, device):
            paths = [torch.from_numpy(path) for path in batch.paths.values()]
            places_RL = pad_sequence(paths, batch_first=True, padding_side="left").to(device)
            places_RL = torch.nn.functional.pad(places_RL, (self._column - places_RL.shape[1], 0))
            self._filling = torch.tensor(list(batch.paths), device=device), places_RL
            with self._attending():
                last.append(network.hidden(batch, decoder=self)[places_RL[:, -1]])
            order.append(self._filling[0])
        self._filling = None
        return torch.cat(last)[torch.cat(order).argsort()]

    def keep(self, rows: Sequence[int]) -> None:
        device = self._network.device
        self._positions_R, self._visible_RL = self._positions_R[list(rows)], self._visible_RL[list(rows)]
        moves = [(place, row) for place, row in enumerate(rows) if place != row]
        if moves:
            places, sources = torch.tensor(moves, device=device).T
            for block in (block for pair in self._blocks.values() for block in pair):
                block[places, :, : self._column] = block[sources, :, : self._column]

    def step(self, tokens_R: Tensor) -> Tensor:
        with self._attending():
            hidden_R1D, _ = self._network.run(
                input_ids=tokens_R[:, None],
                position_ids=self._positions_R[:, None],
                attention_mask=self._visible_RL[:, None, None, : self._column + 1],
                use_cache=False,
                decoder=self,
            )
        self._column += 1
        self._positions_R = self._positions_R + 1
        return hidden_R1D[:, 0]

    def attend(
        self, module: Any, query: Tensor, fresh: list[Tensor], mask: Tensor, scale: float | None
    ) -> Tensor:
        """Axes are (row, head, token, channel). `fresh` is this call's keys and values."""
        layer = id(module)
        if self._filling is not None:
            rows, places_RL = self._filling
            if layer not in self._blocks:
                count, length = self._shape
                self._blocks[layer] = [x.new_empty(count, x.shape[1], length, x.shape[3]) for x in fresh]
            for block, x in zip(self._blocks[layer], fresh, strict=True):
                block[rows, :, : self._column] = x.transpose(1, 2).flatten(0, 1)[places_RL].transpose(1, 2)
            key, value = (x.repeat_interleave(query.shape[1] // x.shape[1], 1) for x in fresh)
            return scaled_dot_product_attention(query, key, value, mask, scale=scale).transpose(1, 2)

        count, heads, _, channels = query.shape
        key, value = (block[:count, :, : self._column + 1] for block in self._blocks[layer])
        key[:, :, -1:], value[:, :, -1:] = fresh
        # The query heads that share a key head stand in for tokens, so keys are never repeated.
        query = query.reshape(count, key.shape[1], -1, channels)
        return scaled_dot_product_attention(query, key, value, mask, scale=scale).reshape(count, 1, heads, -1)

    @contextmanager
    def _attending(self) -> Iterator[None]:
        config = self._network.model.config
        usual, config._attn_implementation = config._attn_implementation, "counterplay"
        try:
            yield
        finally:
            config._attn_implementation = usual


def _attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor,
    *,
    decoder: InPlaceDecoder,
    **given: Any,
) -> tuple[Tensor, None]:
    if any(given.get(name) is not None for name in ("softcap", "s_aux", "position_bias")):
        raise NotImplementedError("this model's attention is more than a masked softmax")
    return decoder.attend(module, query, [key, value], mask, given.get("scaling")), None


AttentionInterface.register("counterplay", _attention)


class OwnCacheDecoder:
    """For sliding windows, recurrent layers and the like: rows padded on the left, in the model's cache."""

    def __init__(self, network: Network) -> None:
        self._network = network
        self._accepts = inspect.signature(network.model.forward).parameters
        self._cache_name = next(
            (n for n in ("cache", "cache_params") if n in self._accepts), "past_key_values"
        )
        self._cache: Any = None

    def prefill(self, prompts: Sequence[Tokens], max_tokens: int) -> Tensor:
        distinct = {prompt: row for row, prompt in enumerate(dict.fromkeys(prompts))}
        ids = [torch.tensor(prompt, device=self._network.device) for prompt in distinct]
        self._mask_RL = pad_sequence([torch.ones_like(row) for row in ids], True, padding_side="left")
        hidden_RD = self._advance(pad_sequence(ids, True, padding_side="left"), self._mask_RL)
        rows = [distinct[prompt] for prompt in prompts]
        self.keep(rows)
        return hidden_RD[rows]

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

    def prefill(self, prompts: Sequence[Tokens], max_tokens: int) -> Tensor:
        self._rows = list(prompts)
        return self._last()

    def keep(self, rows: Sequence[int]) -> None:
        self._rows = [self._rows[row] for row in rows]

    def step(self, tokens_R: Tensor) -> Tensor:
        self._rows = [(*row, token) for row, token in zip(self._rows, tokens_R.tolist(), strict=True)]
        return self._last()

    def _last(self) -> Tensor:
        last = {}
        for batch in pack(self._rows, [0] * len(self._rows), 0, PREFILL_TOKENS, self._network.device):
            hidden_ND = self._network.hidden(batch)
            last |= {row: hidden_ND[path[-1]].clone() for row, path in batch.paths.items()}
        return torch.stack([last[row] for row in range(len(self._rows))])
