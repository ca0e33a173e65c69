"""The one autograd function behind the four additive ops, for eager mode and for torch.library."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ptr_fast._extension import native
from ptr_fast.ops import dispatch, reference
from ptr_fast.ops.attend_spec import (
    CROSS_ENTROPY,
    DIFFERENTIABLE,
    LOG_PROBS,
    SCORES,
    Inputs,
    Options,
    Plan,
    plan_for,
    replaced,
)
from ptr_fast.ops.prepare_keys import GradientSums, PreparedKeys
from ptr_fast.ops.recomputed import Recomputed
from ptr_fast.ops.softmax import masked_softmax

Outputs = tuple[
    Tensor, Tensor | None, Tensor | None
]  # the result, attention weights, scores kept for backward
Gradients = list[Tensor | None]
Reduced = tuple[Tensor, Tensor | None, Tensor | int | None]  # the result, weights, what a sum was divided by
_KEY, _VALUE, _INPUTS = Inputs._fields.index("key"), Inputs._fields.index("value"), len(Inputs._fields)
_LARGE_VALUES = 1 << 19


def run(
    inputs: Inputs,
    options: Options,
    plan: Plan,
    traced: bool,
    key: object,
    value: object,
    recipe: Recomputed | None,
    reduction: str,
) -> tuple[Tensor, Tensor | None]:
    """Returns (result, attention weights). `key` and `value` are as the caller gave them, perhaps prepared."""
    query = inputs.query
    dtype = dispatch.autocast_dtype(query)
    if dtype is None:
        if plan.mixed:
            raise TypeError(plan.mixed)
        dtype = query.dtype
    elif options.mode in (LOG_PROBS, CROSS_ENTROPY):
        dtype = torch.float32
    if not dispatch.has_kernels(query):
        return _reduced(_reference(inputs, options, plan, dtype), inputs, reduction)[:2]
    if options.mode == CROSS_ENTROPY:
        dtype = torch.float32  # summed first, and rounded by the caller
    if options.dropout_p:
        inputs = replaced(inputs, seed=torch.randint(2**62, (), device=query.device))

    if traced:
        out, weights, _ = _registered(
            *inputs, *options, dtype, torch.is_grad_enabled() and _keeps_scores(options, plan)
        )
        return _reduced((out, weights if options.need_weights else None), inputs, reduction)[:2]
    if not (torch.is_grad_enabled() and dispatch.any_requires_grad(*inputs)):
        return _reduced(_forward(inputs, options, plan, dtype, False), inputs, reduction, True)[:2]
    links, sums = [], []
    for index, given in ((_KEY, key), (_VALUE, value)):
        if type(given) is PreparedKeys and given._sums is not None and _fills_its_gradient(given, plan):
            links.append(given._link)
            sums.append((index, given._sums))
    return _apply(*inputs[:DIFFERENTIABLE], *links, (inputs, options, plan, dtype, sums, recipe, reduction))


def _reduced(outputs: Sequence[Any], inputs: Inputs, reduction: str, from_kernel: bool = False) -> Reduced:
    out, weights = outputs[:2]
    if inputs.target is None or reduction == "none":
        return out, weights, None
    if from_kernel and dispatch.on_cpu(out):  # torch's ops would cost more than a small kernel
        loss = out.new_empty(())
        return loss, None, native.reduce_losses(out, inputs.target, reduction == "mean", loss)
    divisor = 1 if reduction == "sum" else torch.count_nonzero(inputs.target >= 0).clamp_min(1)
    return out.sum() / divisor, None, divisor


def _reference(
    inputs: Inputs, options: Options, plan: Plan, dtype: torch.dtype, survivors: Tensor | None = None
) -> tuple[Tensor, Tensor | None]:
    cast: Any = [t if t is None or i >= DIFFERENTIABLE else t.to(dtype) for i, t in enumerate(inputs)]
    out, weights = reference.attend(Inputs(*cast), options, plan, survivors)
    return out.to(dtype), weights.to(dtype) if weights is not None and options.need_weights else None


def _keeps_scores(options: Options, plan: Plan) -> bool:
    """Scores spare the backward pass a round of scoring. They are kept where that adds no order of memory."""
    single = plan.one_step or plan.rows[-1] == 1
    return options.mode != SCORES and (options.mode == LOG_PROBS or options.need_weights or single)


def _fills_its_gradient(keys: PreparedKeys, plan: Plan) -> bool:
    """Whether the kernel's gradient for these keys is written at all, and in their own shape."""
    return 0 not in plan.rows and math.prod(keys.shape[:-2]) == math.prod(plan.groups)


def _allocate(inputs: Inputs, options: Options, plan: Plan, dtype: torch.dtype, keep_scores: bool) -> Outputs:
    empty, mode = inputs.query.new_empty, options.mode
    scores = (*plan.rows, plan.slots)
    if inputs.value is not None:
        shape = (*plan.rows, inputs.value.shape[-1])
    else:
        shape = plan.rows if mode == CROSS_ENTROPY else scores
    return (
        empty(*shape or [()], dtype=dtype),  # torch parses loose sizes faster than a tuple
        empty(*scores, dtype=dtype) if options.need_weights else None,
        empty(*scores, dtype=torch.float32) if keep_scores else None,
    )


