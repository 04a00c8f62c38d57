"""The learner: the loss, Adam, and one update from weighted turns, on whichever weights the policy has."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np
import torch
from safetensors.torch import load, save
from torch import Tensor

from counterplay.backends.decision import fit, remember
from counterplay.backends.packing import send
from counterplay.backends.policy import Policy
from counterplay.backends.scoring import Example
from counterplay.backends.weight_sets import WeightSets
from counterplay.core.episode import Outcome, Profile, price
from counterplay.core.game import Role
from counterplay.core.sampling import Written, written
from counterplay.core.seams import Lesson, Statistics, WeightedTurn
from counterplay.recipes.schema import UpdateSettings

MAX_LOG_RATIO = 20.0
"""Beyond this a ratio would overflow, so its token gets no gradient."""


def clipped_loss(logprobs_N: Tensor, sampled_N: Tensor, advantages_N: Tensor, clip: float) -> Tensor:
    """`sampled_N` holds the sampler's log-probabilities, so the ratio corrects for any gap to the trainer."""
    ratio_N = _ratio(logprobs_N, sampled_N)
    return -torch.minimum(ratio_N * advantages_N, ratio_N.clamp(1 - clip, 1 + clip) * advantages_N)


def kl_estimate(logprobs_N: Tensor, sampled_N: Tensor, reference_N: Tensor) -> Tensor:
    """Unbiased for each token's KL(policy, reference), and never negative.

    The ratio is about 1, but without it the gradient would be that of KL(reference, policy).
    """
    log_ratio_N = (reference_N - logprobs_N).clamp(max=MAX_LOG_RATIO)
    return _ratio(logprobs_N, sampled_N) * (log_ratio_N.expm1() - log_ratio_N)


def _ratio(logprobs_N: Tensor, sampled_N: Tensor) -> Tensor:
    return (logprobs_N - sampled_N).clamp(max=MAX_LOG_RATIO).exp()


class Optimizer:
    def __init__(self, adapters: WeightSets, name: str, max_grad_norm: float, momentum: float = 0.9) -> None:
        self._adapters, self._name, self._max_grad_norm = adapters, name, max_grad_norm
        self._parameters = list(adapters.parameters(name).values())
        self._adam = torch.optim.Adam(self._parameters, betas=(momentum, 0.99), fused=True)
        self._window: dict[str, torch.Tensor] = {}

    def step(self, learning_rate: float) -> float | None:
        """Apply and clear the gradient. Returns its norm, or None if it was not finite and was dropped."""
        norm = torch.nn.utils.clip_grad_norm_(self._parameters, self._max_grad_norm, foreach=True)
        if finite := bool(norm.isfinite()):
            self._adam.param_groups[0]["lr"] = learning_rate
            self._adam.step()
            self._adapters.changed(self._name)
        self._adam.zero_grad()
        return norm.item() if finite else None

    def refit_head(self, features_RF: torch.Tensor, gains: Sequence[float]) -> None:
        self._window = remember(self._window, features_RF, torch.tensor(gains))
        on_device = (self._window[name].to(self._parameters[0].device) for name in ("features", "gains"))
        self._adapters.heads[self._name] = fit(*on_device)

    def halt(self) -> None:
        """Forget the direction of the last steps, and keep their scale."""
        for moments in self._adam.state.values():
            moments["exp_avg"].zero_()

    def to_bytes(self) -> bytes:
        state = self._adam.state_dict()["state"]
        moments = {f"{index}.{key}": value.cpu() for index in state for key, value in state[index].items()}
        return save(moments | self._window)

    def from_bytes(self, content: bytes, order: Sequence[str] = ()) -> None:
        """`order` names the parameters as `content` numbers them, which may not be as they are here."""
        own = list(self._adapters.parameters(self._name))
        places, order = {key: place for place, key in enumerate(own)}, order or own
        state: dict[int, dict[str, torch.Tensor]] = {}
        tensors = load(content)
        self._window = {name: tensors.pop(name) for name in ("features", "gains") if name in tensors}
        for name, value in tensors.items():
            index, key = name.split(".")
            state.setdefault(places[order[int(index)]], {})[key] = value.clone()
        self._adam.load_state_dict({**self._adam.state_dict(), "state": state})


MOST_RATIO = 2.0


def starting(adapter: str) -> str:
    """The adapter that keeps another's starting weights, as the KL term's reference."""
    return f"{adapter} at the start"


