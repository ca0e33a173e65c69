"""docs/tasks.md: the shipped models for sorting, hulls and triangulations."""

import ptr_fast as pf
from benchmarks.results._tables import markdown, publish
from ptr_fast.tasks import module_of

# The instances to test for each n.
TESTS = {
    "sort": dict.fromkeys([10, 50, 200], 2000),
    "hull": dict.fromkeys([5, 10, 50, 200, 500], 2000),
    "delaunay": dict.fromkeys([5, 10, 20], 2000) | {50: 200},
}
# Accuracy in percent, from Vinyals, Fortunato and Jaitly (2015).
PAPER = {("hull", 50): 72.6, ("hull", 200): 22.1, ("delaunay", 5): 80.7, ("delaunay", 10): 22.6}
COVERED = {"hull": "{area_percent:.3f}", "delaunay": "{triangles_covered_percent:.1f}"}


def main() -> None:
    rows = []
    for task, tests in TESTS.items():
        for n, count in tests.items():
            [result] = module_of(task).evaluate(pf.load(task), sizes=n, count=count)
            print(task, result, flush=True)
            accuracy, covered = f"{result['accuracy_percent']:.1f}", COVERED.get(task, "").format(**result)
            rows.append([f"`{task}`", n, f"{count:,}", accuracy, PAPER.get((task, n), ""), covered])
    headers = ["Task", "n", "Instances", "Accuracy, %", "Paper", "Covered, %"]
    publish("task accuracy", markdown(headers, rows, labels=1), __file__)


if __name__ == "__main__":
    main()
