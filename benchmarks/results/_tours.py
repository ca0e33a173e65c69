"""TSP instances with lengths to compare with, and the timing of a solver on them."""

import csv
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from benchmarks.results._data import data_or_skip
from ptr_fast import tsp

# The means that the literature compares with, for cities in the unit square. Smaller instances stray far from theirs.
UNIFORM_MEANS = {10_000: 71.773, 100_000: 225.95, 1_000_000: 713.19}

# Takes an instance and a budget; returns a call that does the timed work and gives the order.
Solver = Callable[[tsp.Instance, float], Callable[[], object]]


class Case(NamedTuple):
    instance: tsp.Instance
    reference: float

    def gap(self, length: float) -> float:
        return 100 * (length / self.reference - 1)

    def time_limit(self, microseconds_a_city: float | None) -> float | None:
        return microseconds_a_city and 1e-6 * microseconds_a_city * len(self.instance)


def tsplib(fewest: int, most: int) -> list[Case]:
    optima = data_or_skip("tsplib/optima.csv")
    with optima.open() as file:
        rows = [row for row in csv.DictReader(file) if fewest <= int(row["dimension"]) <= most]
    return [Case(tsp.read(optima.with_name(f"{row['name']}.tsp")), int(row["optimum"])) for row in rows]


def uniform(cities: int, count: int) -> list[Case]:
    """Against the literature's mean, or without one against the polish's tour."""
    points = (np.random.default_rng(seed).random((cities, 2)) for seed in range(count))
    instances = (tsp.Instance(item, name="uniform") for item in points)
    return [Case(instance, UNIFORM_MEANS.get(cities) or tsp.solve(instance).length) for instance in instances]


def label(cases: Sequence[Case]) -> str:
    sizes, name = [len(case.instance) for case in cases], cases[0].instance.name
    if name == "uniform":
        return f"uniform, {len(cases)} of {sizes[0]:,}"
    return name if len(cases) == 1 else f"TSPLIB, {len(cases)} of {min(sizes):,} to {max(sizes):,}"


def ours(instance: tsp.Instance, seconds: float) -> Callable[[], object]:
    return lambda: tsp.solve(instance, time_limit=seconds).order


def measure(solver: Solver, case: Case, budget: float) -> tuple[float, float]:
    """The gap in percent, and the seconds taken. The tour is checked and measured here, in the instance's metric."""
    search = solver(case.instance, budget)
    began = time.perf_counter()
    order = search()
    seconds = time.perf_counter() - began
    gap = case.gap(case.instance.length(order))
    print(f"{case.instance.name:12} {solver.__name__:9} {gap:.3f}% in {seconds:.2f} s", flush=True)
    return gap, seconds
