"""Trains and scores a summariser on one of the data sets."""

from typing import Any

from benchmarks.results._commands import Run, train_and_test
from benchmarks.results._data import data_or_skip

ROUGE = {"ROUGE-1": "rouge1", "ROUGE-2": "rouge2", "ROUGE-L": "rougeL"}


def run_on(name: str, training: str, testing: str = "") -> Run:
    """Its results are the model's, then the first sentence's."""
    train, test = (data_or_skip(f"summaries/{name}.{split}.jsonl.gz") for split in ("train", "test"))
    return train_and_test(
        "summarize", ["--data", train, *training.split()], ["--data", test, *testing.split()]
    )


def rouge(result: dict[str, Any]) -> list[str]:
    return [f"{result[key]:.1f}" for key in ROUGE.values()]
