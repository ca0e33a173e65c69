"""Additive layers that also look at the earlier steps' weights."""

from typing import Any

import torch
from torch import Tensor, nn

from ptr_fast import ops
from ptr_fast.nn.layers.base import (
    AdditiveLayer,
    LayerKeys,
    snapshot,
)
from ptr_fast.nn.location import filtered
from ptr_fast.ops import checks
from ptr_fast.ops.attend import Keys
from ptr_fast.ops.summed_gradient import with_summed_gradient


class _WithFeatures(AdditiveLayer):
    def _keep(self, keys: Tensor, values: Tensor) -> tuple[Any, Any]:
        # With features inside the tanh, the kernels have no use for the keys' exponentials.
        return with_summed_gradient(keys), snapshot(values)

    def _attend(
        self, query: Tensor, keys: Keys, values: Keys, mask: Tensor | None, features: Any, weight: Tensor
    ) -> tuple[Tensor, Tensor]:
        context, weights = ops.additive_attention(
            self._query(query),
            keys,
            values,
            self.v,
            mask,
            need_weights=True,
            features=features,
            feature_weight=weight,
        )
        assert weights is not None
        return context, weights

    def _history(self, name: str, given: Tensor | None, query: Tensor, *last: int) -> Tensor:
        """What earlier steps left, or zeros. Under autocast these stay float32: 16-bit sums would stall."""
        shape = (*query.shape[:-1], *last)
        if given is None:
            return query.new_zeros(shape, dtype=self.v.dtype)
        checks.check_floats(name, given)
        if given.ndim != len(shape) or given.shape[-len(last) :] != last:
            raise ValueError(f"{name} has shape {list(given.shape)}, but must be {list(shape)}")
        return given


class CoverageAttention(_WithFeatures):
    """The attention of See, Liu and Manning (2017): each key's sum of earlier weights goes into its tanh."""

    def __init__(
        self,
        query_size: int,
        key_size: int,
        hidden_size: int,
        *,
        bias: bool = True,
        device: Any = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(query_size, key_size, hidden_size, bias, device, dtype)
        self.coverage_weight = nn.Parameter(torch.empty(1, hidden_size, device=device, dtype=dtype))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        super().reset_parameters()
        nn.init.uniform_(self.coverage_weight, -1, 1)  # as Linear(1, hidden_size) would

    def forward(
        self,
        query: Tensor,
        key: Tensor | LayerKeys,
        value: Tensor | None = None,
        mask: Tensor | None = None,
        *,
        coverage: Tensor | None = None,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The context [..., T, D], the weights [..., T, S], and the next step's coverage, [..., T, S]."""
        keys, values, mask, _ = self._open(query, key, value, mask)
        coverage = self._history("coverage", coverage, query, keys.shape[-2])
        context, weights = self._attend(query, keys, values, mask, coverage[..., None], self.coverage_weight)
        return context, weights, coverage + weights


class LocationAwareAttention(_WithFeatures):
    """Tacotron 2's attention: filters over the last weights and over the sum of all go into the tanh."""

    def __init__(
        self,
        query_size: int,
        key_size: int,
        hidden_size: int,
        *,
        filters: int = 32,
        kernel_size: int = 31,
        bias: bool = True,
        device: Any = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(query_size, key_size, hidden_size, bias, device, dtype)
        checks.check_count("filters", filters)
        if checks.check_count("kernel_size", kernel_size) % 2 == 0:
            raise ValueError(f"kernel_size is {kernel_size}, but must be odd")
        self.location_filters = nn.Conv1d(
            2, filters, kernel_size, padding=kernel_size // 2, bias=False, device=device, dtype=dtype
        )
        self.location_weight = nn.Parameter(torch.empty(filters, hidden_size, device=device, dtype=dtype))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        super().reset_parameters()
        bound = len(self.location_weight) ** -0.5
        nn.init.uniform_(self.location_weight, -bound, bound)

    def forward(
        self,
        query: Tensor,
        key: Tensor | LayerKeys,
        value: Tensor | None = None,
        mask: Tensor | None = None,
        *,
        location: Tensor | None = None,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The context [..., T, D], the weights [..., T, S], and the next step's location.

        location is [..., T, 2, S]: the last weights, then the sum of all so far.
        """
        keys, values, mask, _ = self._open(query, key, value, mask)
        location = self._history("location", location, query, 2, keys.shape[-2])
        # Unprepared keys are projected and kept at every step, beside which the features are small.
        features = filtered(self.location_filters, location, save_memory=isinstance(key, LayerKeys))
        context, weights = self._attend(query, keys, values, mask, features, self.location_weight)
        total = location[..., 1, :] + weights
        return context, weights, torch.stack([weights.to(total.dtype), total], -2)
