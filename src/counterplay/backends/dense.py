"""A fused decoder layer for a GPU, which stands in for one of Llama's layout and for its adapters.

It is four matrix products, each followed by one kernel, and attention. A product is a stack's, so it gives
the adapters' bottlenecks too, and its kernel adds their up projections. A norm has no kernel of its own: its
weight is applied where the residual stream is written, and its division, which is the same for all of a
token's channels, after the next product.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd import Function
from transformers.modeling_layers import GradientCheckpointingLayer

from counterplay.backends import dense_kernels as kernels
from counterplay.backends.attention import Attend
from counterplay.backends.dense_kernels import Stream
from counterplay.backends.kernels import Rotary
from counterplay.backends.stacking import Stack

FAMILIES = (
    ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"),
    ("self_attn.o_proj",),
    ("mlp.gate_proj", "mlp.up_proj"),
    ("mlp.down_proj",),
)


@dataclass
class Choice:
    """What all layers run with."""

    adapters_N: Tensor
    """For each token, or one for all."""
    learner: int = -1
    """The adapter that takes a gradient, which is then every token's."""
    leaves: Mapping[Tensor, Tensor] = field(default_factory=dict)
    """What takes the gradient in a weight's place."""


class DenseLayer(GradientCheckpointingLayer):
    def __init__(
        self,
        layer: Any,
        following: Any,
        stacks: Sequence[Stack],
        weights: Sequence[Sequence[Sequence[Tensor]]],
        choice: Choice,
    ) -> None:
        """`weights` has, for each stack and adapter, its layers' down and up projections in turn."""
        super().__init__()
        self._parts = [_Part(*each, choice) for each in zip(stacks, weights, strict=True)]
        attention = layer.self_attn
        self._scale, self._head_size = attention.scaling, attention.head_dim
        self._head_norms = [attention.q_norm, attention.k_norm] if hasattr(attention, "q_norm") else []
        self._norms = layer.input_layernorm, layer.post_attention_layernorm
        self._ahead = [following.input_layernorm] if following else []

    def forward(
        self, given: Tensor | Stream, *, position_embeddings: tuple[Tensor, Tensor], attend: Attend, **_: Any
    ) -> Tensor | Stream:
        (qkv, out, gate, down), (first, second) = self._parts, self._norms
        cos, sin = (each.contiguous() for each in position_embeddings)
        shape = cos.shape[:2]
        stream = given if isinstance(given, Stream) else kernels.residual(given.flatten(0, 1), first)
        angles = (None, None) if self._head_norms else (cos, sin)
        x_ND, *found = _Heads.apply(qkv, first, angles, self._head_size, *stream, *qkv.weights)
        query, key, value = (each.unflatten(0, shape).transpose(1, 2) for each in found)
        if self._head_norms:
            query, key = Rotary.apply(self._head_norms[0](query), self._head_norms[1](key), cos, sin)
        mixed_NI = attend(query, key, value, self._scale).reshape(len(x_ND), -1)
        stream = _Residual.apply(out, second, x_ND, mixed_NI, *out.weights)
        x_ND, inner_NI = _Gate.apply(gate, second, *stream, *gate.weights)
        # An update that recomputes keeps what passes between layers, so that is the stream alone.
        ahead = self._ahead[0] if self._ahead and not torch.is_grad_enabled() else None
        stream = Stream(*_Residual.apply(down, ahead, x_ND, inner_NI, *down.weights))
        return stream if ahead else stream.x_ND.unflatten(0, shape)


def dense_layers(
    layers: Mapping[str, nn.Module],
    stacks: Mapping[str, Stack],
    adapters: Sequence[Mapping[str, tuple[Tensor, Tensor]]],
    choice: Choice,
) -> list[DenseLayer]:
    """Each mapping is by a module's path. An adapter has a down and an up projection for each."""
    made = []
    for (path, layer), following in zip(layers.items(), [*list(layers.values())[1:], None], strict=True):
        families = [[f"{path}.{name}" for name in family] for family in FAMILIES]
        weights = [[[w for each in paths for w in own[each]] for own in adapters] for paths in families]
        made.append(DenseLayer(layer, following, [stacks[paths[0]] for paths in families], weights, choice))
    return made


