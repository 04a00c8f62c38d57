"""A decision head: a linear probe that predicts what a role gains by submitting a reply that it has written.

It reads the base model, with no adapter, so what it has learned stays true while the adapter changes. It is
fitted by ridge regression, in closed form, since both choices' rewards are known for every training reply.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from safetensors.torch import load, save
from torch import Tensor

from counterplay.backends.network import Network
from counterplay.backends.packing import pack, send
from counterplay.backends.scoring import CHUNK_LOGITS, pick
from counterplay.core.sampling import Written

HEAD = "decision_head.safetensors"
DEPTH = 0.7
"""Where it reads, as a share of the layers. The last ones are mostly about the next token."""
WINDOW = 4096
"""How many of the latest replies it is fitted to."""
SHRINKAGE = 4.0
"""The ridge penalty for each reply, on standardised features."""
SUMMARIES, SUMMARY_SCALE = 3, 20.0
"""The last features sum up the reply's likelihood. They are scaled up, so that the penalty spares them."""


def features(network: Network, replies: Sequence[Written], budget: int) -> Tensor:
    """For each reply: its mean hidden state, the hidden state after the question about it, and summaries."""
    device, found = network.device, {}
    chunk = max(1, CHUNK_LOGITS[device.type] // network.vocabulary)
    sequences, stems = [each.tokens for each in replies], [each.start for each in replies]
    for batch in pack(sequences, stems, network.row_width, budget, device):
        last_ND, layers = network.all_hidden(batch)
        middle_ND = layers[round(DEPTH * (len(layers) - 1))].flatten(0, 1).float()
        for index, path in batch.paths.items():
            tokens, start, end = replies[index]
            logprobs_N = torch.cat(
                [
                    pick(
                        network,
                        last_ND[send(path[at - 1], device)],
                        1.0,
                        np.arange(len(at)),
                        np.array(tokens)[at],
                    )
                    for at in np.split(np.arange(start, end), range(chunk, end - start, chunk))
                ]
            )
            size = torch.full((), end - start, device=device)
            summaries = torch.stack([logprobs_N.mean(), (-logprobs_N.sum()).log1p(), size.log()])
            mean_D = middle_ND[send(path[start:end], device)].mean(0)
            found[index] = torch.cat([mean_D, middle_ND[int(path[-1])], summaries])
    return torch.stack([found[index] for index in range(len(replies))]).cpu()


@dataclass(frozen=True)
class Head:
    weight_F: Tensor
    bias_1: Tensor

    def gains(self, features_RF: Tensor) -> list[float]:
        gains: list[float] = (features_RF.double() @ self.weight_F + self.bias_1).tolist()
        return gains

    def to_bytes(self) -> bytes:
        return save({"weight": self.weight_F, "bias": self.bias_1})

    @staticmethod
    def from_bytes(content: bytes) -> "Head":
        tensors = load(content)
        return Head(tensors["weight"], tensors["bias"])


def fit(features_RF: Tensor, gains_R: Tensor) -> Head:
    """Solved in the replies' space, so that the cost does not grow with the square of the model's width."""
    features_RF, gains_R = features_RF.double(), gains_R.double()
    mean_F, spread_F = features_RF.mean(0), features_RF.std(0, correction=0)
    scale_F = torch.where(spread_F > 1e-4, 1 / spread_F, 0)
    scale_F[-SUMMARIES:] *= SUMMARY_SCALE
    inputs_RF = (features_RF - mean_F) * scale_F
    kernel_RR = inputs_RF @ inputs_RF.T
    kernel_RR.diagonal().add_(SHRINKAGE * len(gains_R))
    weight_F = torch.linalg.solve(kernel_RR, gains_R - gains_R.mean()) @ inputs_RF * scale_F
    return Head(weight_F.cpu(), (gains_R.mean() - mean_F @ weight_F)[None].cpu())


def remember(window: Mapping[str, Tensor], features_RF: Tensor, gains_R: Tensor) -> dict[str, Tensor]:
    """The latest replies' `features` and `gains`, with these added."""
    new = {"features": features_RF, "gains": gains_R}
    return {
        name: torch.cat([window.get(name, each[:0]), each])[-WINDOW:].clone() for name, each in new.items()
    }
