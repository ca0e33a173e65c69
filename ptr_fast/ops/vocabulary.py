"""A softmax over a large vocabulary as one part of a mixture: its loss, and its log-probabilities for decoding."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ptr_fast._extension import native
from ptr_fast.ops import dispatch

_LOGITS_AT_ONCE = 2**25
_PANEL = 32  # the kernels take whole panels of units or words


def mixture_loss(x: Tensor, table: Tensor, target: Tensor, log_gate: Tensor, log_other: Tensor) -> Tensor:
    """The sum over rows of -log(gate · softmax(x @ tableᵀ)[target] + other), without keeping the logits.

    x is [N, D], table [V, D], and the rest [N]. log_other may be -inf.
    """
    dtype = torch.promote_types(table.dtype, torch.float32)
    inputs = x.to(dtype), table.to(dtype), target.long(), log_gate.to(dtype), log_other.to(dtype)
    if not dispatch.has_kernels(table) or dispatch.is_traced(x):
        return _plain(*inputs)
    return _MixtureLoss.apply(*inputs, torch.is_grad_enabled() and (x.requires_grad or table.requires_grad))


def _plain(x: Tensor, table: Tensor, target: Tensor, log_gate: Tensor, log_other: Tensor) -> Tensor:
    log_probs = (x @ table.T).log_softmax(-1, dtype=log_gate.dtype).gather(1, target[:, None])[:, 0]
    return -torch.stack([log_gate + log_probs, log_other]).logsumexp(0).sum()


class _MixtureLoss(torch.autograd.Function):
    """The result is one number, so the forward pass can finish the gradients while it has each block of logits."""

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        *inputs, for_products = arguments
        log_mixture, share, *grads = (_natively if dispatch.on_cpu(inputs[0]) else _block_by_block)(
            *arguments
        )
        ctx.save_for_backward(
            *inputs, -share, -(inputs[4] - log_mixture).exp(), *(grads if for_products else ())
        )
        return -log_mixture.sum()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        saved = ctx.saved_tensors
        if torch.is_grad_enabled():
            return tuple(dispatch.plain_gradients(_plain, saved[:5], [grad], ctx.needs_input_grad))
        to_gate, to_other, *to_products = (grad * each for each in saved[5:])
        return *(to_products or (None, None)), None, to_gate, to_other, None


def _natively(
    x: Tensor, table: Tensor, target: Tensor, log_gate: Tensor, log_other: Tensor, differentiate: bool
) -> tuple[Tensor, ...]:
    """Each row's log of the mixture and the softmax's share of it, then the gradients of x and the table."""
    if ((target < 0) | (target >= len(table))).any():
        raise IndexError(f"every target must be at least 0 and below {len(table)}")
    width = x.shape[1]
    if width % _PANEL:
        x, table = (functional.pad(each, (0, -width % _PANEL)) for each in (x, table))
    given = [each.contiguous() for each in (x, table, target, log_gate, log_other)]
    results = x.new_empty(len(x)), x.new_empty(len(x))
    grads = (x.new_empty(x.shape), x.new_zeros(table.shape)) if differentiate else ()
    native.mixture_loss(*given, *results, *(grads or (None, None)), dispatch.launch_site(x))
    return *results, *(grad[:, :width] for grad in grads)


def _block_by_block(
    x: Tensor, table: Tensor, target: Tensor, log_gate: Tensor, log_other: Tensor, differentiate: bool
) -> tuple[Tensor, ...]:
    """The same from torch's own products, which follow autocast."""
    log_mixture, share = torch.empty_like(log_gate), torch.empty_like(log_gate)
    grads = (torch.empty_like(x), torch.zeros_like(table)) if differentiate else ()
    rows = max(1, _LOGITS_AT_ONCE // len(table))
    for part in (slice(first, first + rows) for first in range(0, len(x), rows)):
        chosen, log_probs = target[part, None], (x[part] @ table.T).log_softmax(-1, dtype=x.dtype)
        generated = log_gate[part] + log_probs.gather(1, chosen)[:, 0]
        log_mixture[part] = torch.logaddexp(generated, log_other[part])
        share[part] = (generated - log_mixture[part]).exp()
        if grads:
            # Each row's share scales the narrow side of the products, which saves a pass over the block.
            slopes = log_probs.exp_().scatter_add_(1, chosen, x.new_full(chosen.shape, -1))
            grads[0][part] = (slopes @ table) * share[part, None]
            grads[1].add_(slopes.T @ (x[part] * share[part, None]))
    return log_mixture, share, *grads


class WordScorer:
    """Scores `rows` rows against one table at step after step, without gradients, always into `log_probs`.

    That has at least `width` columns, and -inf past the table's words.
    """

    def __init__(self, table: Tensor, rows: int, width: int) -> None:
        table, width = (
            table.detach().to(torch.promote_types(table.dtype, torch.float32)),
            max(width, len(table)),
        )
        self._native = (
            dispatch.on_cpu(table) and dispatch.has_kernels(table) and not dispatch.is_traced(table)
        )
        self._words, self._table = len(table), _in_panels(table) if self._native else table
        self.log_probs = table.new_empty(rows, width + -width % _PANEL)

    def __call__(self, x: Tensor, log_gate: Tensor) -> Tensor:
        """log_softmax(x @ tableᵀ) + log_gate, for x [rows, D] and log_gate [rows]."""
        out = self.log_probs
        x, log_gate = (each.to(out.dtype).contiguous() for each in (x, log_gate))
        if self._native:
            native.word_log_probs(x, self._table, self._words, log_gate, out, dispatch.launch_site(out))
        else:
            out[:, : self._words] = (x @ self._table.T).log_softmax(-1, dtype=out.dtype) + log_gate[:, None]
            out[:, self._words :] = -torch.inf
        return out


def _in_panels(table: Tensor) -> Tensor:
    """[V, D] -> [panels, D, _PANEL], with zeros after the last word."""
    whole, rest = divmod(len(table), _PANEL)
    panels = table.new_empty(whole + 1, table.shape[1], _PANEL)
    panels[:whole] = table[: whole * _PANEL].unflatten(0, (whole, _PANEL)).mT
    panels[whole] = functional.pad(table[whole * _PANEL :].T, (0, _PANEL - rest))
    return panels
