"""What the sweeps share: random sizes, and finding the cases that gain least."""

import math
import os
import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import torch

from ptr_fast.bench import OURS, Comparison
from ptr_fast.bench.comparison import median_seconds

PUBLISHED = 10


class Case(NamedTuple):
    build: Callable[..., Comparison]  # takes `compiled`: whether to add torch.compile as a peer
    elements: int
    threads: int
    kind: str = "op"


def drawn(count: int, draw: Callable[[random.Random], Case]) -> list[Case]:
    return [draw(random.Random(seed)) for seed in range(int(os.environ.get("PTR_FAST_CASES", count)))]


def random_shape(rng: random.Random, largest: Sequence[int], most_elements: float) -> list[int]:
    """Sizes spread evenly over their magnitudes, with a product of at least 10,000."""
    while True:
        shape = [round(most ** rng.random()) for most in largest]
        if 10**4 <= math.prod(shape) <= most_elements:
            return shape


@contextmanager
def built(case: Case, compiled: bool) -> Iterator[Comparison]:
    """With the case's threads in force."""
    before = torch.get_num_threads()
    torch.set_num_threads(case.threads)
    try:
        torch.manual_seed(0)
        comparison = case.build(compiled=compiled)
        comparison.shape += ", one thread" * (case.threads == 1)
        yield comparison
    finally:
        torch.set_num_threads(before)


def quick_speedup(case: Case, doubtful: float) -> float:
    """A glance is noisy, so a gain under `doubtful` gets a longer look."""
    with built(case, compiled=False) as comparison:
        for rounds, turn in ((2, 0.0005), (7, 0.003)):
            seconds = median_seconds(comparison, rounds, seconds=0.4, turn=turn)
            gain = min(taken for name, taken in seconds.items() if name != OURS) / seconds[OURS]
            if gain >= doubtful:
                break
    return gain


def worst_first(cases: Sequence[Case], doubtful: float = 2.5) -> list[tuple[float, Case]]:
    return sorted(((quick_speedup(case, doubtful), case) for case in cases), key=lambda timed: timed[0])


def summary(groups: dict[str, list[float]]) -> str:
    from tabulate import tabulate

    rows = [
        [name, len(gains), *(f"{sorted(gains)[len(gains) * tenths // 10]:.2f}×" for tenths in (0, 1, 5))]
        + [sum(gain < bar for gain in gains) for bar in (1, 2)]
        for name, gains in groups.items()
        if gains
    ]
    heads = ["", "cases", "least", "lowest tenth", "median", "under 1×", "under 2×"]
    return tabulate(rows, heads, "pipe", colalign=["left", *["right"] * 6])
