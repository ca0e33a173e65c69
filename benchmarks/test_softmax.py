from functools import partial
from typing import Any

import pytest
import torch

import ptr_fast as pf
from ptr_fast.bench import OURS, Comparison, kernels

both_passes = pytest.mark.parametrize("backward", [False, True], ids=["forward", "backward"])
SHAPES = [(6400, 50), (1000, 1000), (64, 50_257), (333, 301), (20_000, 11)]


@both_passes
@pytest.mark.parametrize("shape", SHAPES, ids=kernels.label)
def test_against_no_mask(compare: Any, shape: tuple[int, ...], backward: bool) -> None:
    """The mask keeps everything, so that both results can be compared; the kernel reads it all the same."""
    x, mask, above = (
        torch.randn(shape, requires_grad=backward),
        torch.ones(shape, dtype=torch.bool),
        torch.randn(shape),
    )
    functions = {
        OURS: lambda x: pf.masked_log_softmax(x, mask),
        "log_softmax, no mask": lambda x: x.log_softmax(-1),
    }
    contenders = {
        name: kernels.with_backward(f, [x], above) if backward else partial(f, x)
        for name, f in functions.items()
    }
    name = "masked_log_softmax" + " + backward" * backward
    compare("softmax against no mask", Comparison(name, kernels.label(shape), contenders), rounds=21)


@both_passes
@pytest.mark.parametrize("shape", SHAPES[:2], ids=kernels.label)
def test_masked_softmax(compare: Any, shape: tuple[int, ...], backward: bool) -> None:
    compare("softmax", kernels.named("masked_softmax", shape, backward), rounds=21)


@pytest.mark.parametrize("shape", SHAPES[:3], ids=kernels.label)
def test_masked_sample(compare: Any, shape: tuple[int, ...]) -> None:
    compare("softmax", kernels.named("masked_sample", shape))
