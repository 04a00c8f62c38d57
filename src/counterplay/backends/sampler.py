"""Sample replies at a plain temperature. Nothing in a checkpoint's generation config reaches this."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import groupby

import numpy as np
import torch
from torch import Tensor

from counterplay.backends.adapters import Adapters
from counterplay.backends.decision import features
from counterplay.backends.decoding import Decoder, GraphDecoder
from counterplay.backends.network import Network
from counterplay.backends.packing import send
from counterplay.backends.scoring import Example, Scorer
from counterplay.core.sampling import Completion, OnDone, Request, Tokens, Written
from counterplay.errors import CounterplayError
from counterplay.ranks import ALONE, Ranks

BLOCK = 128


def uniforms(seeds: Sequence[int], count: int) -> np.ndarray:
    """For each seed, `count` pairs of numbers in [0, 1), by SplitMix64: numpy has no batch of generators."""
    steps = np.arange(1, 2 * count + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    bits = np.array(seeds, dtype=np.uint64)[:, None] + steps
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    bits = (bits ^ (bits >> np.uint64(31))) >> np.uint64(11)
    return np.reshape(bits / 2.0**53, (len(seeds), count, 2))


def draw(logits_RV: Tensor, temperature: float, rows_N: Tensor, uniforms_N2: Tensor) -> tuple[Tensor, Tensor]:
    """A token from the distribution of each of `rows_N`, and its log-probability.

    A block of the vocabulary is drawn first, then a token in it, so no running sum is long.
    """
    size = logits_RV.shape[1]
    if size % BLOCK:
        logits_RV = torch.nn.functional.pad(logits_RV, (0, -size % BLOCK), value=-torch.inf)
    chances_RKB = (logits_RV / temperature).softmax(-1).unflatten(1, (-1, BLOCK))
    blocks_N = _invert(chances_RKB.sum(-1)[rows_N], uniforms_N2[:, :1])
    chances_NB = chances_RKB[rows_N, blocks_N]
    inside_N = _invert(chances_NB, uniforms_N2[:, 1:])
    tokens_N = (blocks_N * BLOCK + inside_N).clamp_(max=size - 1)  # NaN logits must not give a wild token
    return tokens_N, chances_NB.gather(1, inside_N[:, None])[:, 0].log()


def _invert(weights_NK: Tensor, uniforms_N1: Tensor) -> Tensor:
    # In float32 the far tail would vanish from the running sum.
    sums_NK = weights_NK.cumsum(-1, dtype=torch.float64)
    found_N1 = torch.searchsorted(sums_NK, uniforms_N1 * sums_NK[:, -1:], right=True)
    return found_N1[:, 0].clamp_(max=weights_NK.shape[1] - 1)


KEPT_REPLIES = 50_000
RUN_AHEAD = 8
"""How many tokens a GPU draws before the host looks for stop tokens."""


@dataclass(frozen=True)
class LocalSampler:
    network: Network
    decoder: Callable[[Network], Decoder]
    adapters: Adapters
    stop_tokens: frozenset[int]
    temperature: float
    budget: int
    """The most tokens, prompts and replies together, that one batch holds in its cache."""
    scorer: Scorer
    heartbeat: Callable[[], None] = lambda: None
    """Called between tokens. It may raise, to stop a long batch."""
    ranks: Ranks = ALONE
    _consulted: dict[Request, Completion] = field(default_factory=dict)

    def sample(self, requests: Sequence[Request], on_done: OnDone | None = None) -> list[Completion]:
        if self.ranks.count > 1:
            return self.ranks.share(self.sample, requests, [request.prompt for request in requests])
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

        def rows(length: int, prompts: int) -> int:
            """How many fit, with this many distinct prompts of up to this length."""
            if self.decoder is GraphDecoder:  # it stores a prompt once for all of its replies
                return max(1, (self.budget - prompts * length) // reply)
            return max(1, self.budget // (length + reply))

        batch: list[int] = []
        prompts = 0
        for prompt, equal in groupby(indices, key=lambda i: requests[i].prompt):
            group, most = list(equal), rows(len(prompt), prompts := prompts + 1)
            if batch and len(batch) + len(group) > most:
                yield batch
                batch, most = [], rows(len(prompt), prompts := 1)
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
            raise CounterplayError(
                f"A prompt of {len(requests[0].prompt)} tokens and its reply do not fit the GPU's memory. "
                "Lower sampling.prompt_tokens or the replies' token limits, or take a smaller model."
            )
        for half in filter(None, (left[: len(left) // 2], left[len(left) // 2 :])):
            yield from self._decode_what_fits(dict(half))

    @torch.inference_mode()
    def _decode(self, requests: Sequence[Request]) -> Iterator[tuple[int, Completion]]:
        """Each reply as it ends, with its request's place."""
        sizes_N = np.array([self.room(request) for request in requests])  # lowered when a reply stops
        longest = int(sizes_N.max())
        uniforms_NT2 = uniforms([request.seed for request in requests], longest)
        ids_NT, logprobs_NT = np.zeros((len(requests), longest), int), np.zeros((len(requests), longest))
        stops_V = np.zeros(max([self.network.vocabulary, *self.stop_tokens]) + 1, bool)
        stops_V[list(self.stop_tokens)] = True
        # On a CPU, replies that are equal so far share a row of the decoder and fork where they differ.
        # On a GPU a row costs little and waiting for a token much, so each has its own and runs ahead.
        shares = self.network.device.type == "cpu"

        prompts = {prompt: row for row, prompt in enumerate(dict.fromkeys(r.prompt for r in requests))}
        live, rows = np.arange(len(requests)), np.array([prompts[request.prompt] for request in requests])
        decoder = self.decoder(self.network)
        hidden_RD, done = decoder.prefill(list(prompts), longest, len(requests)), 0
        while True:
            self.heartbeat()
            span = slice(done, done + 1 if shares or not done else min(done + RUN_AHEAD, sizes_N[live].min()))
            tokens, logprobs_NT[live, span] = self._draw(decoder, hidden_RD, rows, uniforms_NT2[live, span])
            ids_NT[live, span], stops, done = tokens, stops_V[tokens], span.stop
            sizes_N[live] = np.where(stops.any(1), span.start + stops.argmax(1) + 1, sizes_N[live])
            going = sizes_N[live] > done
            for place in live[~going].tolist():
                ids, logprobs = (
                    tuple(x_NT[place, : sizes_N[place]].tolist()) for x_NT in (ids_NT, logprobs_NT)
                )
                yield place, Completion(ids, logprobs, ids[-1] in self.stop_tokens)
            if not going.any():
                return
            live, rows, last = live[going], rows[going], tokens[going, -1]
            kinds = rows * len(stops_V) + last if shares else live
            _, firsts, branches = np.unique(kinds, return_index=True, return_inverse=True)
            order = _fewest_moves(rows[firsts])
            if not np.array_equal(parents := rows[firsts[order]], np.arange(len(hidden_RD))):
                decoder.keep(parents.tolist())
            rows = order.argsort()[branches]
            hidden_RD = decoder.step(send(last[firsts[order]], self.network.device))

    def _draw(
        self, decoder: Decoder, hidden_RD: Tensor, rows: np.ndarray, uniforms_NT2: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The next T tokens of each reply, and their log-probabilities. If T > 1, no row may be shared."""
        network = self.network
        rows_N, replies_R = send(rows, network.device), send(rows.argsort(), network.device)
        drawn: list[tuple[Tensor, Tensor]] = []
        for uniforms_N2 in send(uniforms_NT2, network.device).unbind(1):
            if drawn:
                hidden_RD = decoder.step(drawn[-1][0][replies_R])
            drawn.append(draw(network.logits(hidden_RD), self.temperature, rows_N, uniforms_N2))
        tokens, logprobs = (torch.stack(each, 1).cpu().numpy() for each in zip(*drawn, strict=True))
        return tokens, logprobs


def _fewest_moves(parents: np.ndarray) -> np.ndarray:
    """An order for new rows, in which one child of each parent stays in its place and the rest fill gaps."""
    order, moves = np.full(len(parents), -1), np.ones(len(parents), bool)
    places, children = np.unique(parents, return_index=True)
    stays = places < len(parents)
    order[places[stays]], moves[children[stays]] = children[stays], False
    order[order < 0] = np.flatnonzero(moves)
    return order
