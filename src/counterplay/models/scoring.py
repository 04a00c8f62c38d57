"""Log-probabilities of replies, and the gradient of any loss that is a sum over their tokens."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from counterplay.games.sampling import Tokens
from counterplay.models.network import Network
from counterplay.models.packing import pack

CHUNK_LOGITS = 1 << 23
"""How many logits exist at once."""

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
    targets_N = torch.tensor([token for example in examples for token in example.reply], device=device)
    logprobs_N = torch.zeros(len(targets_N), device=device)
    sequences = [example.prompt + example.reply[:-1] for example in examples]
    stems = [len(example.prompt) for example in examples]
    chunk = max(1, CHUNK_LOGITS // network.model.get_input_embeddings().weight.shape[0])

    with torch.set_grad_enabled(loss is not None):
        for batch in pack(sequences, stems, network.row_width, budget, device):
            # A node of the tree predicts one token for each reply that passes through it.
            nodes = np.concatenate(
                [path[stems[i] - 1 :][: len(examples[i].reply)] for i, path in batch.paths.items()]
            )
            places = np.concatenate([np.arange(offsets[i], offsets[i + 1]) for i in batch.paths])
            needed, slots = np.unique(nodes, return_inverse=True)
            hidden_ND = network.hidden(batch)[torch.from_numpy(needed).to(device)]
            gradient_ND = torch.zeros_like(hidden_ND)
            for start in range(0, len(needed), chunk):
                inside = (slots >= start) & (slots < start + chunk)
                slots_N, places_N = (torch.from_numpy(a[inside]).to(device) for a in (slots - start, places))
                piece_ND = hidden_ND[start : start + chunk].detach().requires_grad_(loss is not None)
                logprobs_NV = (network.logits(piece_ND) / temperature).log_softmax(-1)
                # gather, unlike indexing, adds up repeated entries' gradients in a fixed order on a CPU.
                picked_N = logprobs_NV.flatten().gather(
                    0, slots_N * logprobs_NV.shape[1] + targets_N[places_N]
                )
                logprobs_N[places_N] = picked_N.detach()
                if loss is not None:
                    [gradient_ND[start : start + chunk]] = torch.autograd.grad(
                        loss(picked_N, places_N), piece_ND
                    )
            if loss is not None:
                hidden_ND.backward(gradient_ND)
    return logprobs_N
