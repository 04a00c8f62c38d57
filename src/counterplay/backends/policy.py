"""The players' model: one base, its adapters, and the sampler over them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from counterplay.backends.adapters import Adapters
from counterplay.backends.all_weights import AllWeights
from counterplay.backends.chat import Chat
from counterplay.backends.decoding import Decoder
from counterplay.backends.draws import WHOLE, Cutoff
from counterplay.backends.fusing import fused, is_dense
from counterplay.backends.graphed_body import GraphedBody
from counterplay.backends.loading import digest_weights
from counterplay.backends.network import Network
from counterplay.backends.paths import fastest_path, paged_if_possible
from counterplay.backends.sampler import LocalSampler
from counterplay.backends.scoring import Example, Scorer, TokenLoss, training_tokens
from counterplay.backends.weight_sets import WeightSets
from counterplay.ranks import ALONE, Ranks
from counterplay.recipes.schema import Recipe


@dataclass(frozen=True)
class Policy:
    network: Network
    adapters: WeightSets
    sampler: LocalSampler
    chat: Chat
    scorer: Scorer
    digest: str

    def logprobs(
        self, adapter: str | None, examples: Sequence[Example], temperature: float, cutoff: Cutoff = WHOLE
    ) -> Tensor:
        with self.adapters.frozen(adapter, merge=False):
            return self.scorer.score(examples, temperature, cutoff=cutoff)

    def backward(
        self,
        adapter: str,
        examples: Sequence[Example],
        temperature: float,
        loss: TokenLoss,
        cutoff: Cutoff = WHOLE,
    ) -> Tensor:
        """As `logprobs`, and adds the loss's gradient to the adapter's."""
        weights = list(self.adapters.parameters(adapter).values())
        with self.adapters.learning(adapter):
            return self.scorer.score(examples, temperature, loss, weights, cutoff)

    def to_files(self, names: Sequence[str], prefix: str = "") -> dict[str, bytes]:
        """A folder for each set of weights."""
        return {
            f"{prefix}{name}/{file}": content
            for name in names
            for file, content in self.adapters.to_files(name).items()
        }

    def from_files(self, names: Sequence[str], files: Mapping[str, bytes], prefix: str = "") -> None:
        for name in names:
            self.adapters.from_files(name, files, f"{prefix}{name}")


def build_policy(
    recipe: Recipe,
    base: Any,
    chat: Chat,
    adapters: Sequence[str],
    longest: int,
    heartbeat: Callable[[], None] = lambda: None,
    ranks: Ranks = ALONE,
) -> Policy:
    """`longest` is the most tokens that a prompt and its reply will have."""
    digest = digest_weights(base)
    # eval() is for good: with dropout, one batch scored twice would give two answers.
    network, decoder = fastest_path(base.requires_grad_(False).eval(), longest)
    if network.packs:
        network = fused(network)
    model, compute = recipe.model, recipe.compute
    sets = (
        AllWeights(base, adapters)
        if model.all_weights and adapters
        else Adapters(base, adapters, model.rank, model.alpha, recipe.seed)
    )
    scorer = Scorer(network, training_tokens(compute, network.device), compute.recompute, ranks)
    policy = assemble(recipe, network, decoder, sets, chat, scorer, digest, heartbeat)
    if isinstance(sets, Adapters) and adapters and is_dense(network):
        sets.fuse(base)
        # That trial checks the sampler, and so the fused layers, against the model's own.
        if (sampler := paged_if_possible(policy.sampler)).paged:
            if network.sparse:
                card = torch.cuda.get_device_properties(network.device)
                scorer.graphed = GraphedBody(network, card.total_memory, sets.new_leaves)
            return replace(policy, sampler=sampler)
        sets.unfuse()
    return replace(policy, sampler=paged_if_possible(policy.sampler))


def assemble(
    recipe: Recipe,
    network: Network,
    decoder: Callable[[Network], Decoder],
    sets: WeightSets,
    chat: Chat,
    scorer: Scorer,
    digest: str,
    heartbeat: Callable[[], None],
) -> Policy:
    sampler = LocalSampler(
        network,
        decoder,
        sets,
        chat.stop_tokens(network.model),
        recipe.sampling.temperature,
        recipe.compute.sampling_tokens,
        scorer,
        heartbeat,
        scorer.ranks,
        cutoff=Cutoff(recipe.sampling.top_k, recipe.sampling.top_p),
    )
    return Policy(network, sets, sampler, chat, scorer, digest)
