"""A pointer network's decoding loop: in one call on CPU, as a graph on CUDA, and else step by step over the ops."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from torch.utils import _pytree as pytree

from ptr_fast._extension import native
from ptr_fast.ops import dispatch
from ptr_fast.ops.attend import additive_attention, pointer_log_probs
from ptr_fast.ops.decode_graph import decode_on_cuda
from ptr_fast.ops.decode_rules import Rules, bearings
from ptr_fast.ops.decode_steps import Decoder, Search, decode_by_steps
from ptr_fast.ops.prepare_keys import prepare_keys


class Attention(NamedTuple):
    weight: Tensor  # [H, H], applied to the query
    bias: Tensor  # [H]
    v: Tensor  # [H]
    keys: Tensor  # [B, slots, H]
    feature_weight: Tensor | None  # [relative · (d + 1), H], applied to the bearings


class Network(NamedTuple):
    """A decoder's weights and one encoded batch.

    A step runs an LSTM cell on the last chosen item's input. Each glimpse adds a weighted mean of its keys to the
    hidden state, and the sum is the next query. The pointer then chooses among the slots that the rules leave open.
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
    rules: Rules
    relative: int  # from how many of the last choices attention sees each slot's bearings
    points: Tensor | None  # [B, n, d], for the bearings


def decode(network: Network, search: Search) -> tuple[Tensor, Tensor]:
    """Beams, best first, or samples: indices [B, results, most steps] padded with -1, and log_prob [B, results]."""
    summary = network.summary
    if search.allowed is None and dispatch.has_kernels(summary) and not dispatch.is_traced(summary):
        return decode_natively(network, search) if summary.is_cpu else decode_on_gpu(network, search)
    return decode_by_steps(stepwise(network, search.temperature), search)


def decode_on_gpu(network: Network, search: Search) -> tuple[Tensor, Tensor]:
    """The graph serves permutations without bearings."""
    if network.inputs.numel() == 0 or network.rules.end_token or network.relative:
        return decode_by_steps(stepwise(network, search.temperature), search)
    indices, log_prob = decode_on_cuda(network, search.width, search.temperature, search.uniforms)
    return indices[:, : search.results], log_prob[:, : search.results]


def decode_natively(network: Network, search: Search) -> tuple[Tensor, Tensor]:
    def plain(tensor: Tensor) -> Tensor:
        return (tensor.float() if tensor.is_floating_point() else tensor).contiguous()

    network = pytree.tree_map_only(Tensor, plain, network)
    batch, items, _ = network.inputs.shape
    log_prob = network.inputs.new_empty((batch, search.results))
    indices = log_prob.new_empty((*log_prob.shape, network.rules.most_steps(items)), dtype=torch.int64)
    native.decode(network, search, indices, log_prob, dispatch.launch_site(indices))
    return indices, log_prob


def stepwise(network: Network, temperature: float = 1.0) -> Decoder:
    """The twin of the native loop. It also serves `allowed`, float64 and other devices."""
    precise = torch.promote_types(network.summary.dtype, torch.float32)
    network = pytree.tree_map_only(Tensor, lambda t: t.to(precise) if t.is_floating_point() else t, network)
    (batch, items, _), glimpse, pointer = network.inputs.shape, network.glimpse, network.pointer
    pointer_keys, glimpse_keys = prepare_keys(pointer.keys), glimpse and prepare_keys(glimpse.keys)

    def step(fed: Tensor, state: Any, open_slots: Tensor, choices: Tensor) -> tuple[Tensor, Any]:
        state = advance_cell(state, last_input(network.inputs, network.first_input, fed), *cell)
        query = hidden = state[0].unflatten(0, fed.shape[:2])
        seen = None
        if network.points is not None:
            seen = bearings(network.points, fed, network.relative, network.rules.end_token)[:, :, 0]
        for _ in range(network.glimpses):
            assert glimpse and glimpse_keys
            query = functional.linear(query, glimpse.weight, glimpse.bias)
            options: Any = {"features": seen, "feature_weight": glimpse.feature_weight}
            query = (
                hidden
                + additive_attention(query, glimpse_keys, glimpse_keys, glimpse.v, open_slots, **options)[0]
            )
        query = functional.linear(query, pointer.weight, pointer.bias)
        options = {"features": seen, "feature_weight": pointer.feature_weight, "temperature": temperature}
        return pointer_log_probs(query, pointer_keys, pointer.v, choices, clip=network.clip, **options), state

    cell, lengths = (network.cell_weight, network.cell_bias), network.lengths
    if lengths is None:
        lengths = torch.full((batch,), items, device=network.inputs.device)
    return Decoder(step, (network.summary, network.summary), network.rules, lengths, items)


def last_input(inputs: Tensor, first_input: Tensor, fed: Tensor) -> Tensor:
    """[B * K, D]: the row of inputs [B, n, D] that fed [B, K, t] ends in."""
    if fed.shape[-1] == 0:
        return first_input.expand(fed.shape[0] * fed.shape[1], -1)
    return inputs.take_along_dim(fed[..., -1:].clamp(0, inputs.shape[1] - 1), 1).flatten(0, 1)


def advance_cell(
    state: tuple[Tensor, Tensor], inputs: Tensor, weight: Tensor, bias: Tensor
) -> tuple[Tensor, Tensor]:
    hidden, memory = state
    admit, forget, update, reveal = functional.linear(torch.cat([inputs, hidden], 1), weight, bias).chunk(
        4, 1
    )
    memory = forget.sigmoid() * memory + admit.sigmoid() * update.tanh()
    return reveal.sigmoid() * memory.tanh(), memory
