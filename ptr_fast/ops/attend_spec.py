"""What a call to one of the four additive ops consists of, and the checks that turn its tensors into a plan.

The extension reads the tuples below by position.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ptr_fast.ops import checks

SCORES, LOG_PROBS, ATTENTION, CROSS_ENTROPY = range(4)
DOT_ATTENTION = 4  # with v · (query * key) for scores; it has a kernel on the CPU only
DIFFERENTIABLE = 7  # the first fields of Inputs

Shape = tuple[int, ...]
Description = tuple[Shape, torch.dtype, torch.device]


class Inputs(NamedTuple):
    query: Tensor
    key: Tensor
    v: Tensor
    features: Tensor | None = None
    feature_weight: Tensor | None = None
    bias: Tensor | None = None
    value: Tensor | None = None
    candidates: Tensor | None = None
    mask: Tensor | None = None
    target: Tensor | None = None
    taken_at: Tensor | None = None  # [..., S]: each key is masked in the steps after this one
    seed: Tensor | None = None  # with dropout
    key_exp: Tensor | None = None  # these two come from prepare_keys
    key_peak: Tensor | None = None


_NAMES = Inputs._fields
CHECKED = _NAMES[:10]  # the ones that users give


class Options(NamedTuple):
    mode: int
    clip: float = 0.0
    temperature: float = 1.0
    dropout_p: float = 0.0
    need_weights: bool = False


class Plan(NamedTuple):
    rows: Shape  # the scores' shape without its last dimension
    groups: Shape  # the leading dimensions, with 1 wherever the keys, values and parameters are all shared
    slots: int  # S, or K with candidates
    mixed: str  # what to say of dtypes that differ, unless autocast is on
    gradient_shapes: tuple[Shape, ...]  # as the kernel writes them: broadcast versions of the inputs' shapes
    one_step: bool  # rows has no T


def replaced(inputs: Inputs, **changes: Tensor | None) -> Inputs:
    """NamedTuple's `_replace`, which torch.compile cannot trace in torch 2.6."""
    values: Any = [changes.get(name, value) for name, value in zip(_NAMES, inputs, strict=True)]
    return Inputs(*values)


def plan_for(inputs: Sequence[Any], traced: bool) -> Plan:
    """Checks the inputs. Traced shapes may be symbolic, and so cannot be remembered."""
    given = inputs[: len(CHECKED)]
    try:
        descriptions = [None if t is None else (t.shape, t.dtype, t.device) for t in given]
    except AttributeError:
        for name, tensor in zip(CHECKED, given, strict=True):
            if tensor is not None:
                checks.check_tensor(name, tensor)
        raise
    return _plan(*descriptions) if traced else _remembered_plan(*descriptions)


def _plan(*descriptions: Description | None) -> Plan:
    given = {name: d for name, d in zip(CHECKED, descriptions, strict=True) if d is not None}
    for name in ("query", "key", "v"):
        if name not in given:
            raise TypeError(f"{name} is None, but must be a torch.Tensor")
    mixed = _check_dtypes_and_devices(given)
    shapes = {name: tuple(d[0]) for name, d in given.items()}
    groups = _key_side(shapes)
    query, key = shapes["query"], shapes["key"]
    one_step = len(query) == len(key) - 1
    steps = () if one_step else query[-2:-1]
    step_name = "" if one_step else "T, "

    slots = key[-2]
    rows = _broadcast("query", query, query[:-1], groups + (1,) * len(steps))
    if "candidates" in shapes:
        candidates = shapes["candidates"]
        if len(candidates) <= len(steps):
            _refuse("candidates", candidates, f"[..., {step_name}K]")
        slots = candidates[-1]
        rows = _widened_rows("candidates", candidates, 1, rows, one_step)
    if "features" in shapes:
        features, count = shapes["features"], shapes["feature_weight"][-2]
        if (
            len(features) < 2 + len(steps)
            or features[-1] != count
            or not checks.fits(features[-2:-1], (slots,))
        ):
            _refuse(
                "features",
                features,
                f"[..., {step_name}{slots}, {count}], to fit the keys and feature_weight",
            )
        rows = _widened_rows("features", features, 2, rows, one_step)
    if max(slots, key[-2]) > checks.MOST_POSITIONS:
        raise ValueError(f"there are {max(slots, key[-2])} keys, but at most {checks.MOST_POSITIONS} fit")

    scores = (*rows, slots)
    if "mask" in shapes:
        checks.check_mask_layout(shapes["mask"], given["mask"][1], scores)
    if "bias" in shapes and (not shapes["bias"] or not checks.fits(shapes["bias"], scores)):
        _refuse("bias", shapes["bias"], f"of one or more dimensions that broadcast to {list(scores)}")
    if "target" in shapes and shapes["target"] != rows:
        _refuse("target", shapes["target"], f"{list(rows)}, one slot for each query")
    groups = (1,) * (len(rows) - len(steps) - len(groups)) + groups
    gradient_shapes = (
        rows + key[-1:],
        groups + key[-2:],
        shapes["v"],
        scores + shapes.get("features", ())[-1:],
        shapes.get("feature_weight", ()),
        scores,
        groups + shapes.get("value", ())[-2:],
    )
    return Plan(rows, groups, slots, mixed, gradient_shapes, one_step)


