"""docs/tsp.md: how good and how quick the labels for training are."""

import time
from statistics import fmean

import numpy as np
import torch

from benchmarks.results._tables import markdown, publish
from benchmarks.results._tours import Case
from ptr_fast import tsp

CITIES, INSTANCES = (20, 50, 100), 100
KICKS = {"1 kick a city": 1, "2 kicks a city": 2}


def row(cities: int) -> list[str]:
    points = np.random.default_rng(0).random((INSTANCES, cities, 2))
    cases = [
        Case(item, tsp.solve(item, initial_tour=range(cities)).length) for item in map(tsp.Instance, points)
    ]
    cells = [str(cities)]
    for kicks in KICKS.values():
        began = time.perf_counter()
        tours = tsp.solve_batch(points, kicks_per_city=kicks, threads=1)
        milliseconds = 1000 * (time.perf_counter() - began) / INSTANCES
        gap = fmean(case.gap(case.instance.length(tour)) for case, tour in zip(cases, tours, strict=True))
        cells.append(f"{gap:.3f}% in {milliseconds:.2f} ms")
    return cells


def main() -> None:
    torch.set_num_threads(1)
    publish("tsp batch", markdown(["Cities", *KICKS], list(map(row, CITIES)), labels=0), __file__)


if __name__ == "__main__":
    main()
