"""Rows of formatted figures as a table in the docs."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from tabulate import tabulate

from benchmarks import report


def markdown(headers: Sequence[str], rows: Sequence[Sequence[object]], labels: int) -> str:
    """The first `labels` columns are text, and the rest are figures."""
    alignment = ["left"] * labels + ["right"] * (len(headers) - labels)
    # A tour may beat its reference by a hair, which would show as -0.00.
    cells = [[re.sub(r"^-(?=0\.0+\b)", "", str(cell)) for cell in row] for row in rows]
    return tabulate(cells, headers, "pipe", colalign=alignment, disable_numparse=True)


def publish(name: str, text: str, program: str, peers: Iterable[str] = ()) -> None:
    """`program` is the `__file__` that measured it."""
    print(f"\n{name}\n{text}")
    report.write_table(name, text, Path(program).stem, peers)