class _Part:
    """A stack's product, and its gradient."""

    def __init__(self, stack: Stack, weights: Sequence[Sequence[Tensor]], choice: Choice) -> None:
        self.stack, self._weights, self._choice = stack, weights, choice
        layers, adapters, rank = stack.shape
        scales_AK = stack.scale * torch.eye(adapters).repeat_interleave(rank, 1).repeat(1, layers)
        self._scales = scales_AK.to(stack.weight.device).unbind()

    @property
    def weights(self) -> Sequence[Tensor]:
        """The stack has copies of them. These are named to autograd, so that they get the gradient."""
        own = self._weights[self._choice.learner] if torch.is_grad_enabled() else ()
        return [self._choice.leaves.get(weight, weight) for weight in own]

    def product(self, x_NI: Tensor) -> tuple[Stack, Tensor, Tensor]:
        return self.given(x_NI @ self.stack.weight.T)

    def given(self, both: Tensor) -> tuple[Stack, Tensor, Tensor]:
        return self.stack, both, self._choice.adapters_N

    def necks(self, both: Tensor) -> Tensor:
        return both[:, len(self.stack.up_OK) :] * self.stack.scale

    def back(self, x_NI: Tensor, necks_NK: Tensor, to_both: Tensor) -> tuple[Tensor, list[Tensor]]:
        """From the outputs' gradient, which `to_both` begins with, to those of the input and `weights`."""
        stack, learner = self.stack, self._choice.learner
        to_y_NO, to_necks_NK = to_both.split(list(stack.up_OK.shape), 1)
        torch.mul(to_y_NO @ stack.up_OK, self._scales[learner], out=to_necks_NK)
        to_downs = (to_necks_NK.T @ x_NI).unflatten(0, stack.shape)[:, learner].unbind()
        to_ups = (to_y_NO.T @ necks_NK).unflatten(1, stack.shape)[:, :, learner].split(stack.sizes)
        to_weights = [each for place, up in enumerate(to_ups) for each in (to_downs[place], up[:, place])]
        return to_both @ stack.weight, to_weights


# `_Heads` and `_Gate` hand the stream on, so that its two gradients meet in the norm's kernel.


class _Heads(Function):
    @staticmethod
    def forward(
        context: Any, part: _Part, norm: nn.RMSNorm, angles: Any, size: int, *tensors: Tensor
    ) -> tuple[Tensor, ...]:
        x_ND, weighted_ND, squares_NP, *weights = tensors
        stack, both, choices_N = part.product(weighted_ND)
        found = [both.new_empty(len(both), outputs // size, size) for outputs in stack.sizes]
        kernels.heads(stack, both, choices_N, squares_NP, norm, angles, found)
        if weights:
            context.part, context.given = part, (norm, angles)
            context.save_for_backward(x_ND, weighted_ND, squares_NP, part.necks(both))
        return x_ND, *found

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        part: _Part = context.part
        (norm, angles), (x_ND, weighted_ND, squares_NP, necks_NK) = context.given, context.saved_tensors
        to_both, to_found = x_ND.new_empty(len(x_ND), len(part.stack.weight)), gradients[1:]
        kernels.heads(
            *part.given(to_both), squares_NP, norm, angles, [x.contiguous() for x in to_found], True
        )
        to_weighted_ND, to_weights = part.back(weighted_ND, necks_NK, to_both)
        to_x_ND = kernels.norm_gradient(x_ND, norm, to_weighted_ND, gradients[0])
        return None, None, None, None, to_x_ND, None, None, *to_weights


class _Gate(Function):
    @staticmethod
    def forward(context: Any, part: _Part, norm: nn.RMSNorm, *tensors: Tensor) -> tuple[Tensor, Tensor]:
        x_ND, weighted_ND, squares_NP, *_ = tensors
        stack, both, choices_N = part.product(weighted_ND)
        context.part, context.norm = part, norm
        context.save_for_backward(x_ND, weighted_ND, squares_NP, both)
        return x_ND, kernels.gate(stack, both, choices_N, squares_NP, norm)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        part: _Part = context.part
        norm, (x_ND, weighted_ND, squares_NP, both) = context.norm, context.saved_tensors
        to_both = kernels.gate(*part.given(both), squares_NP, norm, gradients[1].contiguous())
        to_weighted_ND, to_weights = part.back(weighted_ND, part.necks(both), to_both)
        to_x_ND = kernels.norm_gradient(x_ND, norm, to_weighted_ND, gradients[0])
        return None, None, to_x_ND, None, None, *to_weights


class _Residual(Function):
    @staticmethod
    def forward(context: Any, part: _Part, norm: nn.RMSNorm | None, *tensors: Tensor) -> tuple[Any, ...]:
        x_ND, given_NI, *weights = tensors
        stack, both, choices_N = part.product(given_NI)
        stream = kernels.residual(x_ND, norm, stack, both, choices_N)
        if weights:
            context.part = part
            context.save_for_backward(given_NI, part.necks(both))
            context.mark_non_differentiable(*(each for each in stream[1:] if each is not None))
            context.set_materialize_grads(False)
        return tuple(stream)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        given_NI, necks_NK = context.saved_tensors
        to_both = torch.cat([gradients[0], necks_NK], 1)  # `back` overwrites the last columns
        to_given_NI, to_weights = context.part.back(given_NI, necks_NK, to_both)
        return None, None, gradients[0], to_given_NI, *to_weights
