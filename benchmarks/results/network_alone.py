"""docs/tsp-network.md: the network without polish."""

from statistics import fmean

from benchmarks.results._network import warm_network
from benchmarks.results._tables import markdown, publish
from benchmarks.results._tours import label, tsplib, uniform

# Each ends with its limits in µs a city, where None is the fixed work.
UNIFORM = [(1000, 12, [100, 300]), (10_000, 6, [100, None]), (10_000, 3, [1000]), (100_000, 2, [100])]
TSPLIB = (1000, 100_000, [100, None])


def main() -> None:
    known = (tsplib(*TSPLIB[:2]), TSPLIB[2])
    runs = [*((uniform(cities, count), limits) for cities, count, limits in UNIFORM), known]
    solve, rows = warm_network(), []
    for cases, limits in runs:
        for limit in limits:
            tours = [solve(case.instance, polish=False, time_limit=case.time_limit(limit)) for case in cases]
            first = fmean(case.gap(tour.stages[0].length) for case, tour in zip(cases, tours, strict=True))
            last = fmean(case.gap(tour.length) for case, tour in zip(cases, tours, strict=True))
            seconds = [tour.seconds for tour in tours]
            taken = (
                f"{min(seconds):.1f} to {max(seconds):.1f}" if cases is known[0] else f"{fmean(seconds):.1f}"
            )
            budget = f"{limit:,} µs a city" if limit else f"no limit ({taken} s)"
            rows.append([label(cases), budget, f"{first:.1f}", f"{last:.2f}"])
    headers = ["Instances", "Time", "First decoding", "In the end"]
    publish("network alone", markdown(headers, rows, labels=2), __file__)


if __name__ == "__main__":
    main()
