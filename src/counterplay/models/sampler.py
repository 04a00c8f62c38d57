"""Sample replies at a plain temperature. Nothing in a checkpoint's generation config reaches this."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
import torch
from torch import Tensor

from counterplay.games.sampling import Completion, Request
from counterplay.models.adapters import Adapters
from counterplay.models.decoding import Decoder
from counterplay.models.network import Network


@dataclass(frozen=True)
class LocalSampler:
    network: Network
    decoder: Callable[[Network], Decoder]
    adapters: Adapters
    stop_tokens: frozenset[int]
    temperature: float
    budget: int
    """The most tokens, prompts and replies together, that one batch holds in its cache."""
    heartbeat: Callable[[], None] = lambda: None
    """Called between tokens. It may raise, to stop a long batch."""

    def sample(self, requests: Sequence[Request]) -> list[Completion]:
        # A prompt that fills the model's context gets an empty reply, which counts as cut off.
        completions = [Completion((), (), False)] * len(requests)
        order = [index for index, request in enumerate(requests) if self._room(request) > 0]
        order.sort(key=lambda i: (requests[i].adapter or "", len(requests[i].prompt), requests[i].prompt))
        for adapter, indices in groupby(order, key=lambda i: requests[i].adapter):
            with self.adapters.frozen(adapter, merge=self.network.packs):
                for batch in self._batches(list(indices), requests):
                    for index, completion in zip(
                        batch, self._decode([requests[i] for i in batch]), strict=True
                    ):
                        completions[index] = completion
        return completions

    def _room(self, request: Request) -> int:
        context = self.network.context
        return min(request.max_tokens, context - len(request.prompt)) if context else request.max_tokens

    def _batches(self, indices: list[int], requests: Sequence[Request]) -> Iterator[list[int]]:
        """Batches within the budget. Equal prompts stay in one, unless they alone overflow it."""
        reply = max(requests[index].max_tokens for index in indices)
        batch: list[int] = []
        for prompt, equal in groupby(indices, key=lambda i: requests[i].prompt):
            group, rows = list(equal), max(1, self.budget // (len(prompt) + reply))
            if batch and len(batch) + len(group) > rows:
                yield batch
                batch = []
            batch += group
            while len(batch) > rows:
                yield batch[:rows]
                batch = batch[rows:]
        yield batch

    @torch.inference_mode()
    def _decode(self, requests: Sequence[Request]) -> list[Completion]:
        limits = [self._room(request) for request in requests]
        uniforms_RT = torch.from_numpy(_uniforms([r.seed for r in requests], max(limits))).to(
            self.network.device
        )
        ids: list[list[int]] = [[] for _ in requests]
        logprobs: list[list[float]] = [[] for _ in requests]
        live = list(range(len(requests)))
        decoder = self.decoder(self.network)
        hidden_RD = decoder.prefill([request.prompt for request in requests], max(limits))
        for position in range(max(limits)):
            self.heartbeat()
            tokens_R, logprobs_R = draw(
                self.network.logits(hidden_RD), self.temperature, uniforms_RT[:, position]
            )
            going = []
            for row, (token, logprob) in enumerate(zip(tokens_R.tolist(), logprobs_R.tolist(), strict=True)):
                ids[live[row]].append(token)
                logprobs[live[row]].append(logprob)
                if token not in self.stop_tokens and position + 1 < limits[live[row]]:
                    going.append(row)
            if not going:
                break
            if len(going) < len(live):
                rows = _fill_gaps(going)
                decoder.keep(rows)
                live, tokens_R, uniforms_RT = [live[row] for row in rows], tokens_R[rows], uniforms_RT[rows]
            hidden_RD = decoder.step(tokens_R)
        return [
            Completion(tuple(tokens), tuple(values), tokens[-1] in self.stop_tokens)
            for tokens, values in zip(ids, logprobs, strict=True)
        ]


def draw(logits_RV: Tensor, temperature: float, uniforms_R: Tensor) -> tuple[Tensor, Tensor]:
    """A token for each row, by inverting the distribution, and its log-probability."""
    logprobs_RV = (logits_RV / temperature).log_softmax(-1)
    # In float32 the far tail of a large vocabulary would vanish from the running sum.
    cumulative_RV = logprobs_RV.exp().cumsum(-1, dtype=torch.float64)
    tokens_R1 = torch.searchsorted(cumulative_RV, uniforms_R[:, None] * cumulative_RV[:, -1:], right=True)
    tokens_R1.clamp_(max=logits_RV.shape[1] - 1)
    return tokens_R1[:, 0], logprobs_RV.gather(1, tokens_R1)[:, 0]


def _uniforms(seeds: Sequence[int], count: int) -> np.ndarray:
    """Each seed's stream of numbers in [0, 1), by SplitMix64: numpy has no batch of generators."""
    steps = np.arange(1, count + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    bits = np.array(seeds, dtype=np.uint64)[:, None] + steps
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return ((bits ^ (bits >> np.uint64(31))) >> np.uint64(11)) / 2.0**53


def _fill_gaps(rows: Sequence[int]) -> list[int]:
    """These rows, in the order that moves fewest: the last ones take the places of those that ended."""
    staying, moving = set(rows), (row for row in rows if row >= len(rows))
    return [place if place in staying else next(moving) for place in range(len(rows))]
