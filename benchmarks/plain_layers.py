"""A decoder's calls of each `pf.nn` layer, and the same in careful plain PyTorch on the same weights."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ptr_fast import nn

HISTORY = {nn.CoverageAttention: "coverage", nn.LocationAwareAttention: "location"}


def with_layer(layer: Any, queries: Sequence[Tensor], memory: Tensor, mask: Tensor) -> Tensor:
    """Each of `queries` is [B, D] or [B, T, D], memory [B, S, D] and mask [B, S]. Several calls prepare the keys."""
    if len(queries) > 1:
        given: Any = {"key": layer.prepare_keys(memory, mask=mask)}
    else:
        given = {"key": memory, "mask": mask if queries[0].ndim == 2 else mask[:, None]}
    results = []
    for query in queries:
        found = layer(query, **given)
        results.append(found[0] if isinstance(found, tuple) else found)
        if type(layer) in HISTORY:
            given[HISTORY[type(layer)]] = found[-1]
    return _stacked(layer, results)


def in_plain_pytorch(layer: Any, queries: Sequence[Tensor], memory: Tensor, mask: Tensor) -> Tensor:
    """The keys are projected once."""
    keys = memory if isinstance(layer, nn.TanhDotAttention) else layer.key_projection(memory)
    values, many = keys if isinstance(layer, nn.Glimpse) else memory, queries[0].ndim == 3
    dropped, results = ~(mask[:, None] if many else mask), []
    if type(layer) in HISTORY:
        weights = total = memory.new_zeros(*queries[0].shape[:-1], memory.shape[1])
    for query in queries:
        if isinstance(layer, nn.TanhDotAttention):
            scores = (query @ keys.mT if many else (query[:, None] @ keys.mT)[:, 0]).tanh()
        else:
            inside = (keys[:, None] if many else keys) + layer.query_projection(query)[..., None, :]
            if isinstance(layer, nn.CoverageAttention):
                inside += total[..., None] @ layer.coverage_weight
            if isinstance(layer, nn.LocationAwareAttention):
                filtered = layer.location_filters(torch.stack([weights, total], -2).flatten(0, -3))
                inside += (filtered.mT @ layer.location_weight).view_as(inside)
            scores = inside.tanh_() @ layer.v
        scores = scores.masked_fill(dropped, -math.inf)
        if isinstance(layer, nn.Pointer):
            results.append(scores.log_softmax(-1))
            continue
        weights = scores.softmax(-1)
        if type(layer) in HISTORY:
            total = total + weights
        results.append(weights @ values if many else (weights[:, None] @ values)[:, 0])
    return _stacked(layer, results)


def _stacked(layer: Any, results: list[Tensor]) -> Tensor:
    stacked = torch.stack(results) if results[1:] else results[0]
    return stacked[..., 0] if isinstance(layer, nn.Pointer) else stacked  # the key that is never masked
