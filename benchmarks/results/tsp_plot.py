"""docs/tsp.md: the gap against time, beside other solvers."""

import numpy as np
from matplotlib.figure import Figure

from benchmarks.report import DOCS
from benchmarks.results._peers import fast_tsp, lkh, or_tools
from benchmarks.results._tables import publish
from benchmarks.results._tours import measure, ours, tsplib
from ptr_fast.files import atomic_path

CITIES = (1002, 1173)
BUDGETS = {
    "ptr_fast": (ours, [0.01, 0.03, 0.1, 0.3, 1]),
    "fast-tsp": (fast_tsp, [0.03, 0.1, 0.3, 1, 3]),
    "LKH (elkai, one run)": (lkh, [1]),
    "OR-Tools": (or_tools, [1, 4]),
}


def main() -> None:
    cases = tsplib(*CITIES)
    figure = Figure(figsize=(6.4, 4), dpi=110, layout="constrained")
    axes = figure.subplots()
    for name, (solver, budgets) in BUDGETS.items():
        gaps, seconds = np.mean(
            [[measure(solver, case, budget) for case in cases] for budget in budgets], 1
        ).T
        axes.plot(seconds, gaps, "o-", label=name, clip_on=False)
    axes.set_yscale("symlog", linthresh=0.01)
    title = "Mean of " + ", ".join(case.instance.name for case in cases)
    axes.set(xscale="log", xlabel="seconds", ylabel="percent over the optimum", ylim=(0, 30), title=title)
    axes.grid(alpha=0.3)
    axes.legend()
    with atomic_path(DOCS / "tsp_gaps.png") as draft:
        figure.savefig(draft)
    publish("tsp plot", "![Gap against time](tsp_gaps.png)", __file__, ["fast-tsp", "elkai", "ortools"])


if __name__ == "__main__":
    main()
