"""docs/tasks.md: the shipped TSP model on uniform instances."""

import ptr_fast as pf
from benchmarks.results._tables import markdown, publish

INSTANCES = {10: 10_000, 20: 3000, 50: 1000}
# Mean lengths, from Vinyals, Fortunato and Jaitly (2015).
PAPER = {10: 2.88, 20: 3.88, 50: 6.09}


def main() -> None:
    rows = []
    for n, count in INSTANCES.items():
        [result] = pf.tasks.tsp.evaluate(pf.load("tsp"), sizes=n, count=count)
        lengths = [f"{result[name]:.3f}" for name in ("length", "reference_length")]
        rows.append([n, f"{count:,}", *lengths, f"{result['gap_percent']:.2f}", PAPER[n]])
    headers = ["n", "Instances", "Mean length", "Reference", "Gap, %", "Paper"]
    publish("task lengths", markdown(headers, rows, labels=0), __file__)


if __name__ == "__main__":
    main()
