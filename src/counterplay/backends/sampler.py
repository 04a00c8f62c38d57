"""Sample replies as the recipe says. Nothing in a checkpoint's generation config reaches this."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby

import numpy as np
import torch
from torch import Tensor

from counterplay.backends.batching import TOO_LONG, Batcher
from counterplay.backends.decision import features
from counterplay.backends.decoding import Decoder
from counterplay.backends.draws import WHOLE, Cutoff, draw, uniforms
from counterplay.backends.network import Network
from counterplay.backends.packing import send
from counterplay.backends.paging import PagedAttention, PagedCache
from counterplay.backends.scoring import Example, Scorer
from counterplay.backends.weight_sets import WeightSets
from counterplay.core.sampling import Completion, OnDone, Request, Tokens, Written
from counterplay.core.streams import Stream, Waves, drain
from counterplay.errors import CounterplayError
from counterplay.ranks import ALONE, Ranks

KEPT_REPLIES = 50_000
BATCH_TOKENS = {"cpu": 32_768, "cuda": 262_144}


@dataclass(frozen=True)
class LocalSampler:
    network: Network
    decoder: Callable[[Network], Decoder]
    adapters: WeightSets
    stop_tokens: frozenset[int]
    temperature: float
    budget: int | None
    """The most tokens, prompts and replies together, that the cache holds."""
    scorer: Scorer
    heartbeat: Callable[[], None] = lambda: None
    """Called between tokens. It may raise, to stop a long batch."""
    ranks: Ranks = ALONE
    paged: PagedAttention | None = None
    """With this kernel, requests join and leave one running batch. Without, `decoder` takes whole batches."""
    cutoff: Cutoff = WHOLE
    _consulted: dict[Request, Completion] = field(default_factory=dict)

    @cached_property
    def stream(self) -> Stream:
        if not self.paged:
            return Waves(self)
        cache = PagedCache(self.network, self.paged, self.budget)
        batcher = Batcher(
            cache, self.adapters, self.stop_tokens, self.temperature, self.cutoff, self.room, self.heartbeat
        )
        others = self.scorer.make_room  # a judge may have a sampler over the players' model
        self.scorer.make_room = lambda: batcher.make_room() | others()
        return batcher

    def sample(self, requests: Sequence[Request], on_done: OnDone | None = None) -> list[Completion]:
        if self.ranks.count > 1:
            return self.ranks.share(self.sample, requests, [request.prompt for request in requests])
        if self.paged and all(self.adapters.mixes(request.adapter) for request in requests):
            return drain(self.stream, requests, on_done)
        # A prompt that fills the model's context gets an empty reply, which counts as cut off.
        completions = [Completion((), (), False)] * len(requests)
        order = [index for index, request in enumerate(requests) if self.room(request) > 0]
        order.sort(key=lambda i: (requests[i].adapter or "", len(requests[i].prompt), requests[i].prompt))
        for adapter, indices in groupby(order, key=lambda i: requests[i].adapter):
            with self.adapters.frozen(adapter, merge=self.network.packs):
                for batch in self._batches(list(indices), requests):
                    for index, completion in self._decode_what_fits({i: requests[i] for i in batch}):
                        completions[index] = completion
                        if on_done:
                            on_done(index, completion)
        return completions

    def consult(self, requests: Sequence[Request]) -> list[Completion]:
        if len(self._consulted) > KEPT_REPLIES:
            self._consulted.clear()
        new = [request for request in requests if request not in self._consulted]
        self._consulted.update(zip(new, self.sample(new), strict=True))
        return [self._consulted[request] for request in requests]

    def likelihoods(self, replies: Sequence[tuple[Tokens, Tokens]]) -> list[float]:
        self.heartbeat()
        with self.adapters.frozen(None):
            logprobs_N = self.scorer.score([Example(*each) for each in replies], self.temperature)
        return [part.sum().item() for part in logprobs_N.cpu().split([len(reply) for _, reply in replies])]

    def appraise(self, adapter: str, replies: Sequence[Written]) -> list[float]:
        head = self.adapters.heads.get(adapter)
        return head.gains(self.features(replies)) if head else [0.0] * len(replies)

    def features(self, replies: Sequence[Written]) -> Tensor:
        def read(own: Sequence[Written]) -> list[np.ndarray]:
            with self.adapters.frozen(None):
                return list(features(self.network, own, self.scorer.budget).numpy()) if own else []

        rows = self.ranks.share(read, replies, [each.tokens[: each.start] for each in replies])
        return torch.from_numpy(np.stack(rows))

    def room(self, request: Request) -> int:
        context = self.network.context
        return min(request.max_tokens, context - len(request.prompt)) if context else request.max_tokens

    def _batches(self, indices: list[int], requests: Sequence[Request]) -> Iterator[list[int]]:
        """Batches within the budget. Equal prompts stay in one, unless they alone overflow it."""
        reply = max(requests[index].max_tokens for index in indices)
        budget = self.budget or BATCH_TOKENS[self.network.device.type]
        batch: list[int] = []
        for prompt, equal in groupby(indices, key=lambda i: requests[i].prompt):
            group, most = list(equal), max(1, budget // (len(prompt) + reply))
            if batch and len(batch) + len(group) > most:
                yield batch
                batch = []
            batch += group
            while len(batch) > most:
                yield batch[:most]
                batch = batch[most:]
        yield batch

    def _decode_what_fits(self, waiting: dict[int, Request]) -> Iterator[tuple[int, Completion]]:
        indices, requests = list(waiting), list(waiting.values())
        with suppress(torch.OutOfMemoryError):
            for place, completion in self._decode(requests):
                del waiting[indices[place]]
                yield indices[place], completion
            return
        left = list(waiting.items())
        if len(requests) == 1:
            raise CounterplayError(TOO_LONG.format(len(requests[0].prompt)))
        for half in filter(None, (left[: len(left) // 2], left[len(left) // 2 :])):
            yield from self._decode_what_fits(dict(half))

    @torch.inference_mode()
    def _decode(self, requests: Sequence[Request]) -> Iterator[tuple[int, Completion]]:
        """Each reply as it ends, with its request's place.

        Replies that are equal so far share a row of the decoder, and fork where they differ.
        """
        network, sizes_N = self.network, np.array([self.room(request) for request in requests])
        longest = int(sizes_N.max())
        uniforms_NT2 = uniforms([request.seed for request in requests], longest)
        ids_NT, logprobs_NT = np.zeros((len(requests), longest), int), np.zeros((len(requests), longest))
        stops_V = np.isin(np.arange(network.vocabulary), list(self.stop_tokens))

        prompts = {prompt: row for row, prompt in enumerate(dict.fromkeys(r.prompt for r in requests))}
        live, rows = np.arange(len(requests)), np.array([prompts[request.prompt] for request in requests])
        decoder = self.decoder(network)
        hidden_RD = decoder.prefill(list(prompts), longest, len(requests))
        for size in range(1, longest + 1):
            self.heartbeat()
            rows_N, numbers_N2 = (send(each, network.device) for each in (rows, uniforms_NT2[live, size - 1]))
            tokens, chances = (
                x.cpu().numpy()
                for x in draw(network.logits(hidden_RD), self.temperature, rows_N, numbers_N2, self.cutoff)
            )
            ids_NT[live, size - 1], logprobs_NT[live, size - 1] = tokens, chances
            going = (sizes_N[live] > size) & ~stops_V[tokens]
            for place in live[~going].tolist():
                ids, logprobs = (tuple(x_NT[place, :size].tolist()) for x_NT in (ids_NT, logprobs_NT))
                yield place, Completion(ids, logprobs, ids[-1] in self.stop_tokens)
            if not going.any():
                return
            live, rows, last = live[going], rows[going], tokens[going]
            _, firsts, branches = np.unique(
                rows * len(stops_V) + last, return_index=True, return_inverse=True
            )
            order = _fewest_moves(rows[firsts])
            if not np.array_equal(parents := rows[firsts[order]], np.arange(len(hidden_RD))):
                decoder.keep(parents.tolist())
            rows = order.argsort()[branches]
            hidden_RD = decoder.step(send(last[firsts[order]], network.device))


def _fewest_moves(parents: np.ndarray) -> np.ndarray:
    """An order for new rows, in which one child of each parent stays in its place and the rest fill gaps."""
    order, moves = np.full(len(parents), -1), np.ones(len(parents), bool)
    places, children = np.unique(parents, return_index=True)
    stays = places < len(parents)
    order[places[stays]], moves[children[stays]] = children[stays], False
    order[order < 0] = np.flatnonzero(moves)
    return order
