"""Drawing from a masked softmax."""

from typing import Any

import torch
from torch import Tensor

from ptr_fast._extension import native
from ptr_fast.ops import checks, dispatch, reference
from ptr_fast.ops.softmax import masked_softmax


def masked_sample(
    logits: Tensor, mask: Tensor | None = None, *, generator: torch.Generator | None = None
) -> tuple[Tensor, Tensor]:
    """Draws one position from each row of logits [..., S]. Returns its index and its log-probability, both [...].

    The log-probability is differentiable. A fully masked row gives (-1, -inf).
    """
    checks.check_floats("logits", logits)
    if logits.ndim == 0:
        raise ValueError("logits has shape [], but must be [..., S]")
    if mask is not None:
        checks.check_mask(mask, "logits", logits)
    return sample_at(logits, mask, draw_uniforms(logits.shape[:-1], logits.device, generator))


def draw_uniforms(shape: tuple[int, ...], device: torch.device, generator: torch.Generator | None) -> Tensor:
    # float32 draws come in steps of 2^-24, too coarse for a million positions. MPS has nothing finer.
    dtype = torch.float32 if device.type == "mps" else torch.float64
    if generator is None:  # torch.compile cannot trace the keyword with dynamic shapes
        return torch.rand(shape, dtype=dtype, device=device)
    return torch.rand(shape, dtype=dtype, device=device, generator=generator)


def sample_at(logits: Tensor, mask: Tensor | None, uniform: Tensor) -> tuple[Tensor, Tensor]:
    """`masked_sample` with the given float64 draws from [0, 1)."""
    dtype = dispatch.log_dtype(logits)
    if not dispatch.has_kernels(logits):
        return reference.masked_sample(logits.to(dtype), mask, uniform)
    return _sample(logits, mask, uniform, dtype)


def _allocate(
    logits: Tensor, mask: Tensor | None, uniform: Tensor, dtype: torch.dtype
) -> tuple[Tensor, Tensor]:
    return torch.empty_like(uniform, dtype=torch.int64), torch.empty_like(uniform, dtype=dtype)


def _kernel(
    logits: Tensor, mask: Tensor | None, uniform: Tensor, dtype: torch.dtype
) -> tuple[Tensor, Tensor]:
    index, log_prob = _allocate(logits, mask, uniform, dtype)
    native.sample(logits, mask, uniform, index, log_prob, dispatch.launch_site(logits))
    return index, log_prob


def _setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    logits, mask = inputs[:2]
    # A copy, because decoders edit their mask in place between steps.
    ctx.save_for_backward(logits, None if mask is None else mask.clone(), output[0])


def _backward(ctx: Any, _: Tensor, grad: Tensor) -> tuple[Tensor | None, ...]:
    logits, mask, index = ctx.saved_tensors
    index = index.unsqueeze(-1)
    grad, probabilities = grad.unsqueeze(-1).masked_fill(index < 0, 0), masked_softmax(logits.float(), mask)
    drawn = torch.arange(logits.shape[-1], device=index.device) == index
    return torch.where(probabilities == 0, 0, grad * (drawn.float() - probabilities)), None, None, None


_sample = dispatch.define_op(
    "masked_sample(Tensor logits, Tensor? mask, Tensor uniform, ScalarType dtype) -> (Tensor, Tensor)",
    _kernel,
    _allocate,
    _backward,
    _setup_context,
)
