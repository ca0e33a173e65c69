"""docs/tasks.md: architectures on hulls, and ways of feeding on sorting, at an equal small budget."""

import statistics
import tempfile
from typing import Any

import torch

import ptr_fast as pf
from benchmarks.results._tables import markdown, publish
from ptr_fast.tasks import task_named

SEEDS, STEPS, TEST_INSTANCES = (0, 1, 2), 1000, 2000
COMMON = {"sizes": [10], "hidden_size": 64, "batch_size": 64}
PAPERS = {"encoder": "lstm", "relative": 0}
RUNS: list[tuple[str, str, dict[str, Any]]] = [
    ("hull", "PointerNet", PAPERS),
    ("hull", "sequence-to-sequence", {"architecture": "seq2seq"}),
    ("hull", "sequence-to-sequence with attention", {"architecture": "seq2seq-attention"}),
    ("hull", "PointerNet with `relative=1`", PAPERS | {"relative": 1}),
    ("sort", "teacher forcing", PAPERS),
    ("sort", "own choices", PAPERS | {"method": "own"}),
    ("sort", "scheduled sampling", PAPERS | {"method": "scheduled"}),
]


def accuracy(name: str, options: dict[str, Any], seed: int) -> float:
    task: Any = task_named(name, **COMMON, **options)
    with tempfile.TemporaryDirectory() as folder:
        pf.train.train(task, folder, steps=STEPS, seed=seed)
        return task.evaluate(pf.load(folder), sizes=[10], count=TEST_INSTANCES, beam=1)[0]["accuracy_percent"]


def main() -> None:
    torch.set_num_threads(1)
    rows = []
    for name, label, options in RUNS:
        accuracies = [accuracy(name, options, seed) for seed in SEEDS]
        rows.append([name, label, *(f"{x:.1f}" for x in [*accuracies, statistics.mean(accuracies)])])
    headers = ["Task", "Run", *(f"Seed {seed}" for seed in SEEDS), "Mean"]
    publish("task comparisons", markdown(headers, rows, labels=2), __file__)


if __name__ == "__main__":
    main()
