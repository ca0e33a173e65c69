"""Random calls of each op: ragged sizes, odd strides, broadcasting, sparse masks, tiny and huge values."""

import math
import random
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ptr_fast import ops
from ptr_fast.ops.sample import sample_at
from ptr_fast.verify.judge import Case, largest

Maker = Callable[[int, torch.dtype], Case]  # takes a seed


class Draws(random.Random):
    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        self.plain = 0.7  # the chance that a tensor is contiguous
        self.generator = torch.Generator().manual_seed(seed)

    def chance(self, probability: float) -> bool:
        return self.random() < probability

    def size(self, most: int) -> int:
        """Spread evenly over the magnitudes, and now and then 0."""
        return 0 if self.chance(0.01) else int((most + 1) ** self.random())

    def broadcast(self, shape: Sequence[int], probability: float = 0.15) -> list[int]:
        return [1 if self.chance(probability) else size for size in shape]

    def floats(self, shape: Sequence[int], dtype: torch.dtype, scale: float = 1.0) -> Tensor:
        return self.strided((torch.randn(tuple(shape), generator=self.generator) * scale).to(dtype))

    def integers(self, low: int, high: int, shape: Sequence[int]) -> Tensor:
        dtype = self.choice([torch.int64, torch.int32])
        return self.strided(torch.randint(low, high, tuple(shape), generator=self.generator, dtype=dtype))

    def mask(self, shape: Sequence[int]) -> Tensor | None:
        if self.chance(0.3):
            return None
        return self.strided(
            torch.rand(self.broadcast(shape), generator=self.generator) < self.choice([0.1, 0.5, 0.9])
        )

    def strided(self, tensor: Tensor) -> Tensor:
        if tensor.ndim == 0 or self.chance(self.plain):
            return tensor
        dim = self.randrange(tensor.ndim)
        if self.chance(0.5):
            return tensor.transpose(dim, -1).contiguous().transpose(dim, -1)
        return torch.stack([tensor, tensor], dim + 1).select(dim + 1, 1)


def _attend_case(function: Callable[..., Any], seed: int, dtype: torch.dtype) -> Case:
    draw = Draws(seed)
    batch = [draw.size(4) for _ in range(draw.randrange(3))]
    steps = [] if draw.chance(0.3) else [draw.size(40)]
    keys, hidden, scale = draw.size(150), draw.size(150), draw.choice([1e-4, 0.03, 0.5, 1, 1, 1, 3, 8, 100])
    # A graph network's shapes, which have a kernel of their own: many queries, narrow heads, a few candidates.
    narrow, tiny_rows = seed % 4 == 3, seed % 8 == 1
    if narrow:
        steps, hidden, draw.plain = [draw.randrange(8, 100)], draw.size(32), 0.9
    if tiny_rows:  # that kernel also takes rows of many instances together
        batch, steps, keys = [*batch[:1], draw.randrange(8, 40)], [draw.size(9) for _ in steps], draw.size(8)
    rows, slots = batch + steps, keys
    heads = batch[-1:] if draw.chance(0.3) else []
    arguments: dict[str, Any] = {
        "query": draw.floats([*rows, hidden], dtype, scale),
        "key": draw.floats([*draw.broadcast(batch, 0.3), keys, hidden], dtype, scale),
        "v": draw.floats([*heads, hidden], dtype, max(hidden, 1) ** -0.5),
    }
    if draw.chance(0.3) or narrow:
        slots = draw.size(32 if narrow else 12)
        arguments["candidates"] = draw.integers(-1, keys, [*draw.broadcast(rows), slots])
    if draw.chance(0.7 if narrow else 0.3):
        count = draw.size(20)
        arguments["features"] = draw.floats([*draw.broadcast(rows), slots, count], dtype, scale)
        arguments["feature_weight"] = draw.floats(
            [*(heads if draw.chance(0.7) else []), count, hidden], dtype, 0.3
        )
    if function is not ops.additive_scores:
        arguments |= {"mask": draw.mask([*rows, slots]), "clip": draw.choice([None, None, 3.0])}
        arguments["temperature"] = draw.choice([1.0, 1.0, 0.7, 2.5])
        if draw.chance(0.3) and not (narrow or tiny_rows):
            arguments["bias"] = draw.floats(draw.broadcast([*rows, slots]), dtype)
    if function is ops.additive_attention:
        arguments["value"] = draw.floats(
            [*draw.broadcast(batch), keys, draw.size(32 if narrow else 90)], dtype
        )
        arguments["need_weights"] = draw.chance(0.5)
    if function is ops.pointer_cross_entropy:
        arguments |= {
            "target": draw.integers(-1, slots, rows),
            "no_repeat": draw.chance(0.5),
            "reduction": "none",
        }
    if draw.chance(0.3):
        function = partial(_with_prepared_keys, function)

    score_error = 1e-6 * largest(arguments["v"].double().abs().sum(-1))
    gain = (arguments.get("clip") or 1) / arguments.get("temperature", 1)

    def tolerance(exact: Tensor) -> float:
        if "temperature" not in arguments:
            return score_error
        return (2 * gain * score_error + 1e-6) * max(largest(exact), 1)

    frozen = {name for name in arguments if draw.chance(0.15) or (narrow and name == "features")}
    return Case(function, arguments, tolerance, scale > 1 or "temperature" in arguments, frozen)


