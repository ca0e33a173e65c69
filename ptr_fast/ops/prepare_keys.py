"""Keys made ready once for the many steps or beams that will score them."""

from typing import Any

import torch
from torch import Tensor

from ptr_fast._extension import native
from ptr_fast.ops import checks, dispatch

_MOST_DEFERRED = 64


class GradientSums:
    """Where the steps that use some keys add their gradients in place: one sum for each running backward call."""

    def __init__(self, key: Tensor) -> None:
        self._shape, self._device = key.shape, key.device
        self._sums: dict[int, Tensor] = {}
        self._deferred: dict[int, list[tuple[Tensor, Tensor]]] = {}

    def open(self) -> tuple[Tensor, bool]:
        """This backward call's sum, and whether it has been started. If not, the caller must overwrite it."""
        call = torch._C._current_graph_task_id()
        if call in self._sums:
            return self._sums[call], True
        self._sums[call] = torch.empty(self._shape, dtype=torch.float32, device=self._device)
        # A call that does not differentiate the keys never collects its sum.
        torch.autograd.Variable._execution_engine.queue_callback(lambda: self._sums.pop(call, None))  # type: ignore[arg-type]
        return self._sums[call], False

    def defer(self, weights: Tensor, grad: Tensor) -> None:
        """Adds the outer products of weights [..., S] and grad [..., D], later.

        One product over many steps passes over the sum once, where each step's own would pass over all of it.
        """
        call = torch._C._current_graph_task_id()
        if call not in self._deferred:
            self._deferred[call] = []
            torch.autograd.Variable._execution_engine.queue_callback(lambda: self._deferred.pop(call, None))  # type: ignore[arg-type]
        self._deferred[call].append(
            (weights.reshape(-1, weights.shape[-1]), grad.reshape(-1, grad.shape[-1]))
        )
        if len(self._deferred[call]) == _MOST_DEFERRED:
            self._settle(call)

    def _settle(self, call: int) -> None:
        if steps := self._deferred.pop(call, None):
            weights, grads = (torch.stack(part, 1).float() for part in zip(*steps, strict=True))
            total, started = self.open()
            total.view(len(grads), -1, grads.shape[-1]).baddbmm_(weights.mT, grads, beta=int(started))

    def collect(self) -> Tensor | None:
        call = torch._C._current_graph_task_id()
        self._settle(call)
        return self._sums.pop(call, None)


class _CollectGradient(torch.autograd.Function):
    """Every step takes this function's empty output, so autograd runs its backward after all of theirs."""

    @staticmethod
    def forward(ctx: Any, key: Tensor, sums: GradientSums) -> Tensor:
        ctx.sums = sums
        ctx.set_materialize_grads(False)
        return key.new_empty(0)

    @staticmethod
    def backward(ctx: Any, _: Tensor | None) -> tuple[Tensor | None, None]:
        return ctx.sums.collect(), None


class PreparedKeys:
    """What `prepare_keys` returns. `key` is a copy of the keys, through which gradients reach the original."""

    def __init__(
        self,
        key: Tensor,
        exp: Tensor | None = None,
        peak: Tensor | None = None,
        sums: GradientSums | None = None,
        link: Tensor | None = None,
    ) -> None:
        self.key, self._exp, self._peak, self._sums, self._link = key, exp, peak, sums, link

    @property
    def shape(self) -> torch.Size:
        return self.key.shape

    def __repr__(self) -> str:
        return f"PreparedKeys(shape={list(self.shape)}, dtype={self.key.dtype}, device={self.key.device})"


def _allocate(key: Tensor) -> tuple[Tensor, Tensor]:
    return key.new_empty(key.shape, dtype=torch.float32), key.new_empty(key.shape[:-1], dtype=torch.float32)


def _kernel(key: Tensor) -> tuple[Tensor, Tensor]:
    exp, peak = _allocate(key)
    native.prepare_keys(key, exp, peak, dispatch.launch_site(key))
    return exp, peak


_exponentiate = dispatch.define_op("prepare_keys(Tensor key) -> (Tensor, Tensor)", _kernel, _allocate)


def prepare_keys(key: Tensor | PreparedKeys) -> PreparedKeys:
    """Prepares keys [..., S, H] for many calls. The result is accepted wherever a key or a value is.

    It holds a snapshot: later changes to `key` do not reach it. The calls' gradients are summed in place.
    """
    if isinstance(key, PreparedKeys):
        return key
    checks.check_floats("key", key)
    if key.ndim < 2:
        raise ValueError(f"key has shape {list(key.shape)}, but must be [..., S, H]")
    key = key.clone(memory_format=torch.contiguous_format)
    if not dispatch.has_kernels(key):
        return PreparedKeys(key)
    exp, peak = _exponentiate(key.detach()) if key.is_cpu else (None, None)  # CUDA tiles make their own
    if dispatch.is_traced(key) or not key.requires_grad:
        return PreparedKeys(key, exp, peak)
    sums = GradientSums(key)
    return PreparedKeys(key, exp, peak, sums, _CollectGradient.apply(key, sums))
