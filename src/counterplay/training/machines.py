"""For a machine that is not this one: the ways to train that fit it, each with its fastest settings."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import torch

from counterplay.backends.scoring import training_tokens
from counterplay.errors import InputError
from counterplay.recipes.schema import Recipe
from counterplay.training.dry_run import demand_of
from counterplay.training.memory import GB, Memory, Shape, estimate, value_bytes
from counterplay.training.setup import Setup

CARDS = {"A100": 85, "H100": 85, "H200": 150, "B200": 192, "L40S": 48}
"""In gigabytes. A card that is sold as having 80 has that many gibibytes."""
USABLE = 0.9
"""The rest of a card is left for CUDA's own needs, and for gaps between tensors."""
SERVING = 1.3
"""What vLLM is taken to need, as a multiple of the weights."""
CUDA = torch.device("cuda")


@dataclass(frozen=True)
class Machine:
    count: int
    gigabytes: float

    @staticmethod
    def parse(text: str) -> "Machine":
        pattern = rf"(?:([1-9]\d{{0,4}}) *[X*] *)?(?:({'|'.join(CARDS)})|([1-9]\d{{0,3}}(?:\.\d+)?) *GB)"
        if not (found := re.fullmatch(pattern, text.strip().upper())):
            raise InputError(
                f"--machine {text}: write a number of GPUs and their kind or memory, such as 8xH100 or "
                f"2x24GB. The kinds are {', '.join(CARDS)}."
            )
        return Machine(int(found[1] or 1), CARDS[found[2]] if found[2] else float(found[3]))


@dataclass(frozen=True)
class Way:
    name: str
    fits: bool
    memory: Memory
    """Of each GPU that trains. If it does not fit, with the most frugal settings."""
    ranks: int
    serving_gpus: int
    settings: dict[str, Any]
    """Those that differ from the recipe's."""


def ways_to_train(setup: Setup, machine: Machine) -> list[Way]:
    recipe, shape, size = setup.recipe, Shape.of(setup.recipe.model.name), value_bytes(setup.recipe)
    judges, total = [Shape.of(name) for name in setup.judge_model_names], machine.gigabytes * GB

    def fastest(name: str, chosen: Mapping[str, Any]) -> Iterator[Way]:
        plain = dict.fromkeys(("model.four_bit", "model.all_weights", "compute.sharded"), False)
        start, serving = _changed(recipe, {**plain, **chosen}), 0
        if start.compute.vllm_url:  # it splits a model among a power of two of GPUs
            needed = SERVING * shape.weight_bytes(size, start.model.four_bit) / (USABLE * total)
            serving = 2 ** math.ceil(math.log2(max(1, needed)))
        if (ranks := machine.count - serving) < 1 + start.compute.sharded:
            return
        demand = demand_of(setup, ranks)
        for savings in _savings(start, demand.longest):
            memory = estimate(_changed(start, savings), shape, demand, CUDA, total, size, ranks, judges)
            if fits := memory.peak <= USABLE * memory.device:
                break
        settings = {k: v for k, v in {**plain, **chosen, **savings}.items() if attrgetter(k)(recipe) != v}
        yield Way(name, fits, memory, ranks, serving, settings)

    if shape.is_packed:
        return list(fastest("adapters, 4-bit base", {}))
    url = recipe.compute.vllm_url or "http://localhost:8000/v1"
    ways = [
        *fastest("adapters", {}),
        *fastest("adapters, 4-bit base", {"model.four_bit": True}),
        *fastest("adapters, sharded base", {"compute.sharded": True, "compute.vllm_url": url}),
    ]
    if len(setup.adapters) == 1:
        ways += fastest("all weights", {"model.all_weights": True, "compute.vllm_url": ""})
    return ways


def _savings(recipe: Recipe, longest: int) -> Iterator[dict[str, Any]]:
    """Settings that take ever less memory and ever more time, from the recipe's own."""
    compute, smaller = recipe.compute, list[dict[str, Any]]()
    tokens = training_tokens(compute, CUDA)
    while tokens > (least := max(longest, 2048)):  # fewer would leave a card idle
        smaller.append({"compute.training_tokens": (tokens := max(tokens // 2, least))})
    for recompute in ({}, {"compute.recompute": True}):
        for each in ({}, *smaller):
            yield (last := recompute | each)
    for rows in () if compute.vllm_url else (16, 8, 4, 2, 1):
        yield last | {"compute.sampling_tokens": rows * longest}


def _changed(recipe: Recipe, settings: Mapping[str, Any]) -> Recipe:
    for key, value in settings.items():
        table, name = key.split(".")
        recipe = recipe.model_copy(update={table: getattr(recipe, table).model_copy(update={name: value})})
    return recipe
