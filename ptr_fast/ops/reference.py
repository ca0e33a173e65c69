"""Every op in plain PyTorch. These define the ops, and serve float64, torch.func and devices without kernels."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from ptr_fast.ops.attend_spec import (
    ATTENTION,
    DOT_ATTENTION,
    LOG_PROBS,
    SCORES,
    Inputs,
    Options,
    Plan,
    replaced,
)


def masked_softmax(x: Tensor, mask: Tensor | None = None, dim: int = -1, log: bool = False) -> Tensor:
    dropped = x == -math.inf if mask is None else (x == -math.inf) | ~mask
    # A row with nothing left would give NaN; it gets zeros instead, and is blanked below.
    x = x.masked_fill(dropped, -math.inf).masked_fill(dropped.all(dim, keepdim=True), 0)
    return (
        x.log_softmax(dim).masked_fill(dropped, -math.inf) if log else x.softmax(dim).masked_fill(dropped, 0)
    )


def masked_sample(logits: Tensor, mask: Tensor | None, uniform: Tensor) -> tuple[Tensor, Tensor]:
    # A last, impossible position stands in for "none".
    log_probs = functional.pad(masked_softmax(logits, mask, log=True), (0, 1), value=-math.inf)
    mass = log_probs.detach().to(uniform.dtype).exp().nan_to_num(1.0)
    reached = mass.cumsum(-1)
    point = torch.where(log_probs.isnan().any(-1), 0, uniform * reached[..., -1])
    positions = torch.arange(mass.shape[-1], device=mass.device)
    last_possible = torch.where(mass > 0, positions, -1).amax(-1)
    index = torch.minimum((reached <= point[..., None]).sum(-1), last_possible)
    return index, log_probs.gather(-1, index[..., None] % mass.shape[-1]).squeeze(-1)


def beam_step(scores: Tensor, log_probs: Tensor, width: int) -> tuple[Tensor, Tensor, Tensor]:
    impossible = (scores[..., None] == -math.inf) | (log_probs == -math.inf)
    sums = (scores[..., None] + log_probs).masked_fill(impossible, -math.inf).flatten(-2)
    best, position = functional.pad(sums, (0, width), value=-math.inf).sort(
        dim=-1, descending=True, stable=True
    )
    best, position = best[..., :width], position[..., :width]
    none, tokens = best == -math.inf, max(log_probs.shape[-1], 1)
    return (
        best.masked_fill(none, -math.inf),
        (position // tokens).masked_fill(none, -1),
        (position % tokens).masked_fill(none, -1),
    )


def lstm(
    x: Tensor,
    weight: Tensor,
    recurrent: Tensor,
    bias: Tensor,
    hidden: Tensor | None,
    memory: Tensor | None,
    lengths: Tensor | None,
) -> tuple[Tensor, Tensor, Tensor]:
    """weight [D, 4H, I], recurrent [D, 4H, H] and bias [D, 4H]. The second direction, if any, runs in reverse."""
    (batch, steps, _), directions, size = x.shape, weight.shape[0], weight.shape[1] // 4
    weight, zeros = torch.cat([weight, recurrent], 2), x.new_zeros(directions, batch, size)
    hidden, memory = zeros if hidden is None else hidden, zeros if memory is None else memory
    real = x.new_ones(batch, steps, 1, dtype=torch.bool)
    if lengths is not None:
        real = (torch.arange(steps, device=x.device) < lengths.to(x.device)[:, None])[..., None]
    inputs, running = (torch.stack([t, t.flip(1)][:directions]).unbind(2) for t in (x.where(real, 0), real))
    outputs = [zeros]  # so that no steps can be stacked too
    with torch.autocast(x.device.type, enabled=False):
        for read, runs in zip(inputs, running, strict=True):
            i, f, g, o = torch.baddbmm(bias[:, None], torch.cat([read, hidden], 2), weight.mT).chunk(4, 2)
            memory = torch.where(runs, f.sigmoid() * memory + i.sigmoid() * g.tanh(), memory)
            hidden = torch.where(runs, o.sigmoid() * memory.tanh(), hidden)
            outputs.append(hidden)
        out = torch.stack(outputs, 2)[:, :, 1:]
    return torch.cat([out[0], *out[1:].flip(2)], 2).where(real, 0), hidden, memory


def attend(
    inputs: Inputs, options: Options, plan: Plan, survivors: Tensor | None = None
) -> tuple[Tensor, Tensor | None]:
    """The op that `options.mode` names, as (result, attention weights). `survivors` replays a dropout."""
    if plan.one_step:
        steps = Plan((*plan.rows, 1), plan.groups, plan.slots, plan.mixed, plan.gradient_shapes, False)
        out, weights = attend(_with_steps(inputs), options, steps, _unsqueeze(survivors, -2))
        return out.squeeze(len(plan.rows)), None if weights is None else weights.squeeze(-2)

    keep = _kept(inputs, plan)
    scores = _products(inputs, keep) if options.mode == DOT_ATTENTION else _scores(inputs, plan, keep)
    if options.mode == SCORES:
        return _where(keep, scores, -math.inf), None
    logits = (options.clip * scores.tanh() if options.clip else scores) / options.temperature
    if inputs.bias is not None:
        logits = logits + inputs.bias
    if options.mode in (ATTENTION, DOT_ATTENTION):
        assert inputs.value is not None
        weights = masked_softmax(logits, keep)
        if survivors is not None:
            weights = torch.where(survivors, weights / (1 - options.dropout_p or 1), 0)
        elif options.dropout_p:
            weights = functional.dropout(weights, options.dropout_p)
        values = _where(_unsqueeze(keep, -1), _per_slot(inputs.value, inputs.candidates, plan), 0)
        return (weights.unsqueeze(-2) @ values).squeeze(-2), weights
    log_probs = masked_softmax(logits, keep, log=True)
    if options.mode == LOG_PROBS:
        return log_probs, None
    assert inputs.target is not None
    # Ignored targets read an added column of zeros.
    column = inputs.target.long().clamp(min=-1).unsqueeze(-1) + 1
    return 0 - functional.pad(log_probs, (1, 0)).gather(-1, column).squeeze(-1), None


def _scores(inputs: Inputs, plan: Plan, keep: Tensor | None) -> Tensor:
    keep = _unsqueeze(keep, -1)
    inside = inputs.query.unsqueeze(-2) + _per_slot(inputs.key, inputs.candidates, plan)
    if inputs.features is not None and inputs.feature_weight is not None:
        weight = inputs.feature_weight if inputs.feature_weight.ndim == 2 else inputs.feature_weight[:, None]
        inside = inside + _where(keep, inputs.features, 0) @ weight
    v = inputs.v if inputs.v.ndim == 1 else inputs.v[:, None, None]
    return (_where(keep, inside, 0).tanh() * v).sum(-1).expand(*plan.rows, plan.slots).contiguous()


def _products(inputs: Inputs, keep: Tensor | None) -> Tensor:
    keys = _where(_unsqueeze(keep, -1), inputs.key.unsqueeze(-3), 0)
    return ((inputs.query * inputs.v).unsqueeze(-2) * keys).sum(-1)


def _kept(inputs: Inputs, plan: Plan) -> Tensor | None:
    keep = None if inputs.mask is None else inputs.mask.clone()  # the caller may go on to edit it
    conditions = []
    if inputs.candidates is not None:
        conditions.append(inputs.candidates != -1)
    if inputs.target is not None:
        conditions.append(inputs.target.unsqueeze(-1) >= 0)
    if inputs.taken_at is not None:
        taken_at = _per_slot(inputs.taken_at.unsqueeze(-1), inputs.candidates, plan).squeeze(-1)
        conditions.append(taken_at >= torch.arange(plan.rows[-1], device=taken_at.device)[:, None])
    for condition in conditions:
        keep = condition if keep is None else keep & condition
    return keep


def _per_slot(table: Tensor, candidates: Tensor | None, plan: Plan) -> Tensor:
    """[..., S, D] as [..., 1, S, D], or with candidates as [..., T, K, D]. An empty slot reads zeros."""
    if candidates is None:
        return table.unsqueeze(-3)
    batch, width = plan.rows[:-1], table.shape[-1]
    padded = torch.cat([table.new_zeros(*table.shape[:-2], 1, width), table], -2)
    index = (candidates.long() + 1).expand(*plan.rows, plan.slots).flatten(-2).unsqueeze(-1)
    found = padded.expand(*batch, *padded.shape[-2:]).gather(-2, index.expand(*index.shape[:-1], width))
    return found.reshape(*plan.rows, plan.slots, width)


def _with_steps(inputs: Inputs) -> Inputs:
    return replaced(
        inputs,
        query=inputs.query.unsqueeze(-2),
        features=_unsqueeze(inputs.features, -3),
        bias=_unsqueeze(inputs.bias, -2),
        candidates=_unsqueeze(inputs.candidates, -2),
        mask=_unsqueeze(inputs.mask, -2),
        target=_unsqueeze(inputs.target, -1),
    )


def _unsqueeze(tensor: Tensor | None, dim: int) -> Tensor | None:
    return None if tensor is None else tensor.unsqueeze(dim)


def _where(keep: Tensor | None, tensor: Tensor, elsewhere: float) -> Tensor:
    return tensor if keep is None else torch.where(keep, tensor, elsewhere)
