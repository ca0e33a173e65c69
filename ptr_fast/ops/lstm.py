"""One LSTM layer on the CPU, for the models. The kernel does the steps, and torch's BLAS the large products."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ptr_fast._extension import native
from ptr_fast.ops import checks, dispatch, reference

Four = tuple[Tensor, Tensor, Tensor, Tensor]


def lstm(
    x: Tensor,
    weights: Sequence[Sequence[Tensor]],
    hidden: Tensor | None = None,
    memory: Tensor | None = None,
    lengths: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """x [B, T, I] -> outputs [B, T, D·H], and the last hidden state and memory, each [D, B, H] like the first.

    `weights` holds nn.LSTM's four parameters for each of D directions; a second one runs in reverse. Row b has
    lengths[b] steps: past them, x is not read and the outputs are zero.
    """
    dtype, size = weights[0][0].dtype, weights[0][1].shape[1]
    check_inputs(x, weights[0][0], (len(weights), size), hidden, memory, lengths)
    work = torch.promote_types(dtype, torch.float32)
    converted = [(ih.to(work), hh.to(work), first.to(work) + second) for ih, hh, first, second in weights]
    # One direction needs no copy.
    stacked = [torch.stack(each) if each[1:] else each[0][None] for each in zip(*converted, strict=True)]
    hidden, memory = (t if t is None else t.to(work) for t in (hidden, memory))
    given: list[Any] = [x.to(work), *stacked, hidden, memory, lengths]
    if x.is_cpu and dispatch.has_kernels(stacked[0]):
        save = torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in given)
        results = _lstm(*given[:-1], None if lengths is None else lengths.to("cpu", torch.int64), save)
    else:
        results = reference.lstm(*given)
    return results[0].to(dtype), results[1].to(dtype), results[2].to(dtype)


def check_inputs(
    x: Tensor,
    input_weight: Tensor,
    state_sizes: tuple[int, int],
    hidden: Tensor | None,
    memory: Tensor | None,
    lengths: Tensor | None,
) -> None:
    checks.check_floats("x", x)
    checks.check_same_device("x", x, "the weights", input_weight)
    if x.ndim != 3 or x.shape[2] != input_weight.shape[1]:
        raise ValueError(f"x has shape {list(x.shape)}, but must be [B, T, {input_weight.shape[1]}]")
    shape = [state_sizes[0], x.shape[0], state_sizes[1]]
    for name, state in (("the first hidden state", hidden), ("the first memory", memory)):
        if state is not None:
            checks.check_same_device(name, state, "x", x)
            if list(state.shape) != shape:
                raise ValueError(f"{name} has shape {list(state.shape)}, but must be {shape}")
    if lengths is not None:
        checks.check_tensor("lengths", lengths)
        checks.check_index_dtype("lengths", lengths.dtype)
        if lengths.shape != x.shape[:1]:
            raise ValueError(f"lengths has shape {list(lengths.shape)}, but must be [{x.shape[0]}]")


def count_steps(x: Tensor, lengths: Tensor | None) -> int:
    """The real positions of all rows. Raises unless the lengths fit x."""
    if lengths is None or not (each := lengths.tolist()):
        return x.shape[0] * x.shape[1]
    if min(each) < 0 or max(each) > x.shape[1]:
        raise ValueError(f"lengths run from {min(each)} to {max(each)}, but must be from 0 to {x.shape[1]}")
    return sum(each)


def _contiguous(*tensors: Tensor | None) -> list[Tensor | None]:
    return [t if t is None else t.contiguous() for t in tensors]


def _allocate(x: Tensor, _: Tensor, recurrent: Tensor, *rest: Any) -> Four:
    (batch, steps, _inputs), (directions, _gates, size), save = x.shape, recurrent.shape, rest[-1]
    return (
        x.new_empty(batch, steps, directions * size),
        x.new_empty(directions, batch, size),
        x.new_empty(directions, batch, size),
        x.new_empty(batch * steps if save else 0, directions, 5 * size),
    )


def _kernel(*inputs: Any) -> Four:
    *given, save = inputs
    count_steps(given[0], given[-1])
    results = _allocate(*inputs)
    native.lstm(
        tuple(_contiguous(*given)), *results[:3], results[3] if save else None, torch.get_num_threads()
    )
    return results


def _allocate_gradients(x: Tensor, _: Tensor, recurrent: Tensor, *rest: Any) -> Four:
    """Those of x, of both weights and the bias side by side, and of the first hidden state and memory."""
    (directions, gates, size), (for_x, for_weights) = recurrent.shape, rest[-2:]
    return (
        x.new_empty(x.shape if for_x else 0),
        x.new_empty((directions, gates, x.shape[2] + size + 1) if for_weights else 0),
        x.new_empty(directions, x.shape[0], size),
        x.new_empty(directions, x.shape[0], size),
    )


def _backward_kernel(*inputs: Any) -> Four:
    x, weight, recurrent, _, _, _, lengths, *saved_and_grads, for_x, for_weights = inputs
    results = grad_x, grad_weights, grad_hidden, grad_memory = _allocate_gradients(*inputs)
    (directions, gates, size), records = recurrent.shape, count_steps(x, lengths)
    grad_gates = x.new_empty(records, directions, gates)
    factors = x.new_empty(records, directions, x.shape[2] + size + 1)
    native.lstm_backward(
        tuple(_contiguous(*inputs[:7])),
        *_contiguous(*saved_and_grads),
        *(grad_gates, factors, grad_hidden, grad_memory, torch.get_num_threads()),
    )
    # MKL is up to five times faster with these layouts, which are worth a transposition for many records.
    many = records > 2048
    with torch.autocast("cpu", enabled=False):
        for d in range(directions if for_weights else 0):
            if many:
                grad_weights[d] = (factors[:, d].T @ grad_gates[:, d]).T
            else:
                torch.mm(grad_gates[:, d].T, factors[:, d], out=grad_weights[d])
        if for_x:
            weight = weight.flatten(0, 1)
            real = grad_x.flatten(0, 1) if lengths is None else x.new_empty(records, x.shape[2])
            torch.mm(grad_gates.flatten(1), weight.T.contiguous().T if many else weight, out=real)
            if lengths is not None:
                grad_x.zero_()[torch.arange(x.shape[1], device=x.device) < lengths[:, None]] = real
    return results


def _setup_context(ctx: Any, inputs: tuple[Any, ...], output: Four) -> None:
    ctx.save_for_backward(*inputs[:-1], output[3])
    ctx.has_saved = inputs[-1]
    ctx.mark_non_differentiable(output[3])
    ctx.set_materialize_grads(False)


def _backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
    (*given, saved), needed, grads = ctx.saved_tensors, ctx.needs_input_grad, grads[:3]
    # Nothing was saved if the call was traced without gradients.
    if not ctx.has_saved or any(grad is not None and dispatch.needs_plain_backward(grad) for grad in grads):
        return tuple(dispatch.plain_gradients(reference.lstm, given, grads, needed))
    for_weights, inputs = any(needed[1:4]), given[0].shape[2]
    grad_x, joined, *grad_state = _lstm_backward(
        *given, saved, *map(dispatch.with_memory, grads), needed[0], for_weights
    )
    apart = (joined[..., :inputs], joined[..., inputs:-1], joined[..., -1]) if for_weights else (None,) * 3
    found = (grad_x, *apart, *grad_state, None, None)
    return tuple(grad if wanted else None for grad, wanted in zip(found, needed, strict=False))


_GIVEN = (
    "Tensor x, Tensor weight, Tensor recurrent, Tensor bias, Tensor? hidden, Tensor? memory, Tensor? lengths"
)
_FOUR = "(Tensor, Tensor, Tensor, Tensor)"
_lstm = dispatch.define_op(
    f"lstm({_GIVEN}, bool save) -> {_FOUR}", _kernel, _allocate, _backward, _setup_context
)
_lstm_backward = dispatch.define_op(
    f"lstm_backward({_GIVEN}, Tensor saved, Tensor? grad_out, Tensor? grad_hidden, Tensor? grad_memory, "
    f"bool for_x, bool for_weights) -> {_FOUR}",
    _backward_kernel,
    _allocate_gradients,
)
