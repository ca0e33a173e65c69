"""docs/tasks.md: the shipped TSP model on TSPLIB, without polish."""

from benchmarks.results._tables import markdown, publish
from benchmarks.results._tours import tsplib
from ptr_fast import tsp

NAMES = ["att48", "berlin52", "eil76", "kroA100", "kroC100", "eil101"]
BEAMS = {"Greedy": 1, "Beam 16": 16, "Beam 128": 128}


def main() -> None:
    cases, rows = {case.instance.name: case for case in tsplib(48, 101)}, []
    for name in NAMES:
        tours = [tsp.solve(cases[name].instance, model="tsp", beam=k, polish=False) for k in BEAMS.values()]
        rows.append([name, *(f"{cases[name].gap(tour.length):.1f}" for tour in tours)])
    publish("task tsplib", markdown(["Instance", *BEAMS], rows, labels=1), __file__)


if __name__ == "__main__":
    main()
