from typing import Any

import pytest
import torch

import ptr_fast as pf
from ptr_fast.bench import OURS, Comparison, kernels

both_passes = pytest.mark.parametrize("backward", [False, True], ids=["forward", "backward"])
MANY_QUERIES = [
    (128, 48, 48, 128),
    (16, 100, 400, 256),
    (1, 1000, 1000, 128),
    (37, 53, 71, 100),
    (300, 32, 33, 33),
]
ONE_QUERY = [(16, 1, 400, 512), (128, 1, 50, 128), (1, 1, 1000, 128), (7, 1, 153, 99)]


@both_passes
@pytest.mark.parametrize("shape", MANY_QUERIES, ids=kernels.label)
def test_additive_scores(compare: Any, shape: tuple[int, ...], backward: bool) -> None:
    compare("many queries", kernels.named("additive_scores", shape, backward))


@both_passes
@pytest.mark.parametrize("shape", ONE_QUERY, ids=kernels.label)
def test_one_query(compare: Any, shape: tuple[int, ...], backward: bool) -> None:
    compare("one query", kernels.named("additive_scores", shape, backward), rounds=21)


@both_passes
@pytest.mark.parametrize("shape", [(64, 50, 50, 128), (16, 1, 400, 256)], ids=kernels.label)
@pytest.mark.parametrize("op", ["pointer_log_probs", "additive_attention", "pointer_cross_entropy"])
def test_fused(compare: Any, op: str, shape: tuple[int, ...], backward: bool) -> None:
    compare("fused", kernels.named(op, shape, backward))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_half_precision(compare: Any, dtype: torch.dtype) -> None:
    compare("other inputs", kernels.named("additive_scores", MANY_QUERIES[0], given=kernels.Inputs(dtype)))


@pytest.mark.parametrize("scale", [0.001, 5, 50])
def test_other_magnitudes(compare: Any, scale: float) -> None:
    compare(
        "other inputs", kernels.named("additive_scores", MANY_QUERIES[0], given=kernels.Inputs(scale=scale))
    )


def test_memory(compare: Any) -> None:
    query, key = (torch.randn(1, 20_000, 128, requires_grad=True) for _ in range(2))
    v, target = (torch.randn(128) / 11).requires_grad_(), torch.randperm(20_000)[None]

    def ours() -> Any:
        return torch.autograd.grad(
            pf.pointer_cross_entropy(query, key, v, target, no_repeat=True), (query, key, v)
        )

    compare(
        "memory", Comparison("pointer_cross_entropy + backward", "1×20000×20000×128", {OURS: ours}), rounds=1
    )
