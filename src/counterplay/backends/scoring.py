"""Log-probabilities of replies, and the gradient of any loss that is a sum over their tokens."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import chain

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from transformers.modeling_layers import GradientCheckpointingLayer

from counterplay.backends.draws import WHOLE, Cutoff, tempered
from counterplay.backends.graphed_body import GraphedBody, Pass, eager
from counterplay.backends.network import Network, usual_kernels
from counterplay.backends.packing import Batch, pack, send
from counterplay.core.sampling import Tokens
from counterplay.errors import CounterplayError
from counterplay.ranks import ALONE, Ranks
from counterplay.recipes.schema import ComputeSettings

TRAINING_TOKENS = {"cpu": 512, "cuda": 16_384}
CHUNK_LOGITS = {"cpu": 6 << 20, "cuda": 1 << 28}
"""How many logits exist at once. On a CPU, malloc reuses no block of 32 MB or more."""
CUBLAS_FULL = "CUBLAS_STATUS_ALLOC_FAILED"

TokenLoss = Callable[[Tensor, Tensor], Tensor]
"""From some tokens' log-probabilities and their places among all reply tokens, to their summed loss."""


@dataclass(frozen=True)
class Example:
    prompt: Tokens
    reply: Tokens


def training_tokens(compute: ComputeSettings, device: torch.device) -> int:
    return compute.training_tokens or TRAINING_TOKENS[device.type]


