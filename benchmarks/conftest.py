"""`pytest benchmarks` runs the cases; benchmarks/report.py turns their results into the docs' tables."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import pytest
import torch

from ptr_fast.bench import OURS, Comparison, Measurement, measure, tables

Compare = Callable[..., Measurement]
_measurements: list[Measurement] = []


@pytest.fixture
def compare(benchmark: Any) -> Iterator[Compare]:
    """compare(table, comparison, **options of measure) files a row under the table of that name in the docs."""

    def run(table: str, comparison: Comparison, **options: Any) -> Measurement:
        if benchmark.disabled:  # --benchmark-disable: only check that the contenders agree
            options = {"rounds": 1}
        measurement = measure(comparison, **options)
        benchmark.group = table
        benchmark.extra_info.update(dataclasses.asdict(measurement))
        # The plugin times one function, which serves its --benchmark-compare. Ratios come from `measure`.
        benchmark.pedantic(comparison.contenders[OURS], rounds=1 if measurement.seconds[OURS] > 0.1 else 5)
        _measurements.append(measurement)
        return measurement

    torch.manual_seed(0)
    yield run


def pytest_terminal_summary(terminalreporter: Any) -> None:
    if _measurements:
        terminalreporter.write_line(tables.table(_measurements))
