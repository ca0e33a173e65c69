"""docs/tsp.md: gaps on very large uniform instances."""

import resource
from statistics import fmean

from benchmarks.results._tables import markdown, publish
from benchmarks.results._tours import label, measure, ours, uniform

# Cities, instances and seconds. The largest comes last, so the process's peak memory is its own.
RUNS = [(100_000, 1, [0.5, 2, 11, 30]), (100_000, 3, [60]), (1_000_000, 1, [3, 110, 300])]


def main() -> None:
    rows = []
    for cities, count, limits in RUNS:
        cases = uniform(cities, count)
        gaps = [fmean(measure(ours, case, limit)[0] for case in cases) for limit in limits]
        rows.append([label(cases), " / ".join(map(str, limits)), " / ".join(f"{gap:.2f}" for gap in gaps)])
    rows[-1][-1] += f", in {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.1f} GiB"
    publish("tsp uniform", markdown(["Instances", "Seconds", "Gap"], rows, labels=1), __file__)


if __name__ == "__main__":
    main()
