"""Softmax and log-softmax over the positions that a mask keeps."""

from typing import Any

import torch
from torch import Tensor

from ptr_fast._extension import native
from ptr_fast.ops import checks, dispatch, reference


def masked_softmax(x: Tensor, mask: Tensor | None = None, dim: int = -1) -> Tensor:
    """Softmax with exact zeros where the bool mask is False or x is -inf. A fully masked row is all zeros."""
    return _masked_softmax(x, mask, dim, False)


def masked_log_softmax(x: Tensor, mask: Tensor | None = None, dim: int = -1) -> Tensor:
    """Log-softmax with -inf, and no gradient, where the bool mask is False or x is -inf."""
    return _masked_softmax(x, mask, dim, True)


def _masked_softmax(x: Tensor, mask: Tensor | None, dim: int, log: bool) -> Tensor:
    checks.check_floats("x", x)
    if mask is not None:
        checks.check_mask(mask, "x", x)
    rank = x.ndim
    if not -rank <= dim < rank:
        raise IndexError(f"dim is {dim}, but x has {rank} dimensions")
    dtype = dispatch.log_dtype(x) if log else x.dtype
    if not dispatch.has_kernels(x):
        return reference.masked_softmax(x.to(dtype), mask, dim, log)
    if dtype != torch.float32 and x.requires_grad and torch.is_grad_enabled():
        return _half_softmax(x, mask, dim % rank, log, dtype)
    return _softmax(x, mask, dim % rank, log, dtype)


def _allocate(like: Tensor, _: Tensor | None, dim: int, log: bool, dtype: torch.dtype) -> Tensor:
    return torch.empty_like(like, dtype=dtype, memory_format=torch.contiguous_format)


def _kernel(x: Tensor, mask: Tensor | None, dim: int, log: bool, dtype: torch.dtype) -> Tensor:
    out = _allocate(x, mask, dim, log, dtype)
    native.softmax(x, mask, out, None, dim, log, dispatch.launch_site(x))
    return out


def _allocate_half(
    x: Tensor, mask: Tensor | None, dim: int, log: bool, dtype: torch.dtype
) -> tuple[Tensor, Tensor]:
    """The result, and the same unrounded: a gradient made from the rounded one would be rounded twice."""
    return _allocate(x, mask, dim, log, dtype), _allocate(x, mask, dim, log, torch.float32)


def _half_kernel(
    x: Tensor, mask: Tensor | None, dim: int, log: bool, dtype: torch.dtype
) -> tuple[Tensor, Tensor]:
    results = _allocate_half(x, mask, dim, log, dtype)
    native.softmax(x, mask, *results, dim, log, dispatch.launch_site(x))
    return results


def _backward_kernel(grad: Tensor, out: Tensor, dim: int, log: bool, dtype: torch.dtype) -> Tensor:
    grad_x = _allocate(grad, out, dim, log, dtype)
    native.softmax_backward(out, grad, grad_x, dim, log, dispatch.launch_site(out))
    return grad_x


def _setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor | tuple[Tensor, Tensor]) -> None:
    ctx.options = (inputs[2], inputs[3], inputs[0].dtype)
    if isinstance(output, tuple):
        ctx.mark_non_differentiable(output[1])
        ctx.save_for_backward(*output)
    else:
        ctx.save_for_backward(output)


def _backward(ctx: Any, grad: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
    saved, (dim, log, dtype) = ctx.saved_tensors, ctx.options
    if dispatch.needs_plain_backward(grad):
        # The unrounded values, with the result's place in the graph.
        out = saved[0] if len(saved) == 1 else saved[1] + (saved[0] - saved[0].detach()).nan_to_num(0)
        masked = out == (-torch.inf if log else 0)
        grad = grad.masked_fill(masked, 0) if log else grad.masked_fill(masked, 0) * out
        grad_x = (grad - (out.exp() if log else out) * grad.sum(dim, keepdim=True)).masked_fill(masked, 0)
    else:
        grad_x = _softmax_backward(dispatch.with_memory(grad), saved[-1], dim, log, dtype)
    return grad_x, None, None, None, None


_OPTIONS = "int dim, bool log, ScalarType dtype"
_softmax = dispatch.define_op(
    f"masked_softmax(Tensor x, Tensor? mask, {_OPTIONS}) -> Tensor",
    _kernel,
    _allocate,
    _backward,
    _setup_context,
)
_half_softmax = dispatch.define_op(
    f"masked_softmax_half(Tensor x, Tensor? mask, {_OPTIONS}) -> (Tensor, Tensor)",
    _half_kernel,
    _allocate_half,
    _backward,
    _setup_context,
    first_only=True,
)
_softmax_backward = dispatch.define_op(
    f"masked_softmax_backward(Tensor grad, Tensor out, {_OPTIONS}) -> Tensor", _backward_kernel, _allocate
)
