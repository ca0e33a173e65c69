"""Randomly drawn calls of every op. The ten with the least speed-up over eager PyTorch are then timed in full."""

import math
import os
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import pytest
import torch

from ptr_fast.bench import Comparison, kernels, measure

CASES = int(os.environ.get("PTR_FAST_CASES", 300))
LEAST_ELEMENTS, MOST_ELEMENTS = 10**4, 3 * 10**7
LARGEST_SIZES = {4: (1280, 500, 4000, 1280), 3: (320, 160, 100_000), 2: (100_000, 100_000)}
Case = tuple[Callable[..., Comparison], int]  # and its threads


def draw(seed: int) -> Case:
    rng, shape = random.Random(seed), [0]
    op = rng.choice(list(kernels.SHAPES))
    while not LEAST_ELEMENTS <= math.prod(shape) <= MOST_ELEMENTS:
        shape = [round(most ** rng.random()) for most in LARGEST_SIZES[len(kernels.SHAPES[op][0])]]
        if len(shape) == 4:
            shape[1], shape[3] = rng.choice([1, shape[1]]), max(shape[3], 8)
    inputs = kernels.Inputs(
        dtype=rng.choice([torch.float32, torch.float32, torch.bfloat16, torch.float16]),
        scale=rng.choice([1, 1, 1, 0.001, 30]) if len(shape) == 4 else 1,
        kept=rng.choice([0.9, 0.9, 0.5, 0.05]),
        strided=rng.random() < 0.2,
    )
    # With tiny inputs a query's gradient cancels to rounding noise, on which no two contenders agree.
    backward = rng.random() < 0.5 and inputs.scale >= 1
    return partial(kernels.named, op, shape, backward, inputs), rng.choice([1, 2])


@contextmanager
def threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def speedup(case: Case) -> float:
    with threads(case[1]):
        return measure(case[0](compiled=False), rounds=3).speedup


@pytest.fixture(scope="module")
def worst_first() -> list[Case]:
    return sorted(map(draw, range(CASES)), key=speedup)


@pytest.mark.parametrize("rank", range(10))
def test_worst(compare: Any, worst_first: list[Case], rank: int) -> None:
    build, count = worst_first[rank]
    comparison = build()
    comparison.shape += ", one thread" * (count == 1)
    with threads(count):
        compare("sweep", comparison, rounds=21)