def _forward(inputs: Inputs, options: Options, plan: Plan, dtype: torch.dtype, keep_scores: bool) -> Outputs:
    outputs = _allocate(inputs, options, plan, dtype, keep_scores)
    native.attend(inputs, options, plan, *outputs, dispatch.launch_site(inputs.query))
    return outputs


def _save(
    ctx: Any,
    inputs: Inputs,
    options: Options,
    plan: Plan,
    scores: Tensor | None,
    recipe: Recomputed | None = None,
) -> None:
    ctx.options, ctx.plan = options, plan
    ctx.make_features, sources = (None, ()) if recipe is None else recipe[1:]
    if sources:
        inputs = inputs._replace(features=None)
    ctx.set_materialize_grads(False)
    # Kept scores show what was masked, so a decoder may go on editing its mask in place.
    ctx.save_for_backward(
        *(inputs if scores is None else inputs._replace(mask=None, taken_at=None)), scores, *sources
    )


def _allocate_gradients(inputs: Inputs, plan: Plan, wanted: Sequence[bool]) -> Gradients:
    make = inputs.query.new_zeros if 0 in plan.rows else inputs.query.new_empty
    shapes = plan.gradient_shapes
    return [make(*shapes[i], dtype=torch.float32) if want else None for i, want in enumerate(wanted)]


def _kernel_gradients(
    inputs: Inputs,
    options: Options,
    plan: Plan,
    incoming: Sequence[Tensor | None],
    wanted: Sequence[bool],
    sums: Sequence[tuple[int, GradientSums]] = (),
    key_is_value: bool = False,
) -> Gradients:
    """`incoming` is (scores, grad_out, grad_weights). Gradients with `sums` go there instead of to the result."""
    wanted, joined = list(wanted), key_is_value and not sums
    wanted[_VALUE] &= not joined
    for index, _ in sums:
        wanted[index] = False
    results = _allocate_gradients(inputs, plan, wanted)
    targets, started = results.copy(), [False] * DIFFERENTIABLE
    if joined:
        targets[_VALUE], started[_VALUE] = targets[_KEY], True
    # Deferring may start a sum, so it comes before anything asks whether that sum has started.
    if (
        sums
        and sums[-1][0] == _VALUE
        and _defer_value_gradient(sums[-1][1], inputs, options, plan, *incoming[:2])
    ):
        sums = sums[:-1]
    for index, its_sums in sums:
        targets[index], started[index] = its_sums.open()
    site = dispatch.launch_site(inputs.query)
    native.attend_backward(
        inputs, options, plan, *incoming, tuple(targets), started[_KEY], started[_VALUE], site
    )
    return results


def _defer_value_gradient(
    sums: GradientSums,
    inputs: Inputs,
    options: Options,
    plan: Plan,
    scores: Tensor | None,
    grad: Tensor | None,
) -> bool:
    """For a decoding step over many values, whose time would go to reading and writing their gradient."""
    if (
        scores is None
        or grad is None
        or plan.slots * grad.numel() < _LARGE_VALUES
        or math.prod(plan.rows) != math.prod(plan.groups)
        or inputs.bias is not None
        or inputs.candidates is not None
        or options.clip
        or options.dropout_p
        # Only the kernel keeps a masked value's gradient at 0 then. Asking a GPU would make it wait.
        or not (grad.is_cpu and math.isfinite(grad.sum()))
    ):
        return False
    sums.defer(masked_softmax(scores / options.temperature), grad.clone())
    return True


def _backward(
    ctx: Any,
    grad_out: Tensor | None,
    grad_weights: Tensor | None,
    sums: Sequence[tuple[int, GradientSums]] = (),
    key_is_value: bool = False,
) -> Gradients:
    """Autograd sums the results over broadcast dimensions and casts them to their inputs' dtypes."""
    saved = ctx.saved_tensors
    inputs, scores, sources = Inputs(*saved[:_INPUTS]), saved[_INPUTS], saved[_INPUTS + 1 :]
    options, wanted = ctx.options, ctx.needs_input_grad[:DIFFERENTIABLE]
    grad = grad_out if grad_out is not None else grad_weights
    if grad is None:
        return [None] * DIFFERENTIABLE
    plain = dispatch.needs_plain_backward(grad)
    if sources:
        with torch.set_grad_enabled(plain):
            inputs = inputs._replace(features=ctx.make_features(*sources))
    if plain:
        return _plain_gradients(inputs, options, ctx.plan, scores, (grad_out, grad_weights), wanted)
    incoming = (scores, dispatch.with_memory(grad_out), dispatch.with_memory(grad_weights))
    if not dispatch.is_traced(grad):
        return _kernel_gradients(inputs, options, ctx.plan, incoming, wanted, sums, key_is_value)
    found = iter(_registered_backward(*inputs, *options, *incoming, wanted))
    return [next(found) if want else None for want in wanted]


