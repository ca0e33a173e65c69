"""docs/tsp-network.md: what the network's start is worth to the polish."""

from statistics import fmean

from benchmarks.results._network import warm_network
from benchmarks.results._tables import markdown, publish
from benchmarks.results._tours import label, tsplib, uniform
from ptr_fast import tsp

# Each ends with its limits in µs a city.
TSPLIB = (1000, 6000, [100, 500])
UNIFORM = (100_000, 1, [100])


def main() -> None:
    runs = [(tsplib(*TSPLIB[:2]), TSPLIB[2]), (uniform(*UNIFORM[:2]), UNIFORM[2])]
    solvers, rows = {"Greedy start": tsp.solve, "Network start": warm_network()}, []
    for cases, limits in runs:
        for limit in limits:
            gaps = [
                fmean(
                    case.gap(solve(case.instance, time_limit=case.time_limit(limit)).length) for case in cases
                )
                for solve in solvers.values()
            ]
            rows.append([label(cases), f"{limit} µs", *(f"{gap:.3f}" for gap in gaps)])
    publish("network polish", markdown(["Instances", "Time a city", *solvers], rows, labels=2), __file__)


if __name__ == "__main__":
    main()
