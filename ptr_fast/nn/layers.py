"""Attention layers over the ops.

In all of them key is [..., S, key_size]. query is [..., T, query_size], for T queries or beams, or one dimension
shorter for a single step, and then nothing else has a T either. mask is bool, True to keep, [..., T or 1, S].
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from ptr_fast import ops
from ptr_fast.nn.location import filtered
from ptr_fast.ops import checks
from ptr_fast.ops.attend import Keys
from ptr_fast.ops.summed_gradient import with_summed_gradient


class LayerKeys:
    """What a layer's `prepare_keys` returns. That layer takes it in place of key and value."""

    def __init__(self, layer: nn.Module, key: Any, value: Any, mask: Tensor | None, rank: int) -> None:
        self._layer, self._key, self._value, self._mask, self._rank = layer, key, value, mask, rank

    def __repr__(self) -> str:
        return f"LayerKeys(layer={type(self._layer).__name__}, shape={list(self._key.shape)})"


class _Layer(nn.Module):
    """Takes keys either as they are or prepared."""

    def prepare_keys(self, key: Tensor, value: Tensor | None = None, mask: Tensor | None = None) -> LayerKeys:
        """Does once what every decoding step would do with key and value. mask [..., S] then holds for all steps.

        The result is a snapshot of the arguments and of the layer's weights: make a new one for each batch.
        """
        _check_keys(key, value)
        if mask is not None:
            checks.check_mask(mask, "key", key[..., 0])
            mask = mask.clone()
        keys, values = self._project(key, value, mask)
        return LayerKeys(self, *self._keep(keys, values), mask, key.ndim)

    def _project(self, key: Tensor, value: Tensor | None, used: Tensor | None) -> tuple[Tensor, Tensor]:
        raise NotImplementedError

    def _keep(self, keys: Tensor, values: Tensor) -> tuple[Any, Any]:
        raise NotImplementedError

    def _open(
        self, query: Tensor, key: Tensor | LayerKeys, value: Tensor | None, mask: Tensor | None
    ) -> tuple[Any, Any, Tensor | None, bool]:
        """The keys, values and mask as the ops take them, and whether this is a single step."""
        checks.check_floats("query", query)
        if not isinstance(key, LayerKeys):
            _check_keys(key, value)
            rank = key.ndim
        elif key._layer is not self:
            raise ValueError("key was prepared by another layer, but must come from this one's prepare_keys")
        elif value is not None:
            raise ValueError("key is prepared, so value must go to prepare_keys rather than to this call")
        else:
            rank = key._rank
        one_step = query.ndim == rank - 1
        if not one_step and query.ndim != rank:
            raise ValueError(
                f"query has shape {list(query.shape)}, but must have {rank} dimensions like key, "
                "or one fewer for a single step"
            )
        if mask is not None:
            self._check_mask(mask, query, key._key if isinstance(key, LayerKeys) else key)
        if not isinstance(key, LayerKeys):
            used = mask if mask is None or one_step else mask.any(-2)
            return *self._project(key, value, used), mask, one_step
        if key._mask is not None:
            padding = key._mask if one_step else key._mask.unsqueeze(-2)
            mask = padding if mask is None else mask & padding
        return key._key, key._value, mask, one_step

    @staticmethod
    def _check_mask(mask: Tensor, query: Tensor, key: Keys) -> None:
        checks.check_tensor("mask", mask)
        rows = query.shape[:-1]
        if mask.ndim == query.ndim:  # a query shared by the batch may meet a mask for each instance
            rows = torch.Size([m if q == 1 else q for q, m in zip(rows, mask.shape, strict=False)])
        checks.check_mask_layout(mask.shape, mask.dtype, (*rows, key.shape[-2]))


def _check_keys(key: Tensor, value: Tensor | None) -> None:
    checks.check_floats("key", key)
    if key.ndim < 2:
        raise ValueError(f"key has shape {list(key.shape)}, but must be [..., S, key_size]")
    if value is not None:
        checks.check_floats("value", value)
        if value.ndim != key.ndim or value.shape[-2] != key.shape[-2]:
            raise ValueError(f"value has shape {list(value.shape)}, but must be {[*key.shape[:-1], 'D']}")


def _check_width(name: str, tensor: Tensor, width: int) -> None:
    if tensor.shape[-1] != width:
        raise ValueError(f"{name} has shape {list(tensor.shape)}, but must be [..., {width}]")


def _check_dropout(dropout: float) -> float:
    if not 0 <= dropout <= 1:
        raise ValueError(f"dropout is {dropout}, but must be from 0 to 1")
    return dropout


