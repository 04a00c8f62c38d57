"""Sample replies at a plain temperature. Nothing in a checkpoint's generation config reaches this."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby

import numpy as np
import torch

from counterplay.errors import CounterplayError
from counterplay.games.sampling import Completion, Request
from counterplay.models.adapters import Adapters
from counterplay.models.decoding import Decoder
from counterplay.models.drawing import draw, uniforms
from counterplay.models.network import Network
from counterplay.models.packing import send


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
                    replies = self._decode_what_fits([requests[index] for index in batch])
                    for index, completion in zip(batch, replies, strict=True):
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

    def _decode_what_fits(self, requests: Sequence[Request]) -> list[Completion]:
        with suppress(torch.OutOfMemoryError):
            return self._decode(requests)
        if not (half := len(requests) // 2):
            raise CounterplayError(
                f"A prompt of {len(requests[0].prompt)} tokens and its reply do not fit the GPU's memory. "
                "Lower sampling.prompt_tokens or the replies' token limits, or take a smaller model."
            )
        return self._decode_what_fits(requests[:half]) + self._decode_what_fits(requests[half:])

    @torch.inference_mode()
    def _decode(self, requests: Sequence[Request]) -> list[Completion]:
        """Replies that are equal so far share one row of the decoder, and fork where they first differ."""
        network, device = self.network, self.network.device
        limits_N = np.array([self._room(request) for request in requests])
        longest = int(limits_N.max())
        uniforms_NT2 = uniforms([request.seed for request in requests], longest)
        ids_NT, logprobs_NT = np.zeros((len(requests), longest), int), np.zeros((len(requests), longest))
        stops_V = np.zeros(max([network.vocabulary, *self.stop_tokens]) + 1, bool)
        stops_V[list(self.stop_tokens)] = True

        prompts = {prompt: row for row, prompt in enumerate(dict.fromkeys(r.prompt for r in requests))}
        live, rows = np.arange(len(requests)), np.array([prompts[request.prompt] for request in requests])
        decoder = self.decoder(network)
        hidden_RD = decoder.prefill(list(prompts), longest, len(requests))
        for position in range(longest):
            self.heartbeat()
            numbers = send(uniforms_NT2[live, position], device)
            drawn = draw(network.logits(hidden_RD), self.temperature, send(rows, device), numbers)
            tokens, logprobs = (values.cpu().numpy() for values in drawn)
            ids_NT[live, position], logprobs_NT[live, position] = tokens, logprobs
            ends = stops_V[tokens] | (limits_N[live] == position + 1)
            limits_N[live[ends]] = position + 1
            live, rows, tokens = live[~ends], rows[~ends], tokens[~ends]
            if not len(live):
                break
            # On a GPU a row more is nearly free and a fork is not, so there every reply has its own.
            kinds = rows * len(stops_V) + tokens if device.type == "cpu" else live
            _, firsts, branches = np.unique(kinds, return_index=True, return_inverse=True)
            order = _fewest_moves(rows[firsts])
            if not np.array_equal(parents := rows[firsts[order]], np.arange(len(hidden_RD))):
                decoder.keep(parents.tolist())
            rows = order.argsort()[branches]
            hidden_RD = decoder.step(send(tokens[firsts[order]], device))
        return [
            Completion(tuple(ids[:size]), tuple(values[:size]), ids[size - 1] in self.stop_tokens)
            for ids, values, size in zip(
                ids_NT.tolist(), logprobs_NT.tolist(), limits_N.tolist(), strict=True
            )
        ]


def _fewest_moves(parents: np.ndarray) -> np.ndarray:
    """An order for new rows, in which one child of each parent stays in its place and the rest fill gaps."""
    order, moves = np.full(len(parents), -1), np.ones(len(parents), bool)
    places, children = np.unique(parents, return_index=True)
    stays = places < len(parents)
    order[places[stays]], moves[children[stays]] = children[stays], False
    order[order < 0] = np.flatnonzero(moves)
    return order
