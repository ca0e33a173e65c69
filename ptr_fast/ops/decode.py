"""A pointer network's decoding loop: in one call on CPU, as a graph on CUDA, and else step by step over the ops."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from torch.utils import _pytree as pytree

from ptr_fast._extension import native
from ptr_fast.ops import checks, dispatch
from ptr_fast.ops.attend import additive_attention, pointer_log_probs
from ptr_fast.ops.beam_search import beam_search
from ptr_fast.ops.decode_graph import decode_on_cuda
from ptr_fast.ops.prepare_keys import prepare_keys
from ptr_fast.ops.sample import draw_uniforms, sample_at

Allowed = Callable[[Tensor], Tensor]


class Attention(NamedTuple):
    weight: Tensor  # [H, H], applied to the query
    bias: Tensor  # [H]
    v: Tensor  # [H]
    keys: Tensor  # [B, n, H]


class Network(NamedTuple):
    """A decoder's weights and one encoded batch.

    A step runs an LSTM cell on the last chosen item's input. Each glimpse adds a weighted mean of its keys to the
    hidden state, and the sum is the next query. The pointer then chooses among the items not yet chosen.
    """

    inputs: Tensor  # [B, n, D]
    first_input: Tensor  # [D]
    summary: Tensor  # [B, H]: the cell's first hidden state and memory
    cell_weight: Tensor  # [4H, D + H]
    cell_bias: Tensor  # [4H]
    pointer: Attention
    glimpse: Attention | None
    glimpses: int
    clip: float  # 0 for none
    lengths: Tensor | None  # [B], int64, from 0 to n


def decode(
    network: Network,
    width: int,
    *,
    sample: bool = False,
    temperature: float = 1.0,
    allowed: Allowed | None = None,
    generator: torch.Generator | None = None,
) -> tuple[Tensor, Tensor]:
    """`width` beams, best first, or samples: indices [B, width, n] padded with -1, and log_prob [B, width]."""
    summary, (batch, items, _) = network.summary, network.inputs.shape
    if width * items > checks.MOST_POSITIONS:
        raise ValueError(
            f"{width:,} beams or samples of {items:,} items are too many: the product may be at most 2³¹ - 1"
        )
    uniforms = draw_uniforms((items, batch, width), summary.device, generator) if sample else None
    if allowed is None and dispatch.has_kernels(summary) and not dispatch.is_traced(summary):
        if summary.is_cpu:
            return decode_natively(network, width, temperature, uniforms)
        if batch and items:
            return decode_on_cuda(network, width, temperature, uniforms)
    return decode_by_steps(network, width, temperature, uniforms, allowed)


def decode_natively(
    network: Network, width: int, temperature: float, uniforms: Tensor | None
) -> tuple[Tensor, Tensor]:
    def plain(tensor: Tensor) -> Tensor:
        return (tensor.float() if tensor.is_floating_point() else tensor).contiguous()

    network = pytree.tree_map_only(Tensor, plain, network)
    batch, items, _ = network.inputs.shape
    indices = network.inputs.new_empty((batch, width, items), dtype=torch.int64)
    log_prob = network.inputs.new_empty((batch, width))
    native.decode(network, temperature, uniforms, indices, log_prob, dispatch.launch_site(indices))
    return indices, log_prob


def decode_by_steps(
    network: Network, width: int, temperature: float, uniforms: Tensor | None, allowed: Allowed | None = None
) -> tuple[Tensor, Tensor]:
    """The twin of the native loop. It also serves `allowed`, float64 and other devices."""
    batch, items, _ = network.inputs.shape
    precise = torch.promote_types(network.summary.dtype, torch.float32)
    network = pytree.tree_map_only(Tensor, lambda t: t.to(precise) if t.is_floating_point() else t, network)
    steps = _Steps(network, width, temperature, allowed)
    if items == 0:
        log_prob = network.summary.new_zeros(batch, width)
        log_prob[:, 1:] = -math.inf if uniforms is None else 0
        return steps.lengths.new_empty(batch, width, 0), log_prob
    start = torch.zeros_like(steps.lengths)
    if uniforms is None:
        found = beam_search(
            steps, steps.first_state(), start=start, width=width, max_steps=items, n_best=width
        )
        indices, log_prob = found.indices.view(batch, width, items), found.log_prob.view(batch, width)
    else:
        tokens, state = pytree.tree_map(lambda t: t.repeat_interleave(width, 0), (start, steps.first_state()))
        draws = []
        for uniform in uniforms:
            log_probs, state = steps(tokens, state)
            draws.append(sample_at(log_probs.view(batch, width, items), None, uniform))
            tokens = draws[-1][0].flatten().clamp_min(0)
        indices, log_prob = torch.stack([d[0] for d in draws], -1), torch.stack([d[1] for d in draws]).sum(0)
    within = steps.real[:, None] & (log_prob != -math.inf)[..., None]
    return torch.where(within, indices, -1), log_prob


class _Steps:
    """A step function for `beam_search`. An instance that has run out of items goes on choosing item 0 at no cost."""

    def __init__(self, network: Network, width: int, temperature: float, allowed: Allowed | None) -> None:
        self.network, self.width, self.temperature, self.allowed = network, width, temperature, allowed
        batch, items, _ = network.inputs.shape
        self.items = torch.arange(items, device=network.inputs.device)
        self.lengths = self.items.new_full((batch,), items) if network.lengths is None else network.lengths
        self.real = self.items < self.lengths[:, None]
        self.idle = torch.where(self.items == 0, 0.0, -math.inf).to(network.summary.dtype)
        self.pointer_keys = prepare_keys(network.pointer.keys)
        self.glimpse_keys = None if network.glimpse is None else prepare_keys(network.glimpse.keys)
        self.step = 0

    def first_state(self) -> tuple[Tensor, ...]:
        """The hidden state, the memory, the items still open, and the choices so far if `allowed` needs them."""
        summary = self.network.summary
        return summary, summary, self.real, self.lengths.new_empty(len(summary), 0)

    def __call__(self, tokens: Tensor, state: tuple[Tensor, ...]) -> tuple[Tensor, tuple[Tensor, ...]]:
        network, shape = self.network, (len(self.lengths), self.width)
        hidden, memory, open_items, chosen = state
        if self.step == 0:
            inputs = network.first_input.expand(len(tokens), -1)
        else:
            inputs = network.inputs.take_along_dim(tokens.view(*shape, 1), 1).flatten(0, 1)
            open_items = open_items & (self.items != tokens[:, None])
            if self.allowed is not None:
                chosen = torch.cat(
                    [
                        chosen,
                        torch.where(self.real[:, self.step - 1, None], tokens.view(shape), -1).view(-1, 1),
                    ],
                    1,
                )
        gates = functional.linear(torch.cat([inputs, hidden], 1), network.cell_weight, network.cell_bias)
        admit, forget, update, reveal = gates.chunk(4, 1)
        memory = forget.sigmoid() * memory + admit.sigmoid() * update.tanh()
        hidden = reveal.sigmoid() * memory.tanh()

        mask = open_items.unflatten(0, shape)
        log_probs = self._point(
            hidden.unflatten(0, shape), mask, narrowed(mask, self.allowed, chosen.unflatten(0, shape))
        )
        if network.lengths is not None:
            log_probs = torch.where(self.real[:, self.step, None, None], log_probs, self.idle)
        self.step += 1
        return log_probs.flatten(0, 1), (hidden, memory, open_items, chosen)

    def _point(self, hidden: Tensor, open_items: Tensor, choices: Tensor) -> Tensor:
        glimpse, pointer, query = self.network.glimpse, self.network.pointer, hidden
        if glimpse is not None and self.glimpse_keys is not None:
            for _ in range(self.network.glimpses):
                query = functional.linear(query, glimpse.weight, glimpse.bias)
                query = (
                    hidden
                    + additive_attention(query, self.glimpse_keys, self.glimpse_keys, glimpse.v, open_items)[
                        0
                    ]
                )
        query = functional.linear(query, pointer.weight, pointer.bias)
        return pointer_log_probs(
            query, self.pointer_keys, pointer.v, choices, clip=self.network.clip, temperature=self.temperature
        )


def narrowed(mask: Tensor, allowed: Allowed | None, chosen: Tensor) -> Tensor:
    """The mask [B, beams, n], less what `allowed` rules out after `chosen`."""
    if allowed is None:
        return mask
    further = allowed(chosen)
    try:
        checks.check_mask(further, "x", mask)
    except (TypeError, ValueError) as error:
        raise type(error)(f"allowed must return a mask [B, beams, n]; its {error}") from None
    return mask & further
