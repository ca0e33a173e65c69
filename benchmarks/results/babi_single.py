"""docs/babi.md: models of one task."""

import torch

from benchmarks.results._stories import run_on
from benchmarks.results._tables import markdown, publish

STEPS = {"--task 1": 1000, "--task 1 --size 10k": 500, "--task 2 --size 10k": 2000}


def main() -> None:
    torch.set_num_threads(1)
    rows = []
    for selection, steps in STEPS.items():
        _, seconds, [result] = run_on(selection, f"--steps {steps}")
        rows.append([f"`{selection} --steps {steps}`", f"{result['error_percent']:.1f}", f"{seconds:.0f} s"])
    publish("babi single", markdown(["Options", "Test error", "Time"], rows, labels=1), __file__)


if __name__ == "__main__":
    main()