def _plain_gradients(
    inputs: Inputs,
    options: Options,
    plan: Plan,
    scores: Tensor | None,
    grads: Sequence[Tensor | None],
    wanted: Sequence[bool],
) -> Gradients:
    if scores is not None:
        inputs = inputs._replace(mask=scores != -math.inf)
    survivors: Any = None
    if options.dropout_p:
        survivors = _forward(inputs, options._replace(need_weights=True), plan, torch.float32, False)[1] != 0

    def plain(*floats: Any) -> tuple[Tensor, Tensor | None]:
        return _reference(Inputs(*floats, *inputs[DIFFERENTIABLE:]), options, plan, torch.float32, survivors)

    return dispatch.plain_gradients(plain, inputs[:DIFFERENTIABLE], grads, wanted)


class Attend(torch.autograd.Function):
    """Takes the differentiable inputs, a link for each in-place gradient sum, and the rest in one tuple."""

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> tuple[Tensor, Tensor | None]:
        inputs, options, plan, dtype, ctx.sums, recipe, reduction = arguments[-1]
        outputs = _forward(inputs, options, plan, dtype, _keeps_scores(options, plan))
        _save(ctx, inputs, options, plan, outputs[2], recipe)
        ctx.key_is_value = inputs.key is inputs.value
        # Here, because two more nodes in the graph would cost more than a small kernel.
        out, weights, ctx.divisor = _reduced(outputs, inputs, reduction, True)
        return out, weights

    @staticmethod
    def backward(ctx: Any, grad_out: Tensor | None, grad_weights: Tensor | None) -> tuple[Tensor | None, ...]:
        if ctx.divisor is not None and grad_out is not None:
            grad_out = (grad_out / ctx.divisor).expand(ctx.plan.rows)
        return *_backward(ctx, grad_out, grad_weights, ctx.sums, ctx.key_is_value), *[None] * (
            len(ctx.sums) + 1
        )


_apply = dispatch.direct_apply(Attend)


# The same for torch.library, whose arguments are flat and whose results cannot be None.


def _unflatten(arguments: Sequence[Any]) -> tuple[Inputs, Options, Plan, Sequence[Any]]:
    end = _INPUTS + len(Options._fields)
    inputs = Inputs(*arguments[:_INPUTS])
    if inputs.key_exp is not None and inputs.key_peak is not None:
        inputs = inputs._replace(key_exp=inputs.key_exp.contiguous(), key_peak=inputs.key_peak.contiguous())
    plan = plan_for(inputs, dispatch.is_traced(inputs.query))
    return inputs, Options(*arguments[_INPUTS:end]), plan, arguments[end:]


def _flat_forward(produce: Any) -> Any:
    def forward(*arguments: Any) -> tuple[Tensor, ...]:
        inputs, options, plan, rest = _unflatten(arguments)
        return tuple(
            inputs.query.new_empty(0) if t is None else t for t in produce(inputs, options, plan, *rest)
        )

    return forward


def _flat_setup(ctx: Any, inputs: Sequence[Any], output: Sequence[Tensor]) -> None:
    tensors, options, plan, (_, keep_scores) = _unflatten(inputs)
    ctx.mark_non_differentiable(*output[1 + options.need_weights :])
    _save(ctx, tensors, options, plan, output[2] if keep_scores else None)


def _flat_backward(
    ctx: Any, grad_out: Tensor | None, grad_weights: Tensor | None, _: Any
) -> tuple[Tensor | None, ...]:
    grads = _backward(ctx, grad_out, grad_weights if ctx.options.need_weights else None)
    return *grads, *[None] * (len(ctx.needs_input_grad) - DIFFERENTIABLE)


def _flat_gradients(*arguments: Any) -> list[Tensor]:
    inputs, options, plan, (*incoming, wanted) = _unflatten(arguments)
    return [grad for grad in _kernel_gradients(inputs, options, plan, incoming, wanted) if grad is not None]


def _flat_allocate_gradients(*arguments: Any) -> list[Tensor]:
    inputs, _, plan, rest = _unflatten(arguments)
    return [grad for grad in _allocate_gradients(inputs, plan, rest[-1]) if grad is not None]


_ARGUMENTS = (
    ", ".join(f"Tensor{'?' if name in Inputs._field_defaults else ''} {name}" for name in Inputs._fields)
    + ", int mode, float clip, float temperature, float dropout_p, bool need_weights"
)
_registered = dispatch.register(
    f"attend({_ARGUMENTS}, ScalarType dtype, bool keep_scores) -> (Tensor, Tensor, Tensor)",
    _flat_forward(_forward),
    _flat_forward(_allocate),
    _flat_backward,
    _flat_setup,
)
_registered_backward = dispatch.register(
    f"attend_backward({_ARGUMENTS}, Tensor? scores, Tensor? grad_out, Tensor? grad_weights, bool[] wanted) -> Tensor[]",
    _flat_gradients,
    _flat_allocate_gradients,
)
