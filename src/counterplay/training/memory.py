"""What a step takes of one device's memory, worked out from the model's configuration alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import nn

from counterplay.backends import quantizing
from counterplay.backends.draws import WHOLE, Cutoff
from counterplay.backends.loading import is_builtin, is_four_bit, layers_of, load_shape
from counterplay.backends.paging import MEMORY_SHARE, grown
from counterplay.backends.sampler import BATCH_TOKENS
from counterplay.backends.scoring import CHUNK_LOGITS, training_tokens
from counterplay.recipes.schema import Recipe

GB = 1e9
LOGIT_BYTES = 14
"""A logit, its log-probability and their gradients. A GPU's kernel keeps only a logit and its gradient."""


@dataclass(frozen=True)
class Memory:
    """In gigabytes."""

    weights: float
    adapters: float
    """All that is trained, with its gradients and Adam's moments."""
    cache: float
    """The sampler's, when it has grown as far as a step makes it."""
    update: float
    """One micro-batch's activations."""
    device: float

    @property
    def peak(self) -> float:
        return self.weights + self.adapters + self.cache + self.update


@dataclass(frozen=True)
class Demand:
    """What one rank is asked to do in a step."""

    sets: int
    """How many adapters learn."""
    tokens: int
    """Of all replies, and of each prompt once."""
    longest: int
    """A prompt and its reply."""


@dataclass(frozen=True)
class Shape:
    """A model's sizes, in numbers of values."""

    model: Any
    is_packed: bool = False
    """Whether its checkpoint is in 4 bits."""

    @staticmethod
    def of(name: str) -> "Shape":
        return Shape(load_shape(name), is_four_bit(name))

    @cached_property
    def total(self) -> int:
        return _count(self.model)

    @cached_property
    def matrices(self) -> list[torch.Size]:
        """Those that take an adapter, or 4 bits. A mixture's fused experts take neither."""
        modules = self.model.named_modules()
        return [layer.weight.shape for path, layer in modules if quantizing.packs(self.model, path)]

    def weight_bytes(self, size: int, four_bit: bool = False, shards: int = 1) -> float:
        if four_bit or self.is_packed:
            packed: int = sum(each.numel() for each in self.matrices)
            return packed * quantizing.BYTES + (self.total - packed) * size
        layers = layers_of(self.model)[1]
        # The layer that runs is gathered and copied out, while the next is gathered.
        held = min(1, 1 / shards + 3 / len(layers))
        return (self.total - _count(layers) * (1 - held)) * size


def value_bytes(recipe: Recipe) -> int:
    """Of one of the base's values, on a GPU that has bfloat16."""
    is_exact = recipe.model.dtype == "float32" or (
        recipe.model.dtype == "auto" and is_builtin(recipe.model.name)
    )
    return 4 if is_exact else 2


def estimate(
    recipe: Recipe,
    shape: Shape,
    demand: Demand,
    device: torch.device,
    total: float,
    size: int,
    ranks: int = 1,
    judges: Sequence[Shape] = (),
) -> Memory:
    """`total` is the device's memory and `size` that of one of the base's values, both in bytes."""
    model, compute = recipe.model, recipe.compute
    shards = ranks if compute.sharded else 1
    weights = shape.weight_bytes(size, model.four_bit, shards) + sum(x.weight_bytes(size) for x in judges)

    gradient = 4 if ranks == 1 else 12  # adding up the ranks' takes two more copies
    if model.all_weights:
        kept = shape.total * (4 + size * (size < 4) + size * bool(recipe.update.kl))
        learned = shape.total * (8 + gradient)
    else:
        lora = model.rank * sum(sum(each) for each in shape.matrices)
        kept = lora * demand.sets * (1 + bool(recipe.update.kl)) * (4 + 2 * size)  # with the sampler's stacks
        learned = lora * (8 * demand.sets + gradient)

    config = shape.model.config.get_text_config()
    layers, hidden = config.num_hidden_layers, config.hidden_size
    heads = getattr(config, "num_attention_heads", 0) or 1
    head = getattr(config, "head_dim", None) or hidden // heads
    queries, keys = head * heads, head * (getattr(config, "num_key_value_heads", None) or heads)

    slot = 2 * layers * keys * size
    usual = MEMORY_SHARE * (total - weights - kept) / slot if device.type == "cuda" else BATCH_TOKENS["cpu"]
    budget = max(int(compute.sampling_tokens or usual), demand.longest)
    slots = grown(min(budget, demand.tokens * (1 + compute.staleness)), budget)

    tokens = max(min(training_tokens(compute, device), demand.tokens), demand.longest)
    inner = getattr(config, "moe_intermediate_size", None) or getattr(config, "intermediate_size", None)
    inner = (inner or 4 * hidden) * (getattr(config, "num_experts_per_tok", None) or 1)
    layer = tokens * (4 * hidden + 3 * (queries + keys + inner)) * size  # what it keeps for the backward pass
    recomputes = compute.recompute or shards > 1
    saved = layers * (tokens * hidden * size if recomputes else layer)
    is_fused = device.type == "cuda" and Cutoff(recipe.sampling.top_k, recipe.sampling.top_p) == WHOLE
    chunk = min(CHUNK_LOGITS[device.type], tokens * config.vocab_size)
    logits = chunk * (2 * size if is_fused else LOGIT_BYTES)
    backward = layer * recomputes + tokens * 3 * inner * size

    return Memory(
        weights=weights / GB,
        adapters=(kept + learned) / GB,
        cache=0 if compute.vllm_url else slots * slot / GB,
        update=(saved + max(logits, backward)) / GB,
        device=total / GB,
    )


def _count(module: nn.Module) -> int:
    return sum(weight.numel() for weight in module.parameters())
