"""A list of numbers as people type or export it: in a row, in a column, or as one column of a table."""

import csv
import os
import re

import numpy as np

from ptr_fast.files import naming, read_text
from ptr_fast.tsp.cells import Row, Table, is_number

_AMBIGUOUS = (
    "its commas could be decimal marks or separators: use decimal points, or put a header above the columns"
)


def read_numbers(path: str | os.PathLike[str], column: str | None = None) -> tuple[np.ndarray, list[str]]:
    """The numbers, and how each is spelt. `column` is a title, or a number from 1."""
    with naming(path):
        table = _table(read_text(path))
        if (
            column is None
            and all(is_number(cell) for row in table.rows for cell in row)
            and _is_a_list(table)
        ):
            lines = [line for line, row in zip(table.lines, table.rows, strict=True) for _ in row]
            table = Table(None, [(cell,) for row in table.rows for cell in row], lines, table.delimiter)
        chosen = _only_column(table) if column is None else _column_called(table, column)
        return table.numbers(chosen), table.cells(chosen)


def _table(text: str) -> Table:
    lines = [
        (n, line.strip("[]() ")) for n, line in enumerate(text.split("\n"), 1) if line.strip(',;[]() \t"')
    ]
    lines = [(n, line) for n, line in lines if not line.startswith("#")]
    # A separator that only trails, as after a spreadsheet's empty column, still tells what a comma is.
    last = "\n".join(line for _, line in lines[-1:] + lines[1:-1][-100:])
    delimiter = next((d for d in ("\t", ";", "|", ", ") if d in last), None)
    if delimiter is None:
        spaced = " " in last and all(is_number(word) for word in lines[-1][1].split())
        delimiter = " " if spaced or "," not in last else ","
    try:
        rows = [(n, _cells(line, delimiter[0])) for n, line in lines]
    except csv.Error as error:
        raise ValueError(str(error)) from None
    numeric = {i for _, row in rows[-1:] for i, cell in enumerate(row) if is_number(cell)}
    first = next((i for i, (_, row) in enumerate(rows) if _fits(row, rows[-1][1], numeric)), None)
    if first is None:
        raise ValueError(f"line {rows[-1][0]}: expected a number" if rows else "found no numbers")
    # Whatever follows a header with a title for each column is data, however damaged.
    first = next((i + 1 for i in range(first) if len(rows[i][1]) == len(rows[first][1]) > 1), first)
    header, body = rows[first - 1][1] if first else None, rows[first:]
    if header and re.match(r"[-+]?[.,]?\d", header[0]):
        raise ValueError(f"line {rows[first - 1][0]} is neither a header nor like the lines below it")
    could_be_decimals = (
        delimiter == "," and len(body) > 1 and all(is_number(",".join(row)) for _, row in body)
    )
    if could_be_decimals and any(len(row) > 1 for _, row in body) and len(header or ()) < 2:
        if header is None or any(len(row) > 2 for _, row in body):
            raise ValueError(_AMBIGUOUS)
        body = [(n, (",".join(row),)) for n, row in body]
    return Table(header, [row for _, row in body], [n for n, _ in body], delimiter[0])


def _cells(line: str, delimiter: str) -> Row:
    cells = [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]
    while cells and not cells[-1]:
        cells.pop()
    return tuple(cells)


def _fits(row: Row, last: Row, numeric: set[int]) -> bool:
    """Whether a row has numbers where the last one has. A title such as "Prices 2024" has not."""
    if len(numeric) == len(last):
        return bool(row) and all(map(is_number, row))
    return bool(numeric) and len(row) > max(numeric) and all(is_number(row[i]) for i in numeric)


def _is_a_list(table: Table) -> bool:
    """One row, one column, or rows of several lengths without titles."""
    widths = set(map(len, table.rows))
    return widths == {1} or (
        (len(table.rows) == 1 or len(widths) > 1) and len(table.header or ()) != max(widths)
    )


def _only_column(table: Table) -> int:
    columns = [i for i, cell in enumerate(table.rows[-1]) if is_number(cell)]
    if len(columns) == 2 and table.header is not None:
        first = table.numbers(columns[0])
        columns = columns[1:] if first[0] in (0, 1) and (np.diff(first) == 1).all() else columns
    if len(columns) > 1:
        raise ValueError(f"there are {len(columns)} columns of numbers: choose one with --column")
    for line, row in zip(table.lines, table.rows, strict=True):
        if len(row) > len(table.header or table.rows[0]) and len(row) > len(table.rows[0]):
            raise ValueError(f"line {line} has more cells than the lines above it")
    return columns[0]


def _column_called(table: Table, name: str) -> int:
    titled = [i for i, title in enumerate(table.header or ()) if title.casefold() == name.strip().casefold()]
    if len(titled) == 1:
        return titled[0]
    if not titled and name.isdecimal() and 1 <= int(name) <= len(table.rows[0]):
        return int(name) - 1
    raise ValueError(
        f"no single column is called {name!r}; give a title, or a number from 1 to {len(table.rows[0])}"
    )
