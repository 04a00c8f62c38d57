"""Make the update fit the GPU: smaller micro-batches first, then activations that are computed twice."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from transformers.modeling_layers import GradientCheckpointingLayer

from counterplay.errors import CounterplayError
from counterplay.models.network import Network, usual_kernels
from counterplay.models.scoring import Example, TokenLoss, score

log = logging.getLogger("counterplay")


@dataclass
class Scorer:
    """`score`, tried again whenever memory runs out. It keeps the settings that fitted."""

    network: Network
    budget: int
    recomputes: bool = False

    def score(
        self,
        examples: Sequence[Example],
        temperature: float,
        loss: TokenLoss | None = None,
        weights: Sequence[nn.Parameter] = (),
    ) -> Tensor:
        """`weights` are those that take a gradient. A failed attempt leaves none of its own on them."""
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
