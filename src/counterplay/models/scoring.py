"""Log-probabilities of replies, and the gradient of any loss that is a sum over their tokens."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from counterplay.games.sampling import Tokens
from counterplay.models.network import Network
from counterplay.models.packing import pack, send

CHUNK_LOGITS = {"cpu": 6 << 20, "cuda": 1 << 28}
"""How many logits exist at once. On a CPU, malloc reuses no block of 32 MB or more."""

TokenLoss = Callable[[Tensor, Tensor], Tensor]
"""From some tokens' log-probabilities and their places among all reply tokens, to their summed loss."""


@dataclass(frozen=True)
class Example:
    prompt: Tokens
    reply: Tokens


def score(
    network: Network,
    examples: Sequence[Example],
    temperature: float,
    budget: int,
    loss: TokenLoss | None = None,
) -> Tensor:
    """The log-probability of every reply token, in order. With `loss`, its gradient is accumulated too.

    The head is frozen, so each chunk of logits is carried back to the hidden states at once and dropped.
    The body then has one backward pass for each micro-batch of `budget` tokens.
    """
    device = network.device
    offsets = np.cumsum([0, *(len(example.reply) for example in examples)])
    targets = np.array([token for example in examples for token in example.reply], dtype=np.int64)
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
            hidden_ND = network.hidden(batch).index_select(0, send(needed, device))
            gradient_ND = torch.zeros_like(hidden_ND)
            for start in range(0, len(needed), chunk):
                span, inside = slice(start, start + chunk), (slots >= start) & (slots < start + chunk)
                piece_ND = hidden_ND[span].detach().requires_grad_(loss is not None)
                picked_N = pick(
                    network, piece_ND, temperature, slots[inside] - start, targets[places[inside]]
                )
                places_N = send(places[inside], device)
                logprobs_N[places_N] = picked_N.detach()
                if loss is not None:
                    [gradient_ND[span]] = torch.autograd.grad(loss(picked_N, places_N), piece_ND)
            if loss is not None:
                hidden_ND.backward(gradient_ND)
    return logprobs_N


def pick(
    network: Network, hidden_ND: Tensor, temperature: float, rows: np.ndarray, tokens: np.ndarray
) -> Tensor:
    logprobs_NV = (network.logits(hidden_ND) / temperature).log_softmax(-1)
    # gather, unlike indexing, adds up repeated entries' gradients in a fixed order on a CPU.
    return logprobs_NV.flatten().gather(0, send(rows * logprobs_NV.shape[1] + tokens, network.device))
