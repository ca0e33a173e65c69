"""Muon for the weight matrices and AdamW for the rest, embeddings included."""

from typing import Any

import torch
from torch import Tensor, nn


class Muon(torch.optim.Optimizer):
    """Nesterov momentum with each update made orthogonal (Jordan and others, 2024), scaled to AdamW's size.

    torch's own Muon works in bfloat16, which most processors multiply far more slowly than float32.
    """

    def __init__(self, matrices: list[nn.Parameter], lr: float, weight_decay: float = 0.0) -> None:
        super().__init__(matrices, {"lr": lr, "momentum": 0.95, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            by_shape: dict[torch.Size, list[tuple[Tensor, Tensor]]] = {}
            for matrix in (p for p in group["params"] if p.grad is not None):
                average = self.state[matrix].setdefault("average", torch.zeros_like(matrix))
                average.lerp_(matrix.grad, 1 - group["momentum"])
                by_shape.setdefault(matrix.shape, []).append(
                    (matrix, matrix.grad.lerp(average, group["momentum"]))
                )
            for shape, pairs in by_shape.items():
                updates = _orthogonal(torch.stack([direction for _, direction in pairs]))
                for (matrix, _), update in zip(pairs, updates, strict=True):
                    matrix.mul_(1 - group["lr"] * group["weight_decay"]).sub_(
                        update, alpha=0.2 * group["lr"] * max(shape) ** 0.5
                    )


def _orthogonal(x: Tensor) -> Tensor:
    """Five Newton-Schulz steps push every singular value of each matrix close to 1."""
    if x.shape[1] > x.shape[2]:
        return _orthogonal(x.mT).mT
    x = x / x.norm(dim=(1, 2), keepdim=True).clamp_min(1e-12)
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.7750, alpha=2.0315), x, beta=3.4445)
    return x


def optimizers_for(
    model: nn.Module, learning_rate: float, weight_decay: float
) -> list[torch.optim.Optimizer]:
    tables = {layer.weight for layer in model.modules() if isinstance(layer, nn.Embedding | nn.EmbeddingBag)}

    def is_matrix(parameter: Tensor) -> bool:
        return parameter.ndim == 2 and min(parameter.shape) >= 16 and parameter not in tables

    matrices = [p for p in model.parameters() if is_matrix(p)]
    others = [p for p in model.parameters() if not is_matrix(p)]
    adam = torch.optim.AdamW(others, learning_rate, betas=(0.9, 0.98), weight_decay=0, fused=True)
    return [adam, Muon(matrices, learning_rate, weight_decay)] if matrices else [adam]


def learning_rate_factor(step: int, done: float) -> float:
    """A short warm-up, a plateau, and a straight fall to zero over the last 60% of the budget."""
    return min(1.0, (step + 1) / 50, (1 - done) / 0.6)
