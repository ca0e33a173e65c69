"""One step of beam search: add, then keep the best."""

from typing import Any

import torch
from torch import Tensor

from ptr_fast._extension import native
from ptr_fast.ops import checks, dispatch, reference


def beam_step(scores: Tensor, log_probs: Tensor, width: int) -> tuple[Tensor, Tensor, Tensor]:
    """The `width` best of scores [B, K] + log_probs [B, K, S], as (scores, parent, token), each [B, width].

    They come best first, with ties to the lower parent and then the lower token. -inf is never chosen: where too few
    are left, the rest is (-inf, -1, -1). The scores are differentiable, and have the wider dtype of the two inputs.
    """
    checks.check_floats("scores", scores)
    checks.check_floats("log_probs", log_probs)
    width = checks.check_count("width", width)
    shape = log_probs.shape
    if len(shape) != 3:
        raise ValueError(f"log_probs has shape {list(shape)}, but must be [B, K, S]")
    if scores.shape != shape[:2]:
        raise ValueError(
            f"scores has shape {list(scores.shape)}, but must be {list(shape[:2])} to fit log_probs"
        )
    if shape[1] * shape[2] > checks.MOST_POSITIONS:
        raise ValueError(
            f"log_probs has shape {list(shape)}, but K * S may be at most {checks.MOST_POSITIONS}"
        )
    checks.check_same_device("scores", scores, "log_probs", log_probs)
    dtype = dispatch.log_dtype(log_probs)
    if scores.dtype != dtype:
        dtype = torch.promote_types(scores.dtype, dtype)
    if dtype == torch.float64 or not dispatch.has_kernels(log_probs):
        return reference.beam_step(scores.to(dtype), log_probs, width)
    return _beam_step(scores, log_probs, width, dtype)


def _allocate(
    scores: Tensor, log_probs: Tensor, width: int, dtype: torch.dtype
) -> tuple[Tensor, Tensor, Tensor]:
    parent = scores.new_empty(scores.shape[0], width, dtype=torch.int64)
    return torch.empty_like(parent, dtype=dtype), parent, torch.empty_like(parent)


def _kernel(
    scores: Tensor, log_probs: Tensor, width: int, dtype: torch.dtype
) -> tuple[Tensor, Tensor, Tensor]:
    outputs = _allocate(scores, log_probs, width, dtype)
    native.beam_step(scores, log_probs, width, *outputs, dispatch.launch_site(scores))
    return outputs


def _setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor, Tensor]) -> None:
    ctx.shape = inputs[1].shape
    ctx.save_for_backward(*output[1:])


def _backward(ctx: Any, grad: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
    (parent, token), (batch, beams, tokens) = ctx.saved_tensors, ctx.shape
    if beams * tokens == 0:
        return grad.new_zeros(batch, beams), grad.new_zeros(batch, beams, tokens), None, None
    grad = grad.masked_fill(parent < 0, 0)
    position = (parent * tokens + token).clamp_min(0)
    grad_log_probs = (
        grad.new_zeros(batch, beams * tokens).scatter_add_(1, position, grad).view(batch, beams, tokens)
    )
    # Summed this way round, as a scatter with repeated parents has no fixed order on CUDA.
    return grad_log_probs.sum(-1) if ctx.needs_input_grad[0] else None, grad_log_probs, None, None


_beam_step = dispatch.define_op(
    "beam_step(Tensor scores, Tensor log_probs, SymInt width, ScalarType dtype) -> (Tensor, Tensor, Tensor)",
    _kernel,
    _allocate,
    _backward,
    _setup_context,
)
