"""The four ops over additive scores, v · tanh(query + key). None of them builds a [T, S, H] tensor."""

from typing import Any

import torch
from torch import Tensor

from ptr_fast.ops import attend_op, checks, dispatch
from ptr_fast.ops.attend_spec import (
    ATTENTION,
    CROSS_ENTROPY,
    DOT_ATTENTION,
    LOG_PROBS,
    SCORES,
    Inputs,
    Options,
    Plan,
    plan_for,
)
from ptr_fast.ops.prepare_keys import PreparedKeys
from ptr_fast.ops.recomputed import Recomputed

Keys = Tensor | PreparedKeys
_SCORES_ONLY = Options(SCORES)


def additive_scores(
    query: Tensor,
    key: Keys,
    v: Tensor,
    *,
    features: Tensor | None = None,
    feature_weight: Tensor | None = None,
    candidates: Tensor | None = None,
) -> Tensor:
    """v · tanh(query + key + features @ feature_weight) for every query and key.

    query [..., T, H] and key [..., S, H] give [..., T, S]; leading dimensions broadcast. A query with one dimension
    fewer than key is one decoding step: [B, H] gives [B, S], and no other argument has a T either.
    v is [H], or [heads, H] against dimension -3 of key.
    features is [..., T, S, F], and feature_weight [F, H] or [heads, F, H].
    candidates [..., T, K] lists the keys to score, and K replaces S in features and the result. -1 scores -inf.
    """
    return _attend(_SCORES_ONLY, query, key, v, features, feature_weight, None, None, candidates)[0]


def pointer_log_probs(
    query: Tensor,
    key: Keys,
    v: Tensor,
    mask: Tensor | None = None,
    *,
    features: Tensor | None = None,
    feature_weight: Tensor | None = None,
    candidates: Tensor | None = None,
    clip: float | None = None,
    temperature: float = 1.0,
    bias: Tensor | None = None,
) -> Tensor:
    """The masked log-softmax, [..., T, S], of (clip * tanh(scores) if clip else scores) / temperature + bias.

    mask is bool, True to keep, with as many dimensions as the result. See `additive_scores` for the rest.
    """
    options = _options(LOG_PROBS, clip, temperature)
    return _attend(options, query, key, v, features, feature_weight, bias, None, candidates, mask)[0]


def additive_attention(
    query: Tensor,
    key: Keys,
    value: Keys,
    v: Tensor,
    mask: Tensor | None = None,
    *,
    dropout_p: float = 0.0,
    need_weights: bool = False,
    features: Tensor | None = None,
    feature_weight: Tensor | None = None,
    candidates: Tensor | None = None,
    clip: float | None = None,
    temperature: float = 1.0,
    bias: Tensor | None = None,
) -> tuple[Tensor, Tensor | None]:
    """Averages value [..., S, D] with the probabilities of `pointer_log_probs`.

    Returns the context [..., T, D] and, if needed, the weights [..., T, S] after dropout.
    """
    if value is None:
        checks.check_tensor("value", value)
    if not 0 <= dropout_p <= 1:
        raise ValueError(f"dropout_p is {dropout_p}, but must be from 0 to 1")
    options = _options(ATTENTION, clip, temperature, float(dropout_p), bool(need_weights))
    return _attend(options, query, key, v, features, feature_weight, bias, value, candidates, mask)


def tanh_dot_attention(
    query: Tensor, key: Keys, value: Keys, mask: Tensor | None, dropout_p: float, need_weights: bool
) -> tuple[Tensor, Tensor | None]:
    """`additive_attention` with tanh(query · key) for logits. For CPU tensors only."""
    options, ones = (
        Options(DOT_ATTENTION, 1.0, 1.0, float(dropout_p), need_weights),
        query.new_ones(key.shape[-1]),
    )
    return _attend(options, query, key, ones, None, None, None, value, None, mask)


def pointer_cross_entropy(
    query: Tensor,
    key: Keys,
    v: Tensor,
    target: Tensor,
    mask: Tensor | None = None,
    *,
    no_repeat: bool = False,
    reduction: str = "mean",
    features: Tensor | None = None,
    feature_weight: Tensor | None = None,
    candidates: Tensor | None = None,
    clip: float | None = None,
    temperature: float = 1.0,
    bias: Tensor | None = None,
) -> Tensor:
    """Minus `pointer_log_probs` at target [..., T], without ever holding all the log-probabilities.

    Negative targets are ignored, and a masked one costs inf. With candidates, a target is a slot.
    no_repeat masks the keys that earlier steps' targets chose.
    reduction is "mean" (over the targets that are not ignored; 0 if there are none), "sum" or "none".
    """
    checks.check_tensor("target", target)
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"reduction is {reduction!r}, but must be 'mean', 'sum' or 'none'")
    options = _options(CROSS_ENTROPY, clip, temperature)
    given = features, feature_weight, bias, None, candidates, mask, target, no_repeat, reduction
    loss, dtype = _attend(options, query, key, v, *given)[0], dispatch.log_dtype(query)
    return loss if loss.dtype == dtype else loss.to(dtype)


def first_steps(chosen: Tensor, keys: int) -> Tensor:
    """For chosen [..., T], the first step at which each key was chosen, [..., keys]; T for the others."""
    steps = chosen.shape[-1]
    first = chosen.new_full((*chosen.shape[:-1], keys + 2), steps)
    # Ignored and out-of-range choices land in two extra columns. The kernel reports the latter.
    numbers = torch.arange(steps, dtype=chosen.dtype, device=chosen.device).expand(chosen.shape)
    return first.scatter_reduce(-1, (chosen.clamp(-1, keys) + 1).long(), numbers, "amin")[..., 1:-1]


def _taken_at(target: Tensor, candidates: Tensor | None, keys: int, plan: Plan) -> Tensor:
    if candidates is not None:
        slot = target.clamp(0, plan.slots - 1).long().unsqueeze(-1)
        target = torch.where(
            target < 0, -1, candidates.expand(*plan.rows, plan.slots).gather(-1, slot).squeeze(-1)
        )
    return first_steps(target, keys)


def _options(
    mode: int, clip: float | None, temperature: float, dropout_p: float = 0.0, need_weights: bool = False
) -> Options:
    return Options(
        mode, checks.check_clip(clip), checks.check_temperature(temperature), dropout_p, need_weights
    )


def _attend(
    options: Options,
    query: Tensor,
    key: Keys,
    v: Tensor,
    features: Tensor | None,
    feature_weight: Tensor | None,
    bias: Tensor | None,
    value: Keys | None,
    candidates: Tensor | None,
    mask: Tensor | None = None,
    target: Tensor | None = None,
    no_repeat: bool = False,
    reduction: str = "none",
) -> tuple[Tensor, Tensor | None]:
    keys, exp, peak = (key.key, key._exp, key._peak) if type(key) is PreparedKeys else (key, None, None)
    values = value.key if type(value) is PreparedKeys else value
    recipe: Any = features if type(features) is Recomputed else None
    features = features if recipe is None else recipe.tensor
    given: Any = (query, keys, v, features, feature_weight, bias, values, candidates, mask, target)
    traced = dispatch.is_traced(query)
    plan = plan_for(given, traced)
    taken_at = None
    if no_repeat and target is not None and plan.slots > 0 and not plan.one_step:
        taken_at = _taken_at(target, candidates, key.shape[-2], plan)
    inputs = Inputs(*given, taken_at, None, exp, peak)  # type: ignore[call-arg]
    return attend_op.run(inputs, options, plan, traced, key, value, recipe, reduction)
