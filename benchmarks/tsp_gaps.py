"""How far tours are from the optimum in a given time: the tables and the plot of docs/tsp.md.

The peers are the `tsp-peers` extra. They get their distance matrix for free, and the same threads where they
can use them. Every tour is checked and measured here, in the instance's own metric.
"""

import argparse
import csv
import resource
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import fmean

import numpy as np
import torch

from ptr_fast import tsp

# The means that the literature compares with, for cities in the unit square.
UNIFORM_MEANS = {1000: 23.118, 10_000: 71.773, 100_000: 225.95, 1_000_000: 713.19}

# Takes an instance and a budget; returns a call that does the timed work and gives the order.
Solver = Callable[[tsp.Instance, float], Callable[[], object]]


def matrix_of(instance: tsp.Instance) -> np.ndarray:
    cities = np.arange(len(instance))
    return instance.distance(cities[:, None], cities)


def ours(instance: tsp.Instance, seconds: float | None) -> Callable[[], object]:
    return lambda: tsp.solve(instance, time_limit=seconds).order


def fast_tsp(instance: tsp.Instance, seconds: float) -> Callable[[], object]:
    from fast_tsp import find_tour

    matrix = matrix_of(instance)
    matrix = np.rint(matrix * min(1, 65535 / matrix.max())).astype(np.uint16)
    return partial(find_tour, matrix, seconds, max_threads=torch.get_num_threads())


def lkh(instance: tsp.Instance, runs: float) -> Callable[[], object]:
    from elkai import Coordinates2D

    cities = Coordinates2D(dict(enumerate(instance.points.tolist())))
    return lambda: cities.solve_tsp(runs=int(runs))[:-1]


def or_tools(instance: tsp.Instance, seconds: float) -> Callable[[], object]:
    from ortools.constraint_solver import pywrapcp, routing_enums_pb2

    manager = pywrapcp.RoutingIndexManager(len(instance), 1, 0)
    model = pywrapcp.RoutingModel(manager)
    model.SetArcCostEvaluatorOfAllVehicles(model.RegisterTransitMatrix(matrix_of(instance).tolist()))
    options = pywrapcp.DefaultRoutingSearchParameters()
    options.first_solution_strategy = routing_enums_pb2.FirstSolutionStrategy.PATH_CHEAPEST_ARC
    options.local_search_metaheuristic = routing_enums_pb2.LocalSearchMetaheuristic.GUIDED_LOCAL_SEARCH
    options.time_limit.FromMilliseconds(int(1000 * seconds))

    def search() -> list[int]:
        solution, indices = model.SolveWithParameters(options), [model.Start(0)]
        while len(indices) < len(instance):
            indices.append(solution.Value(model.NextVar(indices[-1])))
        return [manager.IndexToNode(index) for index in indices]

    return search


def measure(solver: Solver, instance: tsp.Instance, budget: float | None, best: float) -> tuple[float, float]:
    """Percent over `best`, and seconds taken."""
    search = solver(instance, budget)
    began = time.perf_counter()
    order = search()
    seconds = time.perf_counter() - began
    return 100 * (instance.length(order) / best - 1), seconds


def known_instances(folder: Path, fewest: int, most: int) -> Iterator[tuple[tsp.Instance, int]]:
    with (folder / "optima.csv").open() as file:
        for row in csv.DictReader(file):
            if fewest <= int(row["dimension"]) <= most:
                yield tsp.read(folder / f"{row['name']}.tsp"), int(row["optimum"])


def run_tsplib(arguments: argparse.Namespace) -> None:
    """One millisecond a city, and at least a second."""
    solvers = {"ptr_fast": ours} | ({"fast-tsp": fast_tsp} if arguments.peer else {})
    gaps = defaultdict(list)
    for instance, optimum in known_instances(arguments.data, *arguments.cities):
        cells = []
        for name, solver in solvers.items():
            gap, seconds = measure(solver, instance, max(1.0, len(instance) / 1000), optimum)
            gaps[name].append(gap)
            cells.append(f"{name} {gap:.3f}% in {seconds:.2f} s")
        print(f"{instance.name:12}", *cells, sep="  ", flush=True)
    print(f"{'mean':12}", *(f"{name} {fmean(values):.4f}%" for name, values in gaps.items()), sep="  ")


