"""What the layers share: prepared keys, argument checks and the additive parameters."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from ptr_fast import ops
from ptr_fast.ops import checks, dispatch
from ptr_fast.ops.attend import Keys
from ptr_fast.ops.summed_gradient import with_summed_gradient


class LayerKeys:
    """What a layer's `prepare_keys` returns. That layer takes it in place of key and value."""

    def __init__(self, layer: nn.Module, key: Any, value: Any, mask: Tensor | None, rank: int) -> None:
        self._layer, self._key, self._value, self._mask, self._rank = layer, key, value, mask, rank

    def __repr__(self) -> str:
        return f"LayerKeys(layer={type(self._layer).__name__}, shape={list(self._key.shape)})"


class Layer(nn.Module):
    """Takes keys either as they are or prepared."""

    def prepare_keys(self, key: Tensor, value: Tensor | None = None, mask: Tensor | None = None) -> LayerKeys:
        """Does once what every decoding step would do with key and value. mask [..., S] then holds for all steps.

        The result is a snapshot of the arguments and of the layer's weights: make a new one for each batch.
        """
        _check_keys(key, value)
        if mask is not None:
            checks.check_mask(mask, "key", key[..., 0])
            mask = mask.clone()
            if torch.is_grad_enabled() and is_eager_on_cpu(key):
                key = key.clone()  # for the projection's backward pass, as `blanked` may not copy
        keys, values = self._project(key, value, mask)
        return LayerKeys(self, *self._keep(keys, values), mask, key.ndim)

    def _project(self, key: Tensor, value: Tensor | None, used: Tensor | None) -> tuple[Tensor, Tensor]:
        raise NotImplementedError

    def _keep(self, keys: Tensor, values: Tensor) -> tuple[Any, Any]:
        raise NotImplementedError

    def _multiplies_unused(self, query: Tensor, one_step: bool) -> bool:
        """Whether keys that no query keeps go through a matrix product that reaches a result or a gradient."""
        return torch.is_grad_enabled()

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
            used = None
            if mask is not None and self._multiplies_unused(query, one_step):
                used = mask if one_step else mask.any(-2)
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


def check_width(name: str, tensor: Tensor, width: int) -> None:
    if tensor.shape[-1] != width:
        raise ValueError(f"{name} has shape {list(tensor.shape)}, but must be [..., {width}]")


def check_dropout(dropout: float) -> float:
    if not 0 <= dropout <= 1:
        raise ValueError(f"dropout is {dropout}, but must be from 0 to 1")
    return dropout


def blanked(rows: Tensor, used: Tensor | None) -> Tensor:
    """A matrix product would turn NaN in an unused row, times a weight or gradient of 0, into NaN."""
    if used is None or _are_harmless(rows, used):
        return rows
    # A copy, because `where` keeps it for the backward pass, and decoders edit their mask in place.
    return torch.where(used.unsqueeze(-1).clone(), rows, 0)


def _are_harmless(rows: Tensor, used: Tensor) -> bool:
    """Looking costs a fraction of copying, but would make a GPU wait. The norm overflows where a product could."""
    return (
        is_eager_on_cpu(rows)
        and dispatch.autocast_dtype(rows) is None
        and checks.fits(used.shape, rows.shape[:-1])
        and math.isfinite(torch.linalg.vector_norm(rows.detach()))
    )


def is_eager_on_cpu(tensor: Tensor) -> bool:
    return not dispatch.is_traced(tensor) and dispatch.on_cpu(tensor) and dispatch.has_kernels(tensor)


class AdditiveLayer(Layer):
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
        check_width("query", query, self.query_size)
        return self.query_projection(query)

    def _project(self, key: Tensor, value: Tensor | None, used: Tensor | None) -> tuple[Tensor, Tensor]:
        check_width("key", key, self.key_size)
        projected = self.key_projection(blanked(key, used) if torch.is_grad_enabled() else key)
        return projected, key if value is None else value

    def _keep(self, keys: Tensor, values: Tensor) -> tuple[Any, Any]:
        return ops.prepare_keys(keys), snapshot(values)


def snapshot(values: Tensor) -> Keys:
    return with_summed_gradient(values.clone(memory_format=torch.contiguous_format))
