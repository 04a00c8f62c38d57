"""A policy whose frozen base is split among the ranks by FSDP2. The adapters are small, and whole on each.

A layer is gathered from all ranks whenever it runs, so all must make the same passes through the model. But
their shares of the work differ. So a rank announces each pass, and those with nothing left to do follow it
with a pass over one token.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, distributed, nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import fully_shard

from counterplay.backends.adapters import Adapters
from counterplay.backends.chat import Chat
from counterplay.backends.distributed import RankLost, Several
from counterplay.backends.loading import digest_weights, layers_of, pick_device
from counterplay.backends.network import Network
from counterplay.backends.paths import fastest_path
from counterplay.backends.policy import Policy, assemble
from counterplay.backends.scoring import Scorer, training_tokens
from counterplay.recipes.schema import Recipe

NOTHING, FORWARD, BOTH_WAYS = range(3)
SAMPLING_TOKENS = 32_768
"""Far fewer than a GPU's usual batch has, since one that does not fit cannot be tried again."""
FULL = (
    "a rank ran out of memory, and a sharded pass cannot be tried again. Lower compute.training_tokens or "
    "compute.sampling_tokens, or take more ranks. The same command resumes from the last checkpoint."
)


def build_sharded_policy(
    recipe: Recipe,
    base: Any,
    chat: Chat,
    adapters: Sequence[str],
    longest: int,
    heartbeat: Callable[[], None],
    ranks: Several,
) -> Policy:
    """As `build_policy`, from a base on the CPU. Only one of its layers is ever whole on the device."""
    digest, model, device = digest_weights(base), recipe.model, pick_device(recipe.model.device)
    lora = Adapters(base, adapters, model.rank, model.alpha, recipe.seed, sharded=True)
    root = _shard(base, device)
    with lora.frozen(None):
        network, decoder = fastest_path(base, longest)
    network = _Network(base, network.splits, network.packs, network.sparse)
    ranks.after_work = _Pace(network, root, ranks).follow
    scorer = _Scorer(network, training_tokens(recipe.compute, device), recomputes=True, ranks=ranks)
    policy = assemble(recipe, network, decoder, lora, chat, scorer, digest, heartbeat)
    return replace(policy, sampler=replace(policy.sampler, budget=policy.sampler.budget or SAMPLING_TOKENS))


def _shard(base: Any, device: torch.device) -> nn.Module:
    """The embeddings and the head stay whole: each rank calls the head as often as its own logits need."""
    root, layers = layers_of(base)
    whole = set(base.parameters()) - {weight for weight in layers.parameters() if not weight.requires_grad}
    for tensor in (*whole, *base.buffers()):
        tensor.data = tensor.data.to(device)
    if device.index is not None:
        torch.cuda.set_device(device)
    assert distributed.group.WORLD
    mesh = DeviceMesh.from_group(distributed.group.WORLD, device.type)
    kind = type(root)
    for module in (*layers, root):
        fully_shard(module, mesh=mesh, reshard_after_forward=True, ignored_params=whole)
    root.__class__ = kind  # FSDP's hooks stay. transformers finds a model's hidden states by its class's name
    return root


class _Pace:
    def __init__(self, network: Network, root: nn.Module, ranks: Several) -> None:
        self._network, self._ranks, self._follows = network, ranks, False
        root.register_forward_pre_hook(self._announce, prepend=True)

    def follow(self) -> None:
        """Until no rank has a pass left."""
        network, self._follows = self._network, True
        while (kind := self._ranks.most(NOTHING)) != NOTHING:
            with torch.set_grad_enabled(kind == BOTH_WAYS):
                ids_BL = torch.zeros(1, 1, dtype=torch.int64, device=network.device)
                hidden_BLD, _ = network.run(input_ids=ids_BL, use_cache=False)
                if kind == BOTH_WAYS:  # and the gradient is dropped
                    weights = [weight for weight in network.model.parameters() if weight.requires_grad]
                    torch.autograd.grad(hidden_BLD.sum(), weights, allow_unused=True)
        self._follows = False

    def _announce(self, *_: object) -> None:
        if not self._follows:
            self._ranks.most(BOTH_WAYS if torch.is_grad_enabled() else FORWARD)


# A pass that broke off and began again would pair its gathers with other layers' on the other ranks.


@dataclass(frozen=True)
class _Network(Network):
    def run(self, **inputs: Any) -> tuple[Tensor, Any]:
        try:
            return super().run(**inputs)
        except torch.OutOfMemoryError:
            raise RankLost(FULL) from None


class _Scorer(Scorer):
    def _shrink(self, lengths: Sequence[int]) -> None:
        raise RankLost(FULL)
