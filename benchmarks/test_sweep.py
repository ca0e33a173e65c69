"""Randomly drawn calls of every op. Those that gain least over eager PyTorch are then timed in full."""

import json
import math
import os
import random
import subprocess
import sys
from functools import partial
from typing import Any

import pytest
import torch

from benchmarks import sweep
from ptr_fast.bench import kernels
from ptr_fast.ops import dispatch

LARGEST_SIZES = {4: (1280, 500, 4000, 1280), 3: (320, 160, 100_000), 2: (100_000, 100_000)}
LARGE = 10**5  # from this many elements a kernel should gain 2×
# For a fair race on a lesser instruction set, torch and its libraries are held to it too.
TORCH_LIMITS = {
    "avx2": {"ATEN_CPU_CAPABILITY": "avx2", "ONEDNN_MAX_CPU_ISA": "AVX2", "MKL_ENABLE_INSTRUCTIONS": "AVX2"},
    "baseline": {
        "ATEN_CPU_CAPABILITY": "default",
        "ONEDNN_MAX_CPU_ISA": "SSE41",
        "MKL_ENABLE_INSTRUCTIONS": "SSE4_2",
    },
}


def draw(rng: random.Random) -> sweep.Case:
    op = rng.choice(list(kernels.SHAPES))
    largest = LARGEST_SIZES[len(kernels.SHAPES[op][0])]
    if len(largest) == 4 and rng.random() < 0.5:
        largest = (largest[0], 1, *largest[2:])
    shape = sweep.random_shape(rng, largest, 3e7)
    if len(shape) == 4:
        shape[3] = max(shape[3], 8)
    inputs = kernels.Inputs(
        dtype=rng.choice([torch.float32, torch.float32, torch.bfloat16, torch.float16]),
        scale=rng.choice([1, 1, 1, 0.001, 30]) if len(shape) == 4 else 1,
        kept=rng.choice([0.9, 0.9, 0.5, 0.05]),
        strided=rng.random() < 0.2,
    )
    # With tiny inputs a query's gradient cancels to rounding noise, on which no two contenders agree.
    backward = rng.random() < 0.5 and inputs.scale >= 1
    return sweep.Case(
        partial(kernels.named, op, shape, backward, inputs), math.prod(shape), rng.choice([1, 2])
    )


def by_size(timed: list[tuple[float, sweep.Case]]) -> dict[str, list[float]]:
    name = dispatch.build_info()["cpu"]
    return {
        f"{name}, under 0.1 M elements": [gain for gain, case in timed if case.elements < LARGE],
        f"{name}, from 0.1 M": [gain for gain, case in timed if case.elements >= LARGE],
    }


@pytest.fixture(scope="module")
def timed() -> list[tuple[float, sweep.Case]]:
    return sweep.worst_first(sweep.drawn(600, draw))


def test_each_instruction_set(publish: Any, timed: Any) -> None:
    groups = by_size(timed)
    for name in dispatch.instruction_sets()[1:]:
        limits = {"PTR_FAST_ISA": name, **TORCH_LIMITS[name]}
        output = subprocess.check_output(
            [sys.executable, "-m", "benchmarks.test_sweep"], env=os.environ | limits
        )
        groups |= json.loads(output)
    publish("sweep summary", sweep.summary(groups))


@pytest.mark.parametrize("rank", range(sweep.PUBLISHED))
@pytest.mark.parametrize("table", ["sweep, small", "sweep, large"])
def test_worst(compare: Any, timed: Any, table: str, rank: int) -> None:
    case = [case for _, case in timed if (case.elements >= LARGE) == ("large" in table)][rank]
    with sweep.built(case, compiled=True) as comparison:
        compare(table, comparison, rounds=15)


if __name__ == "__main__":
    print(json.dumps(by_size(sweep.worst_first(sweep.drawn(150, draw)))))
