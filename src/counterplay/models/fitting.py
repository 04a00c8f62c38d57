"""Make the update fit the GPU: smaller micro-batches first, then activations that are computed twice."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from transformers.modeling_layers import GradientCheckpointingLayer

from counterplay.errors import CounterplayError
from counterplay.models.network import Network, usual_kernels
from counterplay.models.scoring import Example, TokenLoss, score
from counterplay.ranks import ALONE, Ranks

log = logging.getLogger("counterplay")


@dataclass
class Scorer:
    """`score`, tried again whenever memory runs out. It keeps the settings that fitted."""

    network: Network
    budget: int
    recomputes: bool = False
    ranks: Ranks = ALONE

    def score(
        self,
        examples: Sequence[Example],
        temperature: float,
        loss: TokenLoss | None = None,
        weights: Sequence[nn.Parameter] = (),
    ) -> Tensor:
        """`weights` are those that take a gradient. A failed attempt leaves none of its own on them."""
        if self.ranks.count > 1:
            return self._score_shared(examples, temperature, loss, weights)
        earlier = [weight.grad for weight in weights]
        while True:
            for weight, gradient in zip(weights, earlier, strict=True):
                weight.grad = None if gradient is None else gradient.clone()
            try:
                with _recomputing(self.network) if self.recomputes and loss else nullcontext():
                    return score(self.network, examples, temperature, self.budget, loss)
            except torch.OutOfMemoryError:
                pass  # until this block ends, the traceback holds the attempt's tensors
            self._shrink([len(example.prompt) + len(example.reply) for example in examples])

    def _score_shared(
        self,
        examples: Sequence[Example],
        temperature: float,
        loss: TokenLoss | None,
        weights: Sequence[nn.Parameter],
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
            logprobs_N[places_N] = self.score([examples[i] for i in own], temperature, in_place, weights)

        self.ranks.each(score_own)
        parts = [logprobs_N, *(torch.zeros_like(w) if w.grad is None else w.grad for w in weights)]
        flat = torch.cat([part.flatten() for part in parts])
        self.ranks.add_up(flat)
        logprobs_N, *gradients = torch.split(flat, [part.numel() for part in parts])
        for weight, gradient in zip(weights, gradients, strict=True):
            weight.grad = gradient.view_as(weight).clone()
        return logprobs_N

    def _shrink(self, lengths: Sequence[int]) -> None:
        if (used := min(self.budget, sum(lengths))) > max(lengths):
            self.budget = max(used * 2 // 3, *lengths)
            log.info("Out of GPU memory, so micro-batches now have %d tokens.", self.budget)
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
