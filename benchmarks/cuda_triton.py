"""additive_scores as a straightforward fused Triton kernel, with float32's accuracy: the baseline to beat on CUDA.

Inputs are contiguous: query [B, T, H], key [B, S, H] and v [H].
"""

# ruff: noqa: ANN001, ANN202  Triton gives annotations a meaning.

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor


@triton.jit
def _tanh(x):
    return 1 - 2 / (tl.exp(2 * x) + 1)


@triton.jit
def _rows(base, rows, row_count, units, hidden):
    inside = (rows[:, None] < row_count) & (units[None, :] < hidden)
    return tl.load(base + rows[:, None] * hidden + units[None, :], inside, 0).to(tl.float32)


def _tuned(*summed_into: str, **tiles: tuple[int, ...]) -> Any:
    configs = [
        triton.Config(dict(zip(tiles, sizes, strict=True))) for sizes in zip(*tiles.values(), strict=True)
    ]
    return triton.autotune(configs, key=["steps", "keys", "hidden"], reset_to_zero=list(summed_into) or None)


@_tuned(TILE_T=(32, 64, 64), TILE_S=(32, 32, 64), TILE_H=(4, 2, 1))
@triton.jit
def _forward(
    query, key, v, out, steps, keys, hidden, TILE_T: tl.constexpr, TILE_S: tl.constexpr, TILE_H: tl.constexpr
):
    batch = tl.program_id(2).to(tl.int64)
    t, s = tl.program_id(1) * TILE_T + tl.arange(0, TILE_T), tl.program_id(0) * TILE_S + tl.arange(0, TILE_S)
    scores = tl.zeros((TILE_T, TILE_S), tl.float32)
    for first in range(0, hidden, TILE_H):
        h = first + tl.arange(0, TILE_H)
        q = _rows(query + batch * steps * hidden, t, steps, h, hidden)
        k = _rows(key + batch * keys * hidden, s, keys, h, hidden)
        weight = tl.load(v + h, h < hidden, 0).to(tl.float32)
        scores += tl.sum(_tanh(q[:, None, :] + k[None, :, :]) * weight[None, None, :], 2)
    inside = (t[:, None] < steps) & (s[None, :] < keys)
    tl.store(out + (batch * steps + t[:, None]) * keys + s[None, :], scores, inside)


@_tuned("to_query", "to_v", TILE_S=(16, 32, 32), TILE_H=(128, 64, 128))
@triton.jit
def _backward(
    query,
    key,
    v,
    grad,
    to_query,
    to_key,
    to_v,
    steps,
    keys,
    hidden,
    TILE_S: tl.constexpr,
    TILE_H: tl.constexpr,
):
    """A program keeps some keys' gradient in registers, and adds to the queries' with atomics."""
    batch = tl.program_id(2).to(tl.int64)
    s, h = tl.program_id(1) * TILE_S + tl.arange(0, TILE_S), tl.program_id(0) * TILE_H + tl.arange(0, TILE_H)
    k = _rows(key + batch * keys * hidden, s, keys, h, hidden)
    weight = tl.load(v + h, h < hidden, 0).to(tl.float32)
    key_sums, v_sums = tl.zeros((TILE_S, TILE_H), tl.float32), tl.zeros((TILE_S, TILE_H), tl.float32)
    for step in range(steps):
        row = batch * steps + step
        t = _tanh(tl.load(query + row * hidden + h, h < hidden, 0).to(tl.float32)[None, :] + k)
        g = tl.load(grad + row * keys + s, s < keys, 0).to(tl.float32)[:, None]
        slope = g * (1 - t * t)
        key_sums += slope
        v_sums += g * t
        tl.atomic_add(to_query + row * hidden + h, tl.sum(slope, 0) * weight, h < hidden, sem="relaxed")
    inside = (s[:, None] < keys) & (h[None, :] < hidden)
    tl.store(to_key + (batch * keys + s[:, None]) * hidden + h[None, :], key_sums * weight[None, :], inside)
    tl.atomic_add(to_v + h, tl.sum(v_sums, 0), h < hidden, sem="relaxed")


class _Scores(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, query: Tensor, key: Tensor, v: Tensor) -> Tensor:
        (batch, steps, hidden), keys = query.shape, key.shape[1]
        out = query.new_empty(batch, steps, keys)
        ctx.save_for_backward(query, key, v)
        _forward[lambda c: (triton.cdiv(keys, c["TILE_S"]), triton.cdiv(steps, c["TILE_T"]), batch)](
            query, key, v, out, steps, keys, hidden
        )
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, ...]:
        query, key, v = ctx.saved_tensors
        (batch, steps, hidden), keys = query.shape, key.shape[1]
        to_query, to_v = (
            torch.zeros_like(query, dtype=torch.float32),
            torch.zeros_like(v, dtype=torch.float32),
        )
        to_key = torch.empty_like(key)
        _backward[lambda c: (triton.cdiv(hidden, c["TILE_H"]), triton.cdiv(keys, c["TILE_S"]), batch)](
            query, key, v, grad.contiguous(), to_query, to_key, to_v, steps, keys, hidden
        )
        return to_query, to_key, to_v


additive_scores = _Scores.apply
