"""Find the fastest path that an architecture takes, by checking each against the model's own forward pass."""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from counterplay.backends.decoding import (
    Decoder,
    InPlaceDecoder,
    OwnCacheDecoder,
    UncachedDecoder,
)
from counterplay.backends.draws import WHOLE
from counterplay.backends.network import Network
from counterplay.backends.sampler import LocalSampler
from counterplay.backends.scoring import Example
from counterplay.core.sampling import Request
from counterplay.ranks import ALONE

log = logging.getLogger("counterplay")

# Two prompts share a prefix, and the third is short, so that branching and padding are both tried.
_PROMPTS = [(5, 6, 7, 8, 9, 10, 11), (5, 6, 7, 12, 13), (14, 15)]
_KEPT, _NEXT = [2, 1], [(16, 17), (18, 19)]
_TOLERANCE = {torch.float32: 1e-3, torch.bfloat16: 0.1}


@torch.no_grad()
def fastest_path(model: Any, longest: int) -> tuple[Network, Callable[[Network], Decoder]]:
    """`longest` is the most tokens that any sequence will have."""
    _pin_long_rope(model, longest)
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
    tolerance = _TOLERANCE[model.dtype]
    packed, unpacked = Network(model, splits, True), Network(model, splits, False)
    for network in _packings(packed) if _attends_fully(packed, longest) else ():
        if _agrees(partial(decoded, network, InPlaceDecoder), expected_RV, tolerance):
            return network, InPlaceDecoder
    log.info("This architecture cannot take packed trees, so it trains on plain rows.")
    if _agrees(lambda: decoded(unpacked, OwnCacheDecoder), expected_RV, tolerance):
        return unpacked, OwnCacheDecoder
    log.warning("This architecture's cache cannot be batched, so sampling runs without one and is slow.")
    return unpacked, UncachedDecoder


def paged_if_possible(sampler: LocalSampler) -> LocalSampler:
    """With continuous batching, if what that draws on a GPU has the likelihood that the trainer gives it."""
    network = sampler.network
    if network.device.type != "cuda" or not network.packs:
        return sampler
    try:
        from counterplay.backends.kernels import paged_attention

        scorer = replace(sampler.scorer, ranks=ALONE)
        trial = replace(
            sampler,
            paged=paged_attention,
            temperature=1.0,
            cutoff=WHOLE,
            scorer=scorer,
            heartbeat=lambda: None,
            ranks=ALONE,
        )
        prompts = [tuple(token % network.vocabulary for token in prompt) for prompt in _PROMPTS]
        replies = trial.sample([Request(None, prompt, 4, seed) for seed, prompt in enumerate(prompts)])
        with sampler.adapters.frozen(None):
            expected_N = scorer.score([Example(p, r.ids) for p, r in zip(prompts, replies, strict=True)], 1.0)
            ids_BL = torch.tensor(prompts[:1], device=network.device)
            spread = network.logits(network.run(input_ids=ids_BL)[0][0, -1:]).std().item()
        errors_N = torch.tensor([each for reply in replies for each in reply.logprobs]) - expected_N.cpu()
        if errors_N.abs().mean() <= _TOLERANCE[network.dtype] * spread:
            return replace(sampler, paged=paged_attention)
    except Exception as error:  # an architecture may refuse a path in any way
        log.debug("continuous batching was refused: %r", error, exc_info=True)
    log.info("This architecture cannot be recorded as a CUDA graph, so it samples in whole batches.")
    return sampler


def _pin_long_rope(model: Any, longest: int) -> None:
    """LongRoPE picks its frequencies by the longest row of a batch. Pick them once, by the run's longest."""
    for module in model.modules():
        if getattr(module, "rope_type", None) == "longrope":
            original = module.config.rope_parameters["original_max_position_embeddings"]
            if longest <= original:
                module.config.max_position_embeddings = original
            last_11 = torch.tensor([[min(longest - 1, original)]], device=model.device)
            module(last_11.float(), last_11)
            module.rope_type = "default"


def _attends_fully(network: Network, longest: int) -> bool:
    """What a short trial cannot see: a window that only long sequences reach."""
    kinds = set(getattr(network.model.config.get_text_config(), "layer_types", None) or ())
    usual = network.model._supports_attention_backend and kinds <= {"full_attention", "sliding_attention"}
    return bool(usual) and longest <= (network.window or longest)


def _packings(network: Network) -> list[Network]:
    """The fastest first."""
    on_gpu = network.device.type == "cuda"
    # Our kernel is slow in float32. On a CPU each branch is a call, which a narrow model cannot pay for.
    sparse = network.dtype == torch.bfloat16 if on_gpu else network.hidden_size >= 256
    return [replace(network, sparse=True), network] if sparse else [network]


def _agrees(attempt: Callable[[], Tensor], expected_NV: Tensor, tolerance: float) -> bool:
    try:
        error_NV = attempt() - expected_NV
    except Exception as error:  # an architecture may refuse a path in any way
        log.debug("a path was refused: %r", error)
        return False
    spread_NV = expected_NV - expected_NV.mean(-1, keepdim=True)
    return bool((error_NV - error_NV.mean(-1, keepdim=True)).norm() <= tolerance * spread_NV.norm())