def run_uniform(arguments: argparse.Namespace) -> None:
    for seed in range(arguments.instances):
        instance = tsp.Instance(np.random.default_rng(seed).random((arguments.cities, 2)))
        for limit in arguments.seconds:
            gap, seconds = measure(ours, instance, limit, UNIFORM_MEANS[arguments.cities])
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
            print(
                f"seed {seed}  limit {limit}  {gap:+.3f}% in {seconds:.2f} s  peak {peak:.2f} GiB", flush=True
            )


def run_batch(arguments: argparse.Namespace) -> None:
    for cities in (20, 50, 100):
        points = np.random.default_rng(0).random((100, cities, 2))
        instances = [tsp.Instance(item) for item in points]
        best = [tsp.solve(instance, initial_tour=range(cities)).length for instance in instances]
        for kicks in (1, 2):
            began = time.perf_counter()
            tours = tsp.solve_batch(points, kicks_per_city=kicks, threads=1)
            milliseconds = 1000 * (time.perf_counter() - began) / len(points)
            ratios = np.divide(list(map(tsp.Instance.length, instances, tours)), best)
            print(
                f"{cities} cities  {kicks} kicks a city  {100 * (ratios.mean() - 1):.3f}% in {milliseconds:.2f} ms"
            )


def run_plot(arguments: argparse.Namespace) -> None:
    from matplotlib.figure import Figure

    budgets = {
        "ptr_fast": (ours, [0.01, 0.03, 0.1, 0.3, 1]),
        "fast-tsp": (fast_tsp, [0.03, 0.1, 0.3, 1, 3]),
        "LKH (elkai, one run)": (lkh, [1]),
        "OR-Tools": (or_tools, [1, 4]),
    }
    instances = list(known_instances(arguments.data, *arguments.cities))
    figure = Figure(figsize=(6.4, 4), dpi=110, layout="constrained")
    axes = figure.subplots()
    for name, (solver, steps) in budgets.items():
        results = [[measure(solver, instance, step, best) for instance, best in instances] for step in steps]
        gaps, seconds = np.mean(results, axis=1).T
        print(
            name,
            *(f"{gap:.3f}% in {taken:.2f} s" for gap, taken in zip(gaps, seconds, strict=True)),
            sep="  ",
        )
        axes.plot(seconds, gaps, "o-", label=name, clip_on=False)
    axes.set_yscale("symlog", linthresh=0.01)
    title = "Mean of " + ", ".join(instance.name for instance, _ in instances)
    axes.set(xscale="log", xlabel="seconds", ylabel="percent over the optimum", ylim=(0, 30), title=title)
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(arguments.out)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data", type=Path, default=Path("../shared/data/tsplib"), help="TSPLIB with optima.csv"
    )
    commands = parser.add_subparsers(required=True)

    def command(name: str, run: Callable[[argparse.Namespace], None]) -> argparse.ArgumentParser:
        subparser = commands.add_parser(name)
        subparser.set_defaults(run=run)
        return subparser

    tsplib, uniform, plot = (
        command("tsplib", run_tsplib),
        command("uniform", run_uniform),
        command("plot", run_plot),
    )
    command("batch", run_batch)
    for subparser in (tsplib, plot):
        subparser.add_argument("cities", type=int, nargs=2, help="the fewest and the most")
    tsplib.add_argument("--peer", action="store_true", help="also run fast-tsp")
    plot.add_argument("--out", default="docs/tsp_gaps.png")
    uniform.add_argument("cities", type=int, choices=UNIFORM_MEANS)
    uniform.add_argument("--seconds", type=float, nargs="+", default=[None], help="default: the fixed work")
    uniform.add_argument("--instances", type=int, default=1)
    arguments = parser.parse_args()
    arguments.run(arguments)


if __name__ == "__main__":
    main()