def score(
    network: Network,
    examples: Sequence[Example],
    temperature: float,
    budget: int,
    loss: TokenLoss | None = None,
    cutoff: Cutoff = WHOLE,
    body: Callable[[Batch, Tensor], Pass] | None = None,
) -> Tensor:
    """The log-probability of every reply token, in order. With `loss`, its gradient is accumulated too.

    Each chunk of logits is carried back through the head to the hidden states at once, and dropped.
    The body then has one backward pass for each micro-batch of `budget` tokens.
    """
    device = network.device
    offsets = np.cumsum([0, *(len(example.reply) for example in examples)])
    targets = np.fromiter(chain.from_iterable(example.reply for example in examples), np.int64)
    logprobs_N = torch.zeros(len(targets), device=device)
    sequences = [example.prompt + example.reply[:-1] for example in examples]
    stems = [len(example.prompt) for example in examples]
    chunk = max(1, CHUNK_LOGITS[device.type] // network.vocabulary)

    with torch.set_grad_enabled(loss is not None):
        for batch in pack(sequences, stems, network.row_width, budget, device):
            # A node of the tree predicts one token for each reply that passes through it.
            nodes = [path[stems[i] - 1 :][: len(examples[i].reply)] for i, path in batch.paths.items()]
            places = np.concatenate([np.arange(offsets[i], offsets[i + 1]) for i in batch.paths])
            needed, slots = np.unique(np.concatenate(nodes), return_inverse=True)
            hidden_ND, back = (body or partial(eager, network))(batch, send(needed, device))
            gradient_ND = torch.zeros_like(hidden_ND)
            for start in range(0, len(needed), chunk):
                span, inside = slice(start, start + chunk), (slots >= start) & (slots < start + chunk)
                piece_ND = hidden_ND[span].detach().requires_grad_(loss is not None)
                picked_N = pick(
                    network, piece_ND, temperature, slots[inside] - start, targets[places[inside]], cutoff
                )
                places_N = send(places[inside], device)
                logprobs_N[places_N] = picked_N.detach()
                if loss is not None:
                    loss(picked_N, places_N).backward()
                    assert piece_ND.grad is not None
                    gradient_ND[span] = piece_ND.grad
            if loss is not None:
                back(gradient_ND)
    return logprobs_N


def pick(
    network: Network,
    hidden_ND: Tensor,
    temperature: float,
    rows: np.ndarray,
    tokens: np.ndarray,
    cutoff: Cutoff = WHOLE,
) -> Tensor:
    if network.has_kernels and cutoff == WHOLE:
        from counterplay.backends.logit_kernels import Picked

        logits_NV = network.narrow_logits(hidden_ND)
        places, copies = np.unique(rows * logits_NV.shape[1] + tokens, return_inverse=True)
        picked: Tensor = Picked.apply(logits_NV, send(places, network.device), temperature)
        return picked.gather(0, send(copies, network.device))
    logits_NV = tempered(network.logits(hidden_ND), temperature)
    if cutoff != WHOLE:
        return _pick_among_kept(logits_NV, rows, tokens, cutoff)
    logprobs_NV = logits_NV.log_softmax(-1)
    # gather, unlike indexing, adds up repeated entries' gradients in a fixed order on a CPU.
    return logprobs_NV.flatten().gather(0, send(rows * logprobs_NV.shape[1] + tokens, network.device))


def _pick_among_kept(logits_NV: Tensor, rows: np.ndarray, tokens: np.ndarray, cutoff: Cutoff) -> Tensor:
    """A reply's own token always counts as kept: rounding or an update may have put it just outside."""
    drops_NV, places = cutoff.drops(logits_NV), send(rows * logits_NV.shape[1] + tokens, logits_NV.device)
    own = logits_NV.flatten().gather(0, places)
    kept = logits_NV.masked_fill(drops_NV, -torch.inf).logsumexp(-1).gather(0, send(rows, logits_NV.device))
    return own - torch.where(drops_NV.flatten()[places], kept.logaddexp(own), kept)


log = logging.getLogger("counterplay")


@dataclass
class Scorer:
    """`score`, tried again whenever memory runs out. It keeps the settings that fitted."""

    network: Network
    budget: int
    recomputes: bool = False
    ranks: Ranks = ALONE
    make_room: Callable[[], bool] = lambda: False
    """Asks the sampler for the memory of its cache, and says whether it had any."""
    graphed: GraphedBody | None = None

    def score(
        self,
        examples: Sequence[Example],
        temperature: float,
        loss: TokenLoss | None = None,
        weights: Sequence[nn.Parameter] = (),
        cutoff: Cutoff = WHOLE,
    ) -> Tensor:
        """`weights` are those that take a gradient. A failed attempt leaves none of its own on them."""
        if self.ranks.count > 1:
            return self._score_shared(examples, temperature, loss, weights, cutoff)
        earlier = [weight.grad for weight in weights]
        while True:
            for weight, gradient in zip(weights, earlier, strict=True):
                weight.grad = None if gradient is None else gradient.clone()
            try:
                with _recomputing(self.network) if self.recomputes and loss else nullcontext():
                    return score(
                        self.network, examples, temperature, self.budget, loss, cutoff, self._body(weights)
                    )
            except RuntimeError as error:  # until this block ends, its traceback holds the attempt's tensors
                # The first backward pass starts cuBLAS on another thread, outside of torch's own memory.
                if not isinstance(error, torch.OutOfMemoryError) and CUBLAS_FULL not in str(error):
                    raise
            self._shrink([len(example.prompt) + len(example.reply) for example in examples])
            torch.cuda.empty_cache()

    def _body(self, weights: Sequence[nn.Parameter]) -> Callable[[Batch, Tensor], Pass] | None:
        return partial(self.graphed, weights) if self.graphed and weights and not self.recomputes else None

    def _score_shared(
        self,
        examples: Sequence[Example],
        temperature: float,
        loss: TokenLoss | None,
        weights: Sequence[nn.Parameter],
        cutoff: Cutoff,
    ) -> Tensor:
        """The loss is a sum over tokens, so the ranks' gradients add up to that of one."""
        own, device = self.ranks.own([example.prompt for example in examples]), self.network.device
        lengths = [len(example.reply) for example in examples]
        is_own_N = np.repeat(np.isin(np.arange(len(examples)), own), lengths)
        places_N = torch.from_numpy(np.flatnonzero(is_own_N)).to(device)
        logprobs_N = torch.zeros(sum(lengths), device=device)
        for weight in weights if self.ranks.index else ():
            weight.grad = None  # what was there before is counted once, on the first rank

        def score_own() -> None:
            in_place = (lambda values_N, at_N: loss(values_N, places_N[at_N])) if loss else None
            logprobs_N[places_N] = self.score(
                [examples[i] for i in own], temperature, in_place, weights, cutoff
            )

        self.ranks.each(score_own)
        parts = [logprobs_N, *(torch.zeros_like(w) if w.grad is None else w.grad for w in weights)]
        flat = torch.cat([part.flatten() for part in parts])
        self.ranks.add_up(flat)
        logprobs_N, *gradients = torch.split(flat, [part.numel() for part in parts])
        for weight, gradient in zip(weights, gradients, strict=True):
            weight.grad = gradient.view_as(weight).clone()
        return logprobs_N

    def _shrink(self, lengths: Sequence[int]) -> None:
        if self.graphed and self.graphed.has_recorded:
            self.graphed = None
            log.info("Out of GPU memory, so small updates no longer run as CUDA graphs.")
        elif (used := min(self.budget, sum(lengths))) > max(lengths):
            self.budget = max(used * 2 // 3, *lengths)
            log.info("Out of GPU memory, so micro-batches now have %d tokens.", self.budget)
        elif self.make_room():
            log.info("Out of GPU memory, so the sampler's cache is now half as large.")
        elif not self.recomputes:
            self.recomputes = True
            log.info("Out of GPU memory, so activations are now computed again for the backward pass.")
        else:
            raise CounterplayError(
                f"One sequence of {max(lengths)} tokens does not fit the GPU's memory. "
                "Lower sampling.prompt_tokens or the replies' token limits, or take a smaller model."
            )


@contextmanager
def _recomputing(network: Network) -> Iterator[None]:
    """transformers' own switch for this works only in training mode, which would turn dropout on."""
    layers = [module for module in network.model.modules() if isinstance(module, GradientCheckpointingLayer)]
    for layer in layers:
        vars(layer)["forward"] = partial(checkpoint, layer.forward, use_reentrant=False)
    try:
        # The layers run again during the backward pass, and must find what they found the first time.
        with network.attending() if network.packs else nullcontext(), usual_kernels():
            yield
    finally:
        for layer in layers:
            del vars(layer)["forward"]
