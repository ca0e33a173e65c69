from typing import Any

import pytest

from ptr_fast.bench import kernels

SHAPES = [(32, 16, 50), (16, 4, 50_000), (1, 128, 1000), (257, 5, 101), (8, 256, 100), (1, 5, 32_000)]


@pytest.mark.parametrize("shape", SHAPES, ids=kernels.label)
def test_beam_step(compare: Any, shape: tuple[int, ...]) -> None:
    compare("beam_step", kernels.named("beam_step", shape), rounds=21)
