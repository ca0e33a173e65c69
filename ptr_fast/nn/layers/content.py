"""Additive layers that look at the query and the keys alone."""

from typing import Any

import torch
from torch import Tensor

from ptr_fast import ops
from ptr_fast.nn.layers.base import (
    AdditiveLayer,
    LayerKeys,
    check_dropout,
)
from ptr_fast.ops import checks


class AdditiveAttention(AdditiveLayer):
    """Bahdanau's attention: averages value, by default key, with softmax(v · tanh(W query + b + U key)).

    Each of `heads` heads has its own slice of the hidden units and averages its own slice of value.
    """

    def __init__(
        self,
        query_size: int,
        key_size: int,
        hidden_size: int,
        *,
        heads: int = 1,
        dropout: float = 0.0,
        bias: bool = True,
        device: Any = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(query_size, key_size, hidden_size, bias, device, dtype)
        self.heads, self.dropout = checks.check_count("heads", heads), check_dropout(dropout)
        if hidden_size % heads:
            raise ValueError(f"hidden_size is {hidden_size}, but must be a multiple of heads, {heads}")
        self.reset_parameters()

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, heads={self.heads}, dropout={self.dropout}"

    def forward(
        self,
        query: Tensor,
        key: Tensor | LayerKeys,
        value: Tensor | None = None,
        mask: Tensor | None = None,
        *,
        need_weights: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """The context [..., T, D] and, if needed, the weights [..., T, S] ([..., heads, T, S] with several heads)."""
        keys, values, mask, one_step = self._open(query, key, value, mask)
        v: Tensor = self.v
        query, heads_at = self._query(query), -2 if one_step else -3
        if self.heads > 1:
            query, v = self._split(query, heads_at), self.v.view(self.heads, -1)
            mask = None if mask is None else mask.unsqueeze(heads_at)
        dropout = self.dropout if self.training else 0.0
        context, weights = ops.additive_attention(
            query, keys, values, v, mask, dropout_p=dropout, need_weights=need_weights
        )
        return (context.movedim(heads_at, -2).flatten(-2) if self.heads > 1 else context), weights

    def _split(self, tensor: Tensor, heads_at: int) -> Tensor:
        return tensor.unflatten(-1, (self.heads, -1)).movedim(-2, heads_at)

    def _project(self, key: Tensor, value: Tensor | None, used: Tensor | None) -> tuple[Tensor, Tensor]:
        keys, values = super()._project(key, value, used)
        if values.shape[-1] % self.heads:
            raise ValueError(
                f"value is {values.shape[-1]} wide, but must be a multiple of heads, {self.heads}"
            )
        return (self._split(keys, -3), self._split(values, -3)) if self.heads > 1 else (keys, values)


class _WithoutValues(AdditiveLayer):
    def prepare_keys(self, key: Tensor, mask: Tensor | None = None) -> LayerKeys:  # type: ignore[override]
        """Projects key once for many steps. mask [..., S] then holds for all of them."""
        return super().prepare_keys(key, None, mask)

    def _keep(self, keys: Tensor, values: Tensor) -> tuple[Any, Any]:
        return ops.prepare_keys(keys), None


class Pointer(_WithoutValues):
    """A distribution over the keys. Its logits are (clip * tanh(score) if clip else score) / temperature."""

    def __init__(
        self,
        query_size: int,
        key_size: int,
        hidden_size: int,
        *,
        clip: float | None = None,
        temperature: float = 1.0,
        bias: bool = True,
        device: Any = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(query_size, key_size, hidden_size, bias, device, dtype)
        self.clip, self.temperature = checks.check_clip(clip) or None, checks.check_temperature(temperature)
        self.reset_parameters()

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, clip={self.clip}, temperature={self.temperature}"

    def forward(self, query: Tensor, key: Tensor | LayerKeys, mask: Tensor | None = None) -> Tensor:
        """Log-probabilities [..., T, S]."""
        keys, _, mask, _ = self._open(query, key, None, mask)
        return ops.pointer_log_probs(
            self._query(query), keys, self.v, mask, clip=self.clip, temperature=self.temperature
        )

    def loss(
        self,
        query: Tensor,
        key: Tensor | LayerKeys,
        target: Tensor,
        mask: Tensor | None = None,
        *,
        no_repeat: bool = False,
        reduction: str = "mean",
    ) -> Tensor:
        """The cross-entropy of target [..., T], as `pointer_cross_entropy` defines it."""
        keys, _, mask, _ = self._open(query, key, None, mask)
        return ops.pointer_cross_entropy(
            self._query(query),
            keys,
            self.v,
            target,
            mask,
            no_repeat=no_repeat,
            reduction=reduction,
            clip=self.clip,
            temperature=self.temperature,
        )


class Glimpse(_WithoutValues):
    """The glimpse of Vinyals and of Bello: attention whose values are the projected keys."""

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
        self.reset_parameters()

    def forward(self, query: Tensor, key: Tensor | LayerKeys, mask: Tensor | None = None) -> Tensor:
        """The next query, [..., T, hidden_size]."""
        keys, _, mask, _ = self._open(query, key, None, mask)
        return ops.additive_attention(self._query(query), keys, keys, self.v, mask)[0]
