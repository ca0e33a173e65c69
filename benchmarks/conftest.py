"""`pytest benchmarks` runs the timed cases, and with --write-docs rewrites their tables."""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pytest
import torch

from benchmarks import report
from ptr_fast.bench import OURS, Comparison, Measurement, measure, tables

Compare = Callable[..., Measurement]
_tables: dict[tuple[Any, str], list[Measurement]] = defaultdict(list)  # by module and name
_written: dict[tuple[Any, str], str] = {}  # tables of other kinds
_incomplete: set[str] = set()  # modules with a case that failed or was skipped


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--write-docs", action="store_true", help="rewrite the tables of the files that ran whole"
    )


def pytest_configure(config: pytest.Config) -> None:
    if config.option.write_docs and (config.option.benchmark_disable or "::" in "".join(config.args)):
        raise pytest.UsageError("--write-docs needs whole files, timed")


def pytest_deselected(items: list[pytest.Item]) -> None:
    _incomplete.update(item.path.stem for item in items)


def pytest_runtest_logreport(report: pytest.TestReport) -> None:
    if not report.passed:
        _incomplete.add(Path(report.location[0]).stem)


@pytest.fixture
def compare(benchmark: Any, request: pytest.FixtureRequest) -> Iterator[Compare]:
    """compare(table, comparison, **options of measure) files a row under the table of that name in the docs."""

    def run(table: str, comparison: Comparison, **options: Any) -> Measurement:
        if benchmark.disabled:  # --benchmark-disable: only check that the contenders agree
            options = {"rounds": 1}
        measurement = measure(comparison, **options)
        benchmark.group = table
        benchmark.extra_info.update(dataclasses.asdict(measurement))
        # The plugin times one function, which serves its --benchmark-compare. Ratios come from `measure`.
        benchmark.pedantic(comparison.contenders[OURS], rounds=1 if measurement.seconds[OURS] > 0.1 else 5)
        _tables[request.module, table].append(measurement)
        return measurement

    torch.manual_seed(0)
    yield run


@pytest.fixture
def publish(request: pytest.FixtureRequest) -> Callable[[str, str], None]:
    """publish(name, table) files a whole Markdown table."""
    return lambda name, table: _written.update({(request.module, name): table})


def pytest_terminal_summary(terminalreporter: Any, exitstatus: int, config: pytest.Config) -> None:
    writing = config.option.write_docs and exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED)
    for (module, name), table in (
        _written | {key: tables.table(rows) for key, rows in _tables.items()}
    ).items():
        stem = Path(module.__file__).stem
        terminalreporter.write_line(f"\n{name}\n{table}")
        if writing and stem not in _incomplete:
            report.write_table(name, table, stem.removeprefix("test_"), getattr(module, "PEERS", ()))
    if writing:
        report.draw_headlines(m for measurements in _tables.values() for m in measurements)
