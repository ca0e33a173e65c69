"""The figures of docs/tsp-network.md: the network without polish, and what it is worth to the polish."""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import fmean

import numpy as np
from tsp_gaps import UNIFORM_MEANS, known_instances

import ptr_fast as pf
from ptr_fast import tsp


def instances(arguments: argparse.Namespace) -> Iterator[tuple[tsp.Instance, float]]:
    """Each with the length to compare with."""
    if arguments.tsplib:
        yield from known_instances(arguments.data, *arguments.tsplib)
    for seed in range(arguments.instances if arguments.uniform else 0):
        points = np.random.default_rng(seed).random((arguments.uniform, 2))
        instance = tsp.Instance(points, name=f"seed {seed}")
        # A small instance strays far from the mean, and the polish all but solves it.
        yield instance, tsp.solve(instance).length if len(instance) < 10_000 else UNIFORM_MEANS[len(instance)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mode", choices=["alone", "ablation"])
    parser.add_argument(
        "microseconds", type=float, nargs="+", help="time limits for each city; 0 for the fixed work"
    )
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--uniform", type=int, choices=UNIFORM_MEANS)
    source.add_argument("--tsplib", type=int, nargs=2, help="the fewest and the most cities")
    parser.add_argument("--instances", type=int, default=3)
    parser.add_argument(
        "--data", type=Path, default=Path("../shared/data/tsplib"), help="TSPLIB with optima.csv"
    )
    parser.add_argument("--model", default="tsp-large")
    arguments = parser.parse_args()

    with_network = partial(tsp.solve, model=pf.load(arguments.model))
    with_network(np.random.default_rng(0).random((200, 2)))
    if arguments.mode == "alone":
        solvers = {"network": partial(with_network, polish=False)}
    else:
        solvers = {"default": tsp.solve, "network start": with_network}
    results = defaultdict(list)
    for instance, best in instances(arguments):
        for microseconds in arguments.microseconds:
            for name, solver in solvers.items():
                tour = solver(instance, time_limit=1e-6 * microseconds * len(instance) or None)
                first, last = (100 * (length / best - 1) for length in (tour.stages[0].length, tour.length))
                results[microseconds, name].append((first, last, 1e6 * tour.seconds / len(instance)))
                gaps = f"{tour.stages[0].name}: {first:.2f}%, then {last:.3f}% in {tour.seconds:.3f} s"
                print(f"{instance.name:10} {name:14} {gaps}", flush=True)
    for (microseconds, name), rows in results.items():
        first, last, taken = map(fmean, zip(*rows, strict=True))
        print(
            f"mean, limit {microseconds:g}: {name:14} {first:.2f}%, then {last:.3f}% in {taken:.0f} µs a city"
        )


if __name__ == "__main__":
    main()
