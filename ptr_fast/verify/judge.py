"""Holds one call to the accuracy that the ops promise."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from ptr_fast.ops import dispatch

GRADIENT_TOLERANCE = 2e-5  # of a gradient's largest entry


@dataclass
class Case:
    function: Callable[..., Any]
    arguments: dict[str, Any]  # on the CPU
    tolerance: Callable[[Tensor], float]  # in float32, given the exact result
    # Where saturation or a peaked softmax makes a gradient vanish, it is judged against 1 instead of its largest entry.
    gradients_vanish: bool = False
    frozen: set[str] = field(default_factory=set)  # arguments that need no gradient


def worst_error(case: Case, device: torch.device | str = "cpu") -> tuple[float, str]:
    """The largest error over results and gradients, as a fraction of what is allowed, and where it is."""
    ours = _evaluate(case, lambda t: _moved(t, device))
    with dispatch.plain_pytorch():
        exact = _evaluate(case, lambda t: t.double() if t.is_floating_point() else t)
        plain = _evaluate(case, lambda t: t)
    worst = (0.0, "")
    for name, expected in exact.items():
        if name.startswith("result"):
            bound = case.tolerance(expected) if expected.is_floating_point() else 0.0
        else:
            bound = GRADIENT_TOLERANCE * max(largest(expected), float(case.gradients_vanish))
        own = _distance(plain[name], expected)
        bound = max(bound, 2 * own) if own < math.inf else bound
        error = _distance(ours[name], expected) if ours[name].dtype == plain[name].dtype else math.inf
        worst = max(worst, (error and (error / bound if bound else math.inf), name))
    return worst


def largest(tensor: Tensor) -> float:
    """The largest finite magnitude."""
    return float(tensor.detach().double().nan_to_num(0, 0, 0).abs().max()) if tensor.numel() else 0.0


def _distance(found: Tensor, expected: Tensor) -> float:
    found, expected = found.double(), expected.double()
    if found.shape != expected.shape:
        return math.inf
    same = (found == expected) | (found.isnan() & expected.isnan())
    return 0.0 if same.all() else float((found - expected)[~same].abs().nan_to_num(math.inf, math.inf).max())


def _moved(tensor: Tensor, device: torch.device | str) -> Tensor:
    """Unlike Tensor.to, this keeps strides with gaps."""
    whole = tensor.new_empty(0).set_(tensor.untyped_storage()).to(device)
    return whole.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


def _evaluate(case: Case, convert: Callable[[Tensor], Tensor]) -> dict[str, Tensor]:
    arguments = {k: convert(a).detach() if isinstance(a, Tensor) else a for k, a in case.arguments.items()}
    leaves = {
        name: a.requires_grad_()
        for name, a in arguments.items()
        if isinstance(a, Tensor) and a.is_floating_point() and name not in case.frozen
    }
    results = case.function(**arguments)
    results = [r for r in (results if isinstance(results, tuple) else (results,)) if r is not None]
    found = {f"result {i}": r.detach().cpu() for i, r in enumerate(results)}
    if any(r.requires_grad for r in results):
        generator = torch.Generator().manual_seed(0)

        def gradients() -> tuple[Tensor, ...]:
            # Eighths are exact in every dtype, so all three evaluations get the same gradient from above.
            pairs = [(r, (torch.randint(-8, 9, r.shape, generator=generator) / 8).to(r)) for r in results]
            outputs, above = zip(*(pair for pair in pairs if pair[0].requires_grad), strict=True)
            sources = list(leaves.values())
            return torch.autograd.grad(outputs, sources, above, retain_graph=True, materialize_grads=True)

        # Two passes are judged as one: a gradient with a single entry can cancel by chance, leaving only rounding.
        for name, *passes in zip(leaves, gradients(), gradients(), strict=True):
            found[f"gradient of {name}"] = torch.stack(passes).cpu()
    return found
