"""Each op beside the same job in plain PyTorch, written as a careful person would."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ptr_fast import ops
from ptr_fast.bench.comparison import OURS, Comparison, assert_agree

CPU = torch.device("cpu")

# Each op's usual shapes, which `ptr-fast bench` times: B×T×S×H, rows×S, or B×K×S.
SHAPES: dict[str, list[tuple[int, ...]]] = {
    "additive_scores": [(128, 48, 48, 128), (16, 1, 400, 512)],
    "pointer_log_probs": [(16, 1, 400, 256)],
    "additive_attention": [(64, 50, 50, 128)],
    "pointer_cross_entropy": [(64, 50, 50, 128)],
    "masked_softmax": [(1000, 1000)],
    "masked_log_softmax": [(1000, 1000)],
    "masked_sample": [(1000, 1000)],
    "beam_step": [(16, 4, 50_000)],
}
FORWARD_ONLY = ("masked_sample", "beam_step")


@dataclass(frozen=True)
class Inputs:
    dtype: torch.dtype = torch.float32
    device: torch.device = CPU
    scale: float = 1.0  # of queries and keys
    kept: float = 0.9  # the share that masks keep
    strided: bool = False  # the last two dimensions lie swapped in memory

    def normal(self, *shape: int, scale: float = 1.0) -> Tensor:
        x = torch.randn(*shape, dtype=self.dtype, device=self.device) * scale
        return x.mT.contiguous().mT if self.strided and x.ndim > 1 else x

    def mask(self, *shape: int) -> Tensor:
        mask = torch.rand(*shape, device=self.device) < self.kept
        mask[..., 0] = True
        return mask


USUAL = Inputs()


def named(
    op: str, shape: Sequence[int], backward: bool = False, given: Inputs = USUAL, *, compiled: bool = True
) -> Comparison:
    """Any op in SHAPES. Those in FORWARD_ONLY ignore `backward` and `compiled`."""
    if op in FORWARD_ONLY:
        comparison = (_beam_step if op == "beam_step" else _masked_sample)(shape, given)
    else:
        comparison = (_additive if len(shape) == 4 else _softmax)(op, shape, backward, given, compiled)
    notes = {
        f"values ×{given.scale}": given.scale != 1,
        f"{given.kept:.0%} kept": given.kept != USUAL.kept and op not in ("additive_scores", "beam_step"),
        "strided": given.strided,
    }
    comparison.shape = ", ".join([comparison.shape, *(note for note, holds in notes.items() if holds)])
    return comparison


def _additive(op: str, shape: Sequence[int], backward: bool, given: Inputs, compiled: bool) -> Comparison:
    """T = 1 is a decoding step."""
    (batch, steps, keys, hidden), device = shape, given.device
    rows = (batch,) if steps == 1 else (batch, steps)
    inputs = [
        given.normal(*rows, hidden, scale=given.scale),
        given.normal(batch, keys, hidden, scale=given.scale),
        given.normal(hidden, scale=hidden**-0.5),
    ]
    if op == "additive_attention":
        inputs.append(given.normal(batch, keys, hidden))
    mask = given.mask(batch, *[1] * (len(rows) - 1), keys)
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
    comparison = comparison_of(op, shape, functions, inputs, backward)
    # Two units share a division forward, and each has its own backward. A lone query cannot share exponentials.
    kept = 1 if op == "additive_scores" else given.kept
    units, read = math.prod(shape) * kept, sum(x.nbytes for x in inputs) * (kept + backward)
    maths = {"tanh": units * (1 + backward)} if steps == 1 else {"division": units * (0.5 + backward)}
    comparison.work = {**maths, "memory": read}
    return comparison


def _softmax(op: str, shape: Sequence[int], backward: bool, given: Inputs, compiled: bool) -> Comparison:
    x, mask = given.normal(*shape), given.mask(*shape)
    dropped, normalize = ~mask, torch.log_softmax if op == "masked_log_softmax" else torch.softmax

    def plain(x: Tensor) -> Tensor:
        return normalize(x.masked_fill(dropped, -math.inf), -1)

    functions: dict[str, Callable[..., Tensor]] = {OURS: partial(getattr(ops, op), mask=mask), "eager": plain}
    functions |= {"compiled": compiled_afresh(plain)} if compiled else {}
    comparison = comparison_of(op, shape, functions, [x], backward)
    exps = x.numel() * (1 + (backward and op == "masked_log_softmax"))
    comparison.work = {"exp": exps, "memory": mask.nbytes + x.nbytes * (2 + 3 * backward)}
    return comparison


def _masked_sample(shape: Sequence[int], given: Inputs) -> Comparison:
    x, mask = given.normal(*shape), given.mask(*shape)
    dropped = ~mask

    def plain() -> tuple[Tensor, Tensor]:
        log_probs = x.masked_fill(dropped, -math.inf).log_softmax(-1)
        index = torch.multinomial(log_probs.exp(), 1)
        return index[:, 0], log_probs.gather(1, index)[:, 0]

    def check(*draws: tuple[Tensor, Tensor]) -> None:
        for index, log_prob in draws:
            expected = x.masked_fill(dropped, -math.inf).log_softmax(-1).gather(1, index[:, None])[:, 0]
            assert_agree(log_prob, expected)

    contenders: Any = {OURS: lambda: ops.masked_sample(x, mask), "eager": plain}
    work: Any = {"exp": x.numel(), "memory": x.nbytes + mask.nbytes}
    return Comparison("masked_sample", label(shape, x.dtype), contenders, x.device, check, work)


def _beam_step(shape: Sequence[int], given: Inputs) -> Comparison:
    """Keeps K. The peer is spared splitting its indices into parents and tokens."""
    scores, log_probs, width = given.normal(*shape[:2]), given.normal(*shape), shape[1]
    log_probs.copy_(log_probs.log_softmax(-1))
    contenders = {
        OURS: lambda: ops.beam_step(scores, log_probs, width)[0],
        "eager": lambda: (scores.unsqueeze(-1) + log_probs).flatten(1).topk(width)[0],
    }
    return Comparison(
        "beam_step", label(shape, given.dtype), contenders, given.device, work={"memory": log_probs.nbytes}
    )


def label(shape: Sequence[int], dtype: torch.dtype = torch.float32) -> str:
    return "×".join(map(str, shape)) + (
        "" if dtype == torch.float32 else f" {str(dtype).removeprefix('torch.')}"
    )


def with_backward(
    function: Callable[..., Tensor], inputs: Sequence[Tensor], above: Tensor
) -> Callable[[], Any]:
    return lambda: torch.autograd.grad(function(*inputs), inputs, above)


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
