"""Trains and tests an entity memory network on bAbI."""

from benchmarks.results._commands import Run, train_and_test
from benchmarks.results._data import data_or_skip


def run_on(selection: str, training: str) -> Run:
    """`selection` is the flags that choose the tasks, for both commands."""
    data = ["--data", data_or_skip("babi/babi_v1.2_en.tar.gz"), *selection.split()]
    return train_and_test("babi", [*data, *training.split()], data)