def _with_prepared_keys(function: Callable[..., Any], key: Tensor, **arguments: Any) -> Any:
    if "value" in arguments:
        arguments["value"] = ops.prepare_keys(arguments["value"])
    return function(key=ops.prepare_keys(key), **arguments)


def _softmax_tolerance(exact: Tensor) -> float:
    return 1e-6 * max(largest(exact), 1)


def _softmax_case(function: Callable[..., Any], seed: int, dtype: torch.dtype) -> Case:
    draw = Draws(seed)
    shape = [draw.size(9) for _ in range(draw.randrange(3))]
    dim = len(shape) if draw.chance(0.7) else draw.randrange(len(shape) + 1)
    shape.insert(dim, draw.size(3000))
    x = draw.floats(shape, dtype, draw.choice([1e-3, 1, 5, 1000]))
    return Case(function, {"x": x, "mask": draw.mask(shape), "dim": dim}, _softmax_tolerance, True)


def _sample_case(seed: int, dtype: torch.dtype) -> Case:
    draw = Draws(seed)
    shape = [*(draw.size(6) for _ in range(draw.randrange(3))), draw.size(300)]
    if seed % 4 == 1:  # short rows go side by side
        shape[-2:] = draw.randrange(16, 150), draw.size(32)
    logits, mask = draw.floats(shape, dtype, draw.choice([1, 5, 100])), draw.mask(shape)
    # Each draw lands in the middle of a likely position's share, where rounding cannot move it to a neighbour.
    shares = torch.nn.functional.pad(ops.masked_softmax(logits.double(), mask), (0, 1))
    likely = shares * (shares > 1e-5)
    chosen = (likely * torch.rand(shares.shape, generator=draw.generator) ** 4).argmax(-1, keepdim=True)
    uniform = (shares.cumsum(-1) - shares / 2).gather(-1, chosen).squeeze(-1)
    return Case(
        sample_at, {"logits": logits, "mask": mask, "uniform": uniform}, _softmax_tolerance, True, {"uniform"}
    )


def _beam_step_case(seed: int, dtype: torch.dtype) -> Case:
    draw = Draws(seed)
    shape = [draw.size(5), draw.size(20), draw.size(1500)]

    def coarse(shape: Sequence[int]) -> Tensor:
        """Sums of these are exact in every dtype, and tie often."""
        values = -draw.integers(0, draw.choice([2, 20, 120]), shape).to(dtype) / 8
        mask = draw.mask(shape)
        return draw.strided(values if mask is None else values.masked_fill(~mask, -math.inf))

    arguments = {"scores": coarse(shape[:2]), "log_probs": coarse(shape), "width": draw.size(300) + 1}
    return Case(ops.beam_step, arguments, lambda _: 0.0)


_ADDITIVE = (ops.additive_scores, ops.pointer_log_probs, ops.additive_attention, ops.pointer_cross_entropy)
CASES: dict[str, Maker] = {
    **{function.__name__: partial(_attend_case, function) for function in _ADDITIVE},
    **{
        function.__name__: partial(_softmax_case, function)
        for function in (ops.masked_softmax, ops.masked_log_softmax)
    },
    "masked_sample": _sample_case,
    "beam_step": _beam_step_case,
}
