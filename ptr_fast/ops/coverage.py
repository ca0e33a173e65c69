"""All the steps of attention with coverage in one call, for queries that are known ahead."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ptr_fast._extension import native
from ptr_fast.ops import dispatch
from ptr_fast.ops.attend import pointer_log_probs
from ptr_fast.ops.summed_gradient import with_summed_gradient

_WIDEST_VECTOR = 16


def coverage_log_weights(query: Tensor, key: Tensor, v: Tensor, weight: Tensor, lengths: Tensor) -> Tensor:
    """log_softmax(v · tanh(query + key + coverage · weight)), where coverage sums the earlier steps' weights.

    query is [B, T, H], key [B, S, H], v and weight [H]. The result is [B, T, S], and -inf past each row's
    `lengths` keys.
    """
    if not (
        dispatch.on_cpu(key) and v.dtype == torch.float32 and dispatch.has_kernels(v)
    ) or dispatch.is_traced(key):
        return _step_by_step(query, with_summed_gradient(key), v, weight, lengths)
    padding = -len(v) % _WIDEST_VECTOR  # units whose v is 0 change nothing
    operands = (functional.pad(x, (0, padding)) if padding else x for x in (query, key, v, weight))
    lengths = lengths.long().clamp(0, key.shape[1]).contiguous()
    return _Coverage.apply(*(x.float().contiguous() for x in operands), lengths)


def _step_by_step(query: Tensor, key: Any, v: Tensor, weight: Tensor, lengths: Tensor) -> Tensor:
    mask = torch.arange(key.shape[1], device=lengths.device) < lengths[:, None]
    coverage, steps = torch.zeros_like(mask, dtype=v.dtype), []
    for step in query.unbind(1):
        steps.append(
            pointer_log_probs(step, key, v, mask, features=coverage[..., None], feature_weight=weight[None])
        )
        coverage = coverage + steps[-1].exp()
    return torch.stack(steps, 1)


class _Coverage(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *inputs: Tensor) -> Tensor:
        query, key = inputs[:2]
        log_weights = query.new_empty(*query.shape[:2], key.shape[1])
        native.coverage(*inputs, log_weights, None, dispatch.launch_site(key))
        ctx.save_for_backward(*inputs, log_weights)
        return log_weights

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        *inputs, log_weights = ctx.saved_tensors
        if dispatch.needs_plain_backward(grad):
            return tuple(dispatch.plain_gradients(_step_by_step, inputs, [grad], ctx.needs_input_grad))
        query, key = inputs[:2]
        # Each row has its own sums for v and weight, so that threads share nothing.
        grads = torch.empty_like(query), torch.empty_like(key), query.new_empty(len(key), 2, key.shape[2])
        grad = dispatch.with_memory(grad).contiguous()
        native.coverage(*inputs, log_weights, (grad, *grads), dispatch.launch_site(key))
        return *grads[:2], *grads[2].sum(0), None
