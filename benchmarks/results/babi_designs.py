"""docs/babi.md: each design, as one model for all tasks."""

import torch

from benchmarks.results._stories import run_on
from benchmarks.results._tables import markdown, publish

DESIGNS = ["described", "end-to-end", "gated", "recency", "copying", "pointing"]
STEPS, LONG_STEPS, PASSING_ERROR = 2000, 8000, 5


def column(options: str) -> dict[str, str]:
    _, seconds, (*tasks, mean) = run_on("", options)
    passed = sum(task["error_percent"] <= PASSING_ERROR for task in tasks)
    return {task["task"]: f"{task['error_percent']:.1f}" for task in tasks} | {
        "**mean**": f"{mean['error_percent']:.1f}",
        f"**tasks at or under {PASSING_ERROR}%**": str(passed),
        "minutes of training on one core": f"{seconds / 60:.1f}",
    }


def main() -> None:
    torch.set_num_threads(1)
    runs = {design: f"--steps {STEPS} --design {design}" for design in DESIGNS}
    runs[f"**pointing, {LONG_STEPS:,} steps**"] = f"--steps {LONG_STEPS}"
    columns = list(map(column, runs.values()))
    rows = [[name, *(cells[name] for cells in columns)] for name in columns[0]]
    publish("babi designs", markdown(["Task", *runs], rows, labels=1), __file__)


if __name__ == "__main__":
    main()
