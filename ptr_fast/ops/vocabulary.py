"""A softmax over a large vocabulary, mixed with another distribution, without keeping its logits."""

from typing import Any

import torch
from torch import Tensor

from ptr_fast._extension import native
from ptr_fast.ops import dispatch

_LOGITS_AT_ONCE = {"cpu": 2**23, "cuda": 2**26}


def mixture_loss(x: Tensor, table: Tensor, target: Tensor, log_gate: Tensor, log_other: Tensor) -> Tensor:
    """The sum over rows of -log(gate · softmax(x @ tableᵀ)[target] + other).

    x is [N, D], table [V, D], and the rest [N], with every target below V. log_other may be -inf.
    """
    inputs = x.to(table.dtype), table, target, log_gate.to(table.dtype), log_other.to(table.dtype)
    if not dispatch.has_kernels(table) or dispatch.is_traced(x) or table.dtype != torch.float32:
        return _plain(*inputs)
    return _MixtureLoss.apply(*inputs, dispatch.autocast_dtype(x) or x.dtype, torch.is_grad_enabled())


def log_softmax_(logits: Tensor) -> Tensor:
    """In place, over the last dimension, without a gradient."""
    if not logits.is_cpu or not dispatch.has_kernels(logits) or dispatch.is_traced(logits):
        return logits.copy_(logits.log_softmax(-1))
    # The CPU kernel reads a whole row before it writes any of it.
    native.softmax(logits, None, logits, logits.ndim - 1, True, dispatch.launch_site(logits))
    return logits


def _plain(x: Tensor, table: Tensor, target: Tensor, log_gate: Tensor, log_other: Tensor) -> Tensor:
    log_probs = (x @ table.T).log_softmax(-1, dtype=log_gate.dtype).gather(1, target[:, None])[:, 0]
    return -torch.stack([log_gate + log_probs, log_other]).logsumexp(0).sum()


class _MixtureLoss(torch.autograd.Function):
    """The result is one number, so the forward pass can finish the gradients while it has each block of logits."""

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        *inputs, dtype, differentiated = arguments
        x, table, target, log_gate, log_other = inputs
        rows = max(1, _LOGITS_AT_ONCE[x.device.type] // len(table))
        log_mixture, share = torch.empty_like(log_gate), torch.empty_like(log_gate)
        grads = (torch.empty_like(x), torch.zeros_like(table)) if differentiated else ()
        block, narrow_table = x.new_empty(min(rows, len(x)), len(table)), table.to(dtype)
        for first in range(0, len(x), rows):
            part = slice(first, first + rows)
            chosen, logits = target[part, None], block[: len(x) - first]
            log_softmax_(_add_product(logits, x[part].to(dtype), narrow_table.T, keep=False))
            generated = log_gate[part] + logits.gather(1, chosen)[:, 0]
            log_mixture[part] = torch.logaddexp(generated, log_other[part])
            share[part] = (generated - log_mixture[part]).exp()
            if grads:
                # Each row's share scales the narrow side of the products, which saves a pass over the block.
                slopes = logits.exp_().scatter_add_(1, chosen, x.new_full(chosen.shape, -1)).to(dtype)
                grads[0][part] = (slopes @ narrow_table) * share[part, None]
                _add_product(grads[1], slopes.T, (x[part] * share[part, None]).to(dtype), keep=True)
        ctx.save_for_backward(*inputs, *grads, -share, -(log_other - log_mixture).exp())
        return -log_mixture.sum()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        inputs, grads = ctx.saved_tensors[:5], ctx.saved_tensors[5:]
        if torch.is_grad_enabled():
            return *dispatch.plain_gradients(_plain, inputs, grad), None, None
        to_x, to_table, to_gate, to_other = (grad * each for each in grads)
        return to_x, to_table, None, to_gate, to_other, None, None


def _add_product(total: Tensor, left: Tensor, right: Tensor, keep: bool) -> Tensor:
    if left.dtype == total.dtype:
        return total.addmm_(left, right, beta=keep)
    return total.add_(left @ right) if keep else total.copy_(left @ right)
