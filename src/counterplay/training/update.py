"""One optimizer update, from groups of episodes and their advantages."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

import torch
from torch import Tensor

from counterplay.games.episode import Outcome, Turn
from counterplay.games.game import Role
from counterplay.games.sampling import Written, written
from counterplay.incentives.profile import Profile, price
from counterplay.models.policy import Policy
from counterplay.models.scoring import Example
from counterplay.recipes.schema import UpdateSettings
from counterplay.training.loss import clipped_loss, kl_estimate
from counterplay.training.optimizer import Optimizer

VLLM_MOST_RATIO = 2.0

Lesson = tuple[Turn, float]
"""A branch turn and its advantage."""


def starting(adapter: str) -> str:
    """The adapter that keeps another's starting weights, as the KL term's reference."""
    return f"{adapter} at the start"


@dataclass(frozen=True)
class Updater:
    policy: Policy
    roles: Mapping[str, Role]
    optimizers: Mapping[str, Optimizer]
    settings: UpdateSettings
    most_ratio: float | None = None
    """Truncates a token's importance weight, for a sampler that is not the trainer's own code."""

    def update(self, lessons: Sequence[Lesson], step: int = 0) -> dict[str, dict[str, float | None]]:
        """Step each adapter that has something to learn, and return its statistics. `step` is the run's."""
        learning_rate = self.settings.learning_rate * 0.5 ** (step / (self.settings.half_life or math.inf))
        statistics = self.accumulate(lessons, self.divisor(lessons))
        for adapter, row in statistics.items():
            row["grad_norm"] = self.optimizers[adapter].step(learning_rate)
        return statistics

    def refit_heads(self, outcomes: Iterable[Outcome], profile: Profile) -> None:
        """On these outcomes' decisions. A reply that came up several times counts once, at its mean gain."""
        gains: dict[str, dict[Written, list[float]]] = {}
        for outcome in outcomes:
            if decision := outcome.decision:
                prices, adapter = profile[decision.role], self.roles[decision.role].adapter
                own = gains.setdefault(adapter, {}).setdefault(
                    written(self.policy.chat, decision.messages), []
                )
                own.append(price(prices, outcome.facts) - price(prices, decision.otherwise))
        for adapter, replies in gains.items():
            features_RF = self.policy.sampler.features(list(replies))
            self.optimizers[adapter].refit_head(features_RF, [fmean(each) for each in replies.values()])

    def divisor(self, lessons: Sequence[Lesson]) -> int:
        """Of a whole step's loss. It counts flat groups too, and never one reply's own length."""
        if self.settings.normalizer == "tokens":
            return sum(len(turn.completion.ids) for turn, _ in lessons)
        return sum(self.roles[turn.role].max_tokens for turn, _ in lessons)

    def accumulate(self, lessons: Sequence[Lesson], divisor: int) -> dict[str, dict[str, float | None]]:
        """Add to the adapters' gradients what these lessons, a step or a share of one, contribute."""
        by_adapter: dict[str, list[Lesson]] = {}
        for turn, advantage in lessons:
            if turn.completion.ids and (advantage or self.settings.kl):
                by_adapter.setdefault(self.roles[turn.role].adapter, []).append((turn, advantage))
        return {adapter: self._backward(adapter, own, divisor) for adapter, own in by_adapter.items()}

    def _backward(self, adapter: str, lessons: Sequence[Lesson], divisor: int) -> dict[str, float | None]:
        policy, settings, temperature = self.policy, self.settings, self.policy.sampler.temperature

        def per_token(values: Iterable[float]) -> Tensor:
            return torch.tensor(list(values), device=policy.network.device)

        examples = [Example(turn.prompt, turn.completion.ids) for turn, _ in lessons]
        sampled_N = per_token(value for turn, _ in lessons for value in turn.completion.logprobs)
        advantages_N = per_token(advantage for turn, advantage in lessons for _ in turn.completion.ids)
        reference_N = policy.logprobs(starting(adapter), examples, temperature) if settings.kl else None

        def loss(logprobs_N: Tensor, places: Tensor | slice) -> Tensor:
            drawn_N = sampled_N[places]
            if self.most_ratio:
                drawn_N = drawn_N.maximum(logprobs_N.detach() - math.log(self.most_ratio))
            losses_N = clipped_loss(logprobs_N, drawn_N, advantages_N[places], settings.clip)
            if reference_N is not None:
                losses_N += settings.kl * kl_estimate(logprobs_N, drawn_N, reference_N[places])
            return losses_N.sum() / divisor

        logprobs_N = policy.backward(adapter, examples, temperature, loss)
        found = {"loss": loss(logprobs_N, slice(None)), "sampler_gap": (logprobs_N - sampled_N).abs().mean()}
        if reference_N is not None:
            found["kl"] = kl_estimate(logprobs_N, sampled_N, reference_N).mean()
        return {name: value.item() if value.isfinite() else None for name, value in found.items()}
