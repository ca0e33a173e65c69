"""Attention with the tanh outside the product."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ptr_fast import ops
from ptr_fast.nn.layers.base import (
    Layer,
    LayerKeys,
    blanked,
    check_dropout,
    check_width,
    is_eager_on_cpu,
    snapshot,
)
from ptr_fast.ops import checks
from ptr_fast.ops.attend import tanh_dot_attention
from ptr_fast.ops.prepare_keys import PreparedKeys

_FEW_QUERIES = 32  # for more, torch's matrix products beat the kernel


class TanhDotAttention(Layer):
    """Averages value, by default key, with softmax(tanh(query · key)). It has no parameters."""

    def __init__(self, *, dropout: float = 0.0, device: Any = None, dtype: torch.dtype | None = None) -> None:
        super().__init__()
        self.dropout = check_dropout(dropout)

    def reset_parameters(self) -> None:
        """Here for code that resets every layer."""

    def extra_repr(self) -> str:
        return f"dropout={self.dropout}"

    def forward(
        self,
        query: Tensor,
        key: Tensor | LayerKeys,
        value: Tensor | None = None,
        mask: Tensor | None = None,
        *,
        need_weights: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """The context [..., T, D] and, if needed, the weights [..., T, S]."""
        keys, values, mask, one_step = self._open(query, key, value, mask)
        check_width("query", query, keys.shape[-1])
        if not self._multiplies_unused(query, one_step):
            if mask is not None and not checks.fits(mask.shape[:-1], query.shape[:-1]):
                query = query.expand(*torch.broadcast_shapes(query.shape[:-1], mask.shape[:-1]), -1)
            if mask is not None and not one_step:
                mask = mask.clone()  # the backward pass reads it, and decoders edit theirs in place
            return tanh_dot_attention(query, keys, values, mask, self.dropout * self.training, need_weights)
        keys, values = (each.key if isinstance(each, PreparedKeys) else each for each in (keys, values))
        if one_step:
            query, mask = query.unsqueeze(-2), None if mask is None else mask.unsqueeze(-2)
        weights = ops.masked_softmax((query @ keys.mT).tanh(), mask)
        weights = functional.dropout(weights, self.dropout, self.training)
        context = weights @ values
        if one_step:
            context, weights = context.squeeze(-2), weights.squeeze(-2)
        return context, weights if need_weights else None

    def _multiplies_unused(self, query: Tensor, one_step: bool) -> bool:
        return not (is_eager_on_cpu(query) and (one_step or query.shape[-2] <= _FEW_QUERIES))

    def _project(self, key: Tensor, value: Tensor | None, used: Tensor | None) -> tuple[Tensor, Tensor]:
        key = blanked(key, used)
        return key, key if value is None else blanked(value, used)

    def _keep(self, keys: Tensor, values: Tensor) -> tuple[Any, Any]:
        kept = snapshot(keys)
        return kept, kept if values is keys else snapshot(values)
