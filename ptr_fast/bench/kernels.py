"""Each op beside the same job in plain PyTorch, written as a careful person would."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ptr_fast import ops
from ptr_fast.bench.comparison import OURS, Comparison

CPU = torch.device("cpu")


def additive(
    op: str,
    shape: Sequence[int],
    backward: bool = False,
    *,
    dtype: torch.dtype = torch.float32,
    device: torch.device = CPU,
    compiled: bool = True,
    scale: float = 1.0,
) -> Comparison:
    """One of the four additive ops at (B, T, S, H), with a tenth of the keys masked. T = 1 is a decoding step."""
    batch, steps, keys, hidden = shape
    rows = (batch,) if steps == 1 else (batch, steps)
    normal = partial(torch.randn, dtype=dtype, device=device)
    inputs = [
        normal(*rows, hidden) * scale,
        normal(batch, keys, hidden) * scale,
        normal(hidden) / math.sqrt(hidden),
    ]
    if op == "additive_attention":
        inputs.append(normal(batch, keys, hidden))
    mask = _mask((batch, *[1] * (len(rows) - 1), keys), device)
    dropped, target = ~mask, torch.zeros(rows, dtype=torch.int64, device=device)

    def ours(query: Tensor, key: Tensor, v: Tensor, *value: Tensor) -> Tensor:
        if op == "additive_scores":
            return ops.additive_scores(query, key, v)
        if op == "pointer_log_probs":
            return ops.pointer_log_probs(query, key, v, mask)
        if op == "additive_attention":
            return ops.additive_attention(query, key, value[0], v, mask)[0]
        return ops.pointer_cross_entropy(query, key, v, target, mask)

    def plain(query: Tensor, key: Tensor, v: Tensor, *value: Tensor) -> Tensor:
        hidden = (query.unsqueeze(-2) + (key if steps == 1 else key.unsqueeze(1))).tanh_()
        # Inductor fuses a sum but not a matrix product; in eager mode the product is faster.
        scores = (hidden * v).sum(-1) if torch.compiler.is_compiling() else hidden @ v
        if op == "additive_scores":
            return scores
        scores = scores.masked_fill(dropped, -math.inf)
        if op == "pointer_log_probs":
            return scores.log_softmax(-1)
        if op == "additive_attention":
            return (scores.softmax(-1).view(batch, steps, keys) @ value[0]).view(*rows, -1)
        return functional.cross_entropy(scores.view(-1, keys), target.view(-1))

    functions = {OURS: ours, "eager": plain} | ({"compiled": compiled_afresh(plain)} if compiled else {})
    return comparison_of(op, shape, functions, inputs, backward)


def softmax(
    op: str,
    shape: Sequence[int],
    backward: bool = False,
    *,
    dtype: torch.dtype = torch.float32,
    device: torch.device = CPU,
    compiled: bool = True,
) -> Comparison:
    """masked_softmax or masked_log_softmax at (rows, S), with a tenth of the positions masked."""
    x, mask = torch.randn(*shape, dtype=dtype, device=device), _mask(shape, device)
    dropped, normalize = ~mask, torch.log_softmax if op == "masked_log_softmax" else torch.softmax

    def plain(x: Tensor) -> Tensor:
        return normalize(x.masked_fill(dropped, -math.inf), -1)

    functions: dict[str, Callable[..., Tensor]] = {OURS: partial(getattr(ops, op), mask=mask), "eager": plain}
    return comparison_of(
        op, shape, functions | ({"compiled": compiled_afresh(plain)} if compiled else {}), [x], backward
    )


def masked_sample(
    shape: Sequence[int], *, dtype: torch.dtype = torch.float32, device: torch.device = CPU
) -> Comparison:
    x, mask = torch.randn(*shape, dtype=dtype, device=device), _mask(shape, device)
    dropped = ~mask

    def plain() -> tuple[Tensor, Tensor]:
        log_probs = x.masked_fill(dropped, -math.inf).log_softmax(-1)
        index = torch.multinomial(log_probs.exp(), 1)
        return index[:, 0], log_probs.gather(1, index)[:, 0]

    def check(*draws: tuple[Tensor, Tensor]) -> None:
        for index, log_prob in draws:
            expected = x.masked_fill(dropped, -math.inf).log_softmax(-1).gather(1, index[:, None])[:, 0]
            torch.testing.assert_close(log_prob, expected)

    contenders: Any = {OURS: lambda: ops.masked_sample(x, mask), "eager": plain}
    return Comparison("masked_sample", label(shape, dtype), contenders, device, check)


def beam_step(
    shape: Sequence[int], *, dtype: torch.dtype = torch.float32, device: torch.device = CPU
) -> Comparison:
    """At (B, K, S), keeping K. The peer is spared splitting its indices into parents and tokens."""
    scores = -torch.rand(*shape[:2], dtype=dtype, device=device)
    log_probs, width = torch.randn(*shape, dtype=dtype, device=device).log_softmax(-1), shape[1]
    contenders = {
        OURS: lambda: ops.beam_step(scores, log_probs, width)[0],
        "eager": lambda: (scores.unsqueeze(-1) + log_probs).flatten(1).topk(width)[0],
    }
    return Comparison("beam_step", label(shape, dtype), contenders, device)


def label(shape: Sequence[int], dtype: torch.dtype = torch.float32) -> str:
    return "×".join(map(str, shape)) + (
        "" if dtype == torch.float32 else f" {str(dtype).removeprefix('torch.')}"
    )


def with_backward(
    function: Callable[..., Tensor], inputs: Sequence[Tensor], above: Tensor
) -> Callable[[], Any]:
    return lambda: torch.autograd.grad(function(*inputs), inputs, above)


def _mask(shape: Sequence[int], device: torch.device) -> Tensor:
    mask = torch.rand(*shape, device=device) < 0.9
    mask[..., 0] = True
    return mask


def compiled_afresh(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    torch.compiler.reset()  # or the ninth shape would silently run eagerly
    return torch.compile(function, dynamic=False, fullgraph=True)


def comparison_of(
    op: str,
    shape: Sequence[int],
    functions: dict[str, Callable[..., Tensor]],
    inputs: list[Tensor],
    backward: bool,
) -> Comparison:
    described, device = label(shape, inputs[0].dtype), inputs[0].device
    if not backward:
        return Comparison(op, described, {name: partial(f, *inputs) for name, f in functions.items()}, device)
    result = functions[OURS](*inputs)
    above = torch.randn_like(result) * result.isfinite()
    inputs = [tensor.requires_grad_() for tensor in inputs]
    contenders = {name: with_backward(f, inputs, above) for name, f in functions.items()}
    return Comparison(f"{op} + backward", described, contenders, device)
