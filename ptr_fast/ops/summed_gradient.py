"""The in-place gradient sum of `prepare_keys`, without its copy and its exponentials."""

import weakref
from typing import Any

import torch
from torch import Tensor

from ptr_fast.ops import dispatch
from ptr_fast.ops.prepare_keys import GradientSums, PreparedKeys, _CollectGradient, _exponentiate

Factors = tuple[Tensor, Tensor] | tuple[None, None]


def factors_of(key: Tensor) -> Factors:
    """The exponentials that `prepare_keys` takes, where the kernels can use them."""
    usable = key.is_cpu and key.is_contiguous() and not dispatch.is_traced(key) and dispatch.has_kernels(key)
    return _exponentiate(key.detach()) if usable else (None, None)


def _can_sum(tensor: Tensor) -> bool:
    return (
        tensor.requires_grad
        and torch.is_grad_enabled()
        and not dispatch.is_traced(tensor)
        and dispatch.has_kernels(tensor)
    )


def with_summed_gradient(tensor: Tensor) -> PreparedKeys:
    """For keys or values that nobody will change: the calls that take the result add their gradients in place."""
    if not _can_sum(tensor):
        return PreparedKeys(tensor)
    sums = GradientSums(tensor)
    return PreparedKeys(tensor, None, None, sums, _CollectGradient.apply(tensor, sums))


class RepeatedArgument:
    """Sums the gradient in place for a tensor that somebody else's loop passes again at every step.

    Only the road back to the tensor's place in the autograd graph is remembered. Its contents are read afresh in
    every call, so no result can be stale.
    """

    def __init__(self) -> None:
        self._last: list[Any] = [None]

    def __call__(self, tensor: Tensor, factors: Factors = (None, None)) -> PreparedKeys:
        """`factors` are the tensor's, from a caller who knows that it has not changed since."""
        if not tensor.requires_grad or torch.compiler.is_compiling():
            return PreparedKeys(tensor, *factors)
        slot, place = self._last, (tensor.grad_fn, tensor._version, tensor.shape, tensor.dtype, tensor.device)
        last = slot[0]
        if last is None or last[0]() is not tensor or last[1] != place:
            summed = with_summed_gradient(tensor)
            if summed._link is None:
                return PreparedKeys(tensor, *factors)
            # The link holds the graph behind the tensor, and so must go when the tensor does.
            watch = weakref.ref(tensor, lambda _: slot.__setitem__(0, None))
            last = slot[0] = (watch, place, summed._sums, summed._link)
        return PreparedKeys(tensor, *factors, *last[2:])

    def __reduce__(self) -> tuple[Any, ...]:
        return RepeatedArgument, ()
