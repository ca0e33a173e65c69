"""One attention layer of a graph network: narrow heads, a few candidates, features on the edges."""

from typing import Any

import pytest
import torch
from torch import Tensor

import ptr_fast as pf
from ptr_fast.bench import OURS, kernels


@pytest.mark.parametrize("backward", [False, True], ids=["forward", "backward"])
def test_candidates_and_features(compare: Any, backward: bool) -> None:
    shape = heads, cities, slots, hidden = 4, 4096, 13, 8
    candidates = (torch.arange(cities)[:, None] + torch.randint(64, (cities, slots))) % cities
    features = torch.randn(cities, slots, 8)
    inputs = [
        *torch.randn(3, heads, cities, hidden),
        torch.randn(heads, hidden),
        torch.randn(heads, 8, hidden) / 3,
    ]

    def ours(query: Tensor, key: Tensor, value: Tensor, v: Tensor, weight: Tensor) -> Tensor:
        options = {"candidates": candidates, "features": features, "feature_weight": weight}
        return pf.additive_attention(query, key, value, v, **options)[0]

    def plain(query: Tensor, key: Tensor, value: Tensor, v: Tensor, weight: Tensor) -> Tensor:
        keys, values = (t.index_select(1, candidates.flatten()).view(shape) for t in (key, value))
        inside = query[:, :, None] + keys + (features.flatten(0, 1) @ weight).view(shape)
        weights = (inside.tanh() * v[:, None, None]).sum(-1).softmax(-1)
        return (weights[..., None] * values).sum(-2)

    functions = {OURS: ours, "eager": plain, "compiled": kernels.compiled_afresh(plain)}
    compare("narrow heads", kernels.comparison_of("additive_attention", shape, functions, inputs, backward))
