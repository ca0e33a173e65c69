"""The features of location-aware attention."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from ptr_fast.nn.sublayers import is_plain
from ptr_fast.ops import dispatch
from ptr_fast.ops.recomputed import Recomputed

_WORTH_RECOMPUTING = 1 << 14  # numbers a step; for fewer, the time matters more than the memory


def filtered(filters: Any, history: Tensor, save_memory: bool = True) -> Any:
    """Runs a Conv1d over history [..., C, S], and gives features [..., S, F] for the ops."""
    if history.shape[-1] == 0:  # which Conv1d refuses
        return _convolved(filters, functional.pad(history, (0, 1)))[..., :0, :]
    features = _convolved(filters, history)
    if not (
        save_memory
        and features.requires_grad
        and not dispatch.is_traced(features)
        and features.numel() >= _WORTH_RECOMPUTING
        and is_plain(filters, nn.Conv1d)
        and filters.bias is None
        and filters.padding_mode == "zeros"
        and "weight" in filters._parameters  # a parametrized one may differ from call to call
    ):
        return features
    options = (filters.stride, filters.padding, filters.dilation, filters.groups)
    return Recomputed(features, partial(_again, options, features.dtype), (history, filters.weight))


def _convolved(convolve: Any, history: Tensor) -> Tensor:
    if history.ndim == 3:
        return convolve(history).mT
    features = convolve(history.reshape(-1, *history.shape[-2:])).mT
    return features.view(*history.shape[:-2], *features.shape[1:])


def _again(options: Any, dtype: torch.dtype, history: Tensor, weight: Tensor) -> Tensor:
    with torch.autocast(history.device.type, enabled=False):
        return _convolved(lambda x: functional.conv1d(x.to(dtype), weight.to(dtype), None, *options), history)
