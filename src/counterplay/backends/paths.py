"""Find the fastest path that an architecture takes, by checking each against the model's own forward pass."""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

import torch
from torch import Tensor

from counterplay.backends.decoding import (
    Decoder,
    GraphDecoder,
    InPlaceDecoder,
    OwnCacheDecoder,
    UncachedDecoder,
)
from counterplay.backends.network import Network

log = logging.getLogger("counterplay")

# Two prompts share a prefix, and the third is short, so that branching and padding are both tried.
_PROMPTS = [(5, 6, 7, 8, 9, 10, 11), (5, 6, 7, 12, 13), (14, 15)]
_KEPT, _NEXT = [2, 1], [(16, 17), (18, 19)]


@torch.no_grad()
def fastest_path(model: Any, longest: int) -> tuple[Network, Callable[[Network], Decoder]]:
    """`longest` is the most tokens that any sequence will have."""
    size = model.get_input_embeddings().weight.shape[0]
    prompts = [tuple(token % size for token in prompt) for prompt in _PROMPTS]
    following_RT = torch.tensor(_NEXT, device=model.device) % size
    rows = [prompts[row] + tuple(tokens) for row, tokens in zip(_KEPT, following_RT.tolist(), strict=True)]
    plain = [model(input_ids=torch.tensor([row], device=model.device)).logits[0].float() for row in rows]
    expected_RV = torch.stack([logits[-1] for logits in plain])

    def head(network: Network) -> Tensor:
        hidden_BLD, _ = network.run(input_ids=torch.tensor(rows[:1], device=model.device))
        return network.logits(hidden_BLD[0])

    def decoded(network: Network, kind: Callable[[Network], Decoder]) -> Tensor:
        decoder = kind(network)
        decoder.prefill(prompts, len(_NEXT[0]) + 1, len(prompts))
        decoder.keep(_KEPT)
        return network.logits([decoder.step(tokens_R) for tokens_R in following_RT.T][-1])

    splits = _agrees(lambda: head(Network(model, True, False)), plain[0], 1e-4)
    tolerance = 1e-3 if model.dtype == torch.float32 else 0.1
    packed, unpacked = Network(model, splits, True), Network(model, splits, False)
    for network, kind in _fast_paths(packed) if _attends_fully(packed, longest) else ():
        if _agrees(partial(decoded, network, kind), expected_RV, tolerance):
            return network, kind
    log.info("This architecture cannot take packed trees, so it trains on plain rows.")
    if _agrees(lambda: decoded(unpacked, OwnCacheDecoder), expected_RV, tolerance):
        return unpacked, OwnCacheDecoder
    log.warning("This architecture's cache cannot be batched, so sampling runs without one and is slow.")
    return unpacked, UncachedDecoder


def _attends_fully(network: Network, longest: int) -> bool:
    """What a short trial cannot see: a window that only long sequences reach."""
    kinds = set(getattr(network.model.config.get_text_config(), "layer_types", None) or ())
    usual = network.model._supports_attention_backend and kinds <= {"full_attention", "sliding_attention"}
    return bool(usual) and longest <= (network.window or longest)


def _fast_paths(network: Network) -> list[tuple[Network, Callable[[Network], Decoder]]]:
    """The fastest first."""
    on_gpu = network.device.type == "cuda"
    # FlashAttention takes no float32. On a CPU each branch is a call, which a narrow model cannot pay for.
    sparse = network.dtype == torch.bfloat16 if on_gpu else network.hidden_size >= 256
    networks = [replace(network, sparse=True), network] if sparse else [network]
    return list(product(networks, [GraphDecoder, InPlaceDecoder] if on_gpu else [InPlaceDecoder]))


def _agrees(attempt: Callable[[], Tensor], expected_NV: Tensor, tolerance: float) -> bool:
    try:
        error_NV = attempt() - expected_NV
    except Exception as error:  # an architecture may refuse a path in any way
        log.debug("a path was refused: %r", error)
        return False
    spread_NV = expected_NV - expected_NV.mean(-1, keepdim=True)
    return bool((error_NV - error_NV.mean(-1, keepdim=True)).norm() <= tolerance * spread_NV.norm())
