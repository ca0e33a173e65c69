"""docs/tsp.md: gaps on TSPLIB at 1 ms a city, and at least a second."""

from collections.abc import Sequence
from statistics import fmean

from benchmarks.results._peers import fast_tsp
from benchmarks.results._tables import markdown, publish
from benchmarks.results._tours import Case, Solver, label, measure, ours, tsplib

LARGE, MICROSECONDS = 1000, 1000
GROUPS = [(1, 999), (1000, 5000), (5001, 20_000), (20_001, 100_000)]
WITH_PEER = (1000, 5000)
TUNED_ON = {"pcb1173", "rl1304", "nrw1379", "u1817", "pr2392", "fnl4461", "pla85900"}


def gaps_of(solver: Solver, cases: Sequence[Case]) -> dict[str, float]:
    least = 1e-6 * MICROSECONDS * LARGE
    return {c.instance.name: measure(solver, c, max(least, c.time_limit(MICROSECONDS)))[0] for c in cases}


def mean(gaps: dict[str, float]) -> str:
    return f"{fmean(gaps.values()):.3f}" if any(gaps.values()) else "0 on every one"


def main() -> None:
    rows, large = [], {}
    for group in GROUPS:
        cases = tsplib(*group)
        gaps = gaps_of(ours, cases)
        rows.append([label(cases), mean(gaps), mean(gaps_of(fast_tsp, cases)) if group == WITH_PEER else ""])
        if group[0] >= LARGE:
            large |= gaps
    unseen = {name: gap for name, gap in large.items() if name not in TUNED_ON}
    rows.append([f"all {len(large)} from {LARGE:,} cities", mean(large), ""])
    rows.append([f"the {len(unseen)} of those not tuned on", mean(unseen), ""])
    publish("tsp tsplib", markdown(["Instances", "Gap", "fast-tsp"], rows, labels=1), __file__, ["fast-tsp"])


if __name__ == "__main__":
    main()