def _blanked(rows: Tensor, used: Tensor | None) -> Tensor:
    """A matrix product would turn NaN in an unused row, times a weight or gradient of 0, into NaN."""
    return rows if used is None else torch.where(used.unsqueeze(-1), rows, 0)


class _Additive(_Layer):
    """The parameters of v · tanh(query_projection(query) + key_projection(key))."""

    heads = 1

    def __init__(
        self, query_size: int, key_size: int, hidden_size: int, bias: bool, device: Any, dtype: Any
    ) -> None:
        super().__init__()
        self.query_size = checks.check_count("query_size", query_size)
        self.key_size = checks.check_count("key_size", key_size)
        self.hidden_size = checks.check_count("hidden_size", hidden_size)
        self.query_projection = nn.Linear(query_size, hidden_size, bias, device, dtype)
        self.key_projection = nn.Linear(key_size, hidden_size, False, device, dtype)
        self.v = nn.Parameter(torch.empty(hidden_size, device=device, dtype=dtype))

    def reset_parameters(self) -> None:
        for child in self.children():
            child.reset_parameters()  # type: ignore[operator]
        bound = (self.hidden_size / self.heads) ** -0.5
        nn.init.uniform_(self.v, -bound, bound)

    def extra_repr(self) -> str:
        return f"query_size={self.query_size}, key_size={self.key_size}, hidden_size={self.hidden_size}"

    def _query(self, query: Tensor) -> Tensor:
        _check_width("query", query, self.query_size)
        return self.query_projection(query)

    def _project(self, key: Tensor, value: Tensor | None, used: Tensor | None) -> tuple[Tensor, Tensor]:
        _check_width("key", key, self.key_size)
        projected = self.key_projection(_blanked(key, used) if torch.is_grad_enabled() else key)
        return projected, key if value is None else value

    def _keep(self, keys: Tensor, values: Tensor) -> tuple[Any, Any]:
        return ops.prepare_keys(keys), _snapshot(values)


def _snapshot(values: Tensor) -> Keys:
    return with_summed_gradient(values.clone(memory_format=torch.contiguous_format))


class AdditiveAttention(_Additive):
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
        self.heads, self.dropout = checks.check_count("heads", heads), _check_dropout(dropout)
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


class Pointer(_Additive):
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

    def prepare_keys(self, key: Tensor, mask: Tensor | None = None) -> LayerKeys:  # type: ignore[override]
        """Projects key once for many steps. mask [..., S] then holds for all of them."""
        return super().prepare_keys(key, None, mask)

    def _keep(self, keys: Tensor, values: Tensor) -> tuple[Any, Any]:
        return ops.prepare_keys(keys), None


class Glimpse(_Additive):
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

    def prepare_keys(self, key: Tensor, mask: Tensor | None = None) -> LayerKeys:  # type: ignore[override]
        """Projects key once for many steps. mask [..., S] then holds for all of them."""
        return super().prepare_keys(key, None, mask)

    def _keep(self, keys: Tensor, values: Tensor) -> tuple[Any, Any]:
        return ops.prepare_keys(keys), None


class _WithFeatures(_Additive):
    def _keep(self, keys: Tensor, values: Tensor) -> tuple[Any, Any]:
        # With features inside the tanh, the kernels have no use for the keys' exponentials.
        return with_summed_gradient(keys), _snapshot(values)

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
        features = filtered(self.location_filters, location)
        context, weights = self._attend(query, keys, values, mask, features, self.location_weight)
        total = location[..., 1, :] + weights
        return context, weights, torch.stack([weights.to(total.dtype), total], -2)


class TanhDotAttention(_Layer):
    """Averages value, by default key, with softmax(tanh(query · key)). It has no parameters."""

    def __init__(self, *, dropout: float = 0.0, device: Any = None, dtype: torch.dtype | None = None) -> None:
        super().__init__()
        self.dropout = _check_dropout(dropout)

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
        _check_width("query", query, keys.shape[-1])
        if one_step:
            query, mask = query.unsqueeze(-2), None if mask is None else mask.unsqueeze(-2)
        weights = ops.masked_softmax((query @ keys.mT).tanh(), mask)
        weights = functional.dropout(weights, self.dropout, self.training)
        context = weights @ values
        if one_step:
            context, weights = context.squeeze(-2), weights.squeeze(-2)
        return context, weights if need_weights else None

    def _project(self, key: Tensor, value: Tensor | None, used: Tensor | None) -> tuple[Tensor, Tensor]:
        key = _blanked(key, used)
        return key, key if value is None else _blanked(value, used)

    def _keep(self, keys: Tensor, values: Tensor) -> tuple[Any, Any]:
        kept = keys.clone()
        return kept, kept if values is keys else values.clone()