_remembered_plan = lru_cache(maxsize=4096)(_plan)


def _check_dtypes_and_devices(given: dict[str, Description]) -> str:
    _, dtype, device = given["query"]
    mixed = ""
    for name, (_, its_dtype, its_device) in given.items():
        if not isinstance(its_dtype, torch.dtype):
            raise TypeError(f"{name} must be a torch.Tensor; write `torch.as_tensor({name})`")
        checks.check_device(name, its_device, "query", device)
        if name in ("candidates", "target"):
            checks.check_index_dtype(name, its_dtype)
        elif name != "mask":
            checks.check_float_dtype(name, its_dtype)
            if its_dtype != dtype:
                mixed = f"{name} is {its_dtype}, but must be {dtype} like query"
                if torch.float64 in (dtype, its_dtype):
                    raise TypeError(mixed)
    return mixed


def _key_side(shapes: dict[str, Shape]) -> Shape:
    """Checks what queries share, and returns its leading dimensions."""
    query, key, v = shapes["query"], shapes["key"], shapes["v"]
    if len(key) < 2:
        _refuse("key", key, "[..., S, H]")
    hidden = key[-1]
    if len(query) < len(key) - 1 or query[-1] != hidden:
        _refuse(
            "query",
            query,
            f"[..., T, {hidden}] like key {list(key)}, or one dimension shorter for a single step",
        )
    has_heads = int(len(key) > 2)
    if not 1 <= len(v) <= 1 + has_heads or v[-1] != hidden:
        _refuse("v", v, f"[{hidden}], or [heads, {hidden}] against dimension -3 of key {list(key)}")
    groups = _broadcast("v", v, v[:-1], key[:-2])
    if ("features" in shapes) != ("feature_weight" in shapes):
        raise ValueError("features and feature_weight must be given together")
    if "feature_weight" in shapes:
        weight = shapes["feature_weight"]
        if not 2 <= len(weight) <= 2 + has_heads or weight[-1] != hidden:
            _refuse(
                "feature_weight",
                weight,
                f"[F, {hidden}], or [heads, F, {hidden}] against dimension -3 of key",
            )
        groups = _broadcast("feature_weight", weight, weight[:-2], groups)
    if "value" in shapes:
        value = shapes["value"]
        if len(value) < 2 or value[-2] != key[-2]:
            _refuse("value", value, f"[..., {key[-2]}, D], a row for each key")
        groups = _broadcast("value", value, value[:-2], groups)
    return groups


def _widened_rows(name: str, shape: Shape, own_dims: int, rows: Shape, one_step: bool) -> Shape:
    """Broadcasts, but refuses the two slips that would silently pair each instance with all the others."""
    leading = shape[:-own_dims]
    if one_step and len(leading) > len(rows):
        _refuse(
            name,
            shape,
            f"given without a T, as query is a single step: write `{name}.squeeze({-own_dims - 1})`",
        )
    if not one_step and len(leading) < len(rows) and rows[-1] == 1 and leading[-1] != 1:
        _refuse(name, shape, f"given with a T, as query has one: write `{name}.unsqueeze({-own_dims - 1})`")
    return _broadcast(name, shape, leading, rows)


def _broadcast(name: str, shape: Shape, leading: Shape, others: Shape) -> Shape:
    rank = max(len(leading), len(others))
    sizes = []
    for mine, theirs in zip(
        (1,) * (rank - len(leading)) + leading, (1,) * (rank - len(others)) + others, strict=True
    ):
        if mine != theirs and mine != 1 and theirs != 1:
            raise ValueError(
                f"{name} has shape {list(shape)}, but its leading dimensions {list(leading)} "
                f"must broadcast with those of the other arguments, {list(others)}"
            )
        sizes.append(theirs if mine == 1 else mine)
    return tuple(sizes)


def _refuse(name: str, shape: Shape, expected: str) -> None:
    raise ValueError(f"{name} has shape {list(shape)}, but must be {expected}")