@dataclass(frozen=True)
class AdapterLearner:
    policy: Policy
    roles: Mapping[str, Role]
    optimizers: Mapping[str, Optimizer]
    settings: UpdateSettings
    most_ratio: float | None = None
    """Truncates a token's importance weight, for a sampler with other code or older weights."""

    def update(self, turns: Sequence[WeightedTurn], step: int = 0) -> Statistics:
        """Step each adapter that has something to learn, and return its statistics. `step` is the run's."""
        learning_rate = self.settings.learning_rate * 0.5 ** (step / (self.settings.half_life or math.inf))
        statistics = self.accumulate(turns, self.divisor(turns))
        for adapter, row in statistics.items():
            row["grad_norm"] = self.optimizers[adapter].step(learning_rate)
        return statistics

    def imitate(self, adapter: str, batches: Iterable[tuple[Sequence[Lesson], float]]) -> None:
        optimizer = Optimizer(self.policy.adapters, adapter, self.settings.max_grad_norm)
        for lessons, learning_rate in batches:
            weights = [lesson.weight for lesson in lessons for _ in lesson.reply]
            weights_N = torch.tensor(weights, device=self.policy.network.device) / sum(weights)

            def loss(logprobs_N: Tensor, places_N: Tensor, weights_N: Tensor = weights_N) -> Tensor:
                return -(weights_N[places_N] * logprobs_N).sum()

            self.policy.backward(adapter, [Example(each.prompt, each.reply) for each in lessons], 1.0, loss)
            optimizer.step(learning_rate)

    def refit_heads(self, outcomes: Iterable[Outcome], profile: Profile) -> None:
        """On these outcomes' decisions. A reply that came up several times counts once, at its mean gain."""
        gains: dict[str, dict[Written, list[float]]] = {}
        for outcome in outcomes:
            if decision := outcome.decision:
                prices, adapter = profile[decision.role], self.roles[decision.role].adapter
                own = gains.setdefault(adapter, {}).setdefault(
                    written(self.policy.chat.of(decision.role), decision.messages), []
                )
                own.append(price(prices, outcome.facts) - price(prices, decision.otherwise))
        for adapter, replies in gains.items():
            features_RF = self.policy.sampler.features(list(replies))
            self.optimizers[adapter].refit_head(features_RF, [fmean(each) for each in replies.values()])

    def save(self, optimizer: bool = False) -> dict[str, bytes]:
        files = self.policy.to_files(list(self.optimizers), "adapters/" * optimizer)
        moments = self.optimizers.items() if optimizer else ()
        return files | {f"optimizers/{name}.safetensors": each.to_bytes() for name, each in moments}

    def load(self, files: Mapping[str, bytes], optimizer: bool = False) -> None:
        self.policy.from_files(list(self.optimizers), files, "adapters/" * optimizer)
        sets = self.policy.adapters
        for name, each in self.optimizers.items() if optimizer else ():
            order = sets.saved_order(name, files[f"adapters/{name}/{sets.file}"])
            each.from_bytes(files[f"optimizers/{name}.safetensors"], order)

    def anchor(self, snapshot: Mapping[str, bytes]) -> None:
        for name in self.optimizers:
            self.policy.adapters.from_files(starting(name), snapshot, name)

    def halt(self) -> None:
        for each in self.optimizers.values():
            each.halt()

    def divisor(self, turns: Sequence[WeightedTurn]) -> int:
        """Of a whole step's loss. It counts flat groups too, and never one reply's own length."""
        if self.settings.normalizer == "tokens":
            return sum(len(turn.completion.ids) for turn, _ in turns)
        return sum(self.roles[turn.role].max_tokens for turn, _ in turns)

    def accumulate(self, turns: Sequence[WeightedTurn], divisor: int) -> Statistics:
        """Add to the adapters' gradients what these turns, a step or a share of one, contribute."""
        by_adapter: dict[str, list[WeightedTurn]] = {}
        for turn, advantage in turns:
            if turn.completion.ids and (advantage or self.settings.kl):
                by_adapter.setdefault(self.roles[turn.role].adapter, []).append((turn, advantage))
        return {adapter: self._backward(adapter, own, divisor) for adapter, own in by_adapter.items()}

    def _backward(self, adapter: str, turns: Sequence[WeightedTurn], divisor: int) -> dict[str, float | None]:
        policy, settings = self.policy, self.settings
        temperature, cutoff = policy.sampler.temperature, policy.sampler.cutoff

        def per_token(values: Iterable[float]) -> Tensor:
            return send(np.fromiter(values, np.float32), policy.network.device)

        examples = [Example(turn.prompt, turn.completion.ids) for turn, _ in turns]
        sampled_N = per_token(value for turn, _ in turns for value in turn.completion.logprobs)
        advantages_N = per_token(advantage for turn, advantage in turns for _ in turn.completion.ids)
        reference_N = (
            policy.logprobs(starting(adapter), examples, temperature, cutoff) if settings.kl else None
        )

        def loss(logprobs_N: Tensor, places: Tensor | slice) -> Tensor:
            drawn_N = sampled_N[places]
            if self.most_ratio:
                drawn_N = drawn_N.maximum(logprobs_N.detach() - math.log(self.most_ratio))
            losses_N = clipped_loss(logprobs_N, drawn_N, advantages_N[places], settings.clip)
            if reference_N is not None:
                losses_N += settings.kl * kl_estimate(logprobs_N, drawn_N, reference_N[places])
            return losses_N.sum() / divisor

        logprobs_N = policy.backward(adapter, examples, temperature, loss, cutoff)
        found = {"loss": loss(logprobs_N, slice(None)), "sampler_gap": (logprobs_N - sampled_N).abs().mean()}
        if reference_N is not None:
            found["kl"] = kl_estimate(logprobs_N, sampled_N, reference_N).mean()
        return {name: value.item() if value.isfinite() else None for name, value in found.items()}
