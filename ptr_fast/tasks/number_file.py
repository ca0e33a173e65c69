"""A list of numbers as people type or export it: in a row, in a column, or as one column of a table."""

import csv
import itertools
import os
import re
from collections import Counter

import numpy as np

from ptr_fast.files import naming, read_text
from ptr_fast.tsp.cells import SAMPLE_ROWS, Row, Table, is_number
from ptr_fast.tsp.table import ends_in_total

Lines = list[tuple[int, Row]]

_LITERAL = re.compile(
    r"\s*(?:[^\W\d][\w ]*[=:]\s*)?(?:(?:[\w.]+\()?[\[{]([^\[\]{}]*)[\]}]\)?|\(([^()]*,[^()]*)\));?\s*"
)
_LABELLED_LINE = re.compile(r"\s*[^\W\d][\w ]*[=:]([^\n:=]*)\s*")
_DAMAGED_NUMBER = re.compile(r"\W*\d.*|#.*|\W+|n/?a|null|none|missing", re.I)


def read_numbers(path: str | os.PathLike[str], column: str | None = None) -> tuple[np.ndarray, list[str]]:
    """The numbers, and how each is spelt. `column` is a title, or a number from 1."""
    with naming(path):
        text = read_text(path)
        if literal := _LITERAL.fullmatch(text) or _LABELLED_LINE.fullmatch(text):
            text = " ".join(literal[literal.lastindex or 0].split())
        table = _table(text)
        if column is None and _is_a_list(table):
            lines = [line for line, row in zip(table.lines, table.rows, strict=True) for _ in row]
            table = Table(None, [(cell,) for row in table.rows for cell in row], lines, table.delimiter)
        chosen = _only_column(table) if column is None else _column_called(table, column)
        if ends_in_total(table, [chosen]):
            del table.rows[-1], table.lines[-1]
        values, cells = table.numbers(chosen), table.cells(chosen)
        _check_none_are_merged(table, chosen, values)
        return values, cells


def _table(text: str) -> Table:
    lines = [
        (n, line)
        for n, line in enumerate(text.split("\n"), 1)
        if line.strip(',; \t"') and not line.startswith(("# ", "```"))
    ]
    delimiter = _delimiter([line.strip(" ") for _, line in lines[-SAMPLE_ROWS:] if re.search(r"\d", line)])
    try:
        header, body = _header_and_body([(n, _cells(line, delimiter)) for n, line in lines])
    except csv.Error as error:
        raise ValueError(str(error)) from None
    # "3,1" and "1 200" may each be one number or two.
    whole = r"-?\d+,\d+|[^,]*" if delimiter == "," else r"-?\d{1,3}( \d{3})+([.,]\d+)?|\S*"
    may_be_whole = all(
        re.fullmatch(whole, delimiter.join(row)) and all(map(is_number, row)) for _, row in body
    )
    is_split = delimiter in (",", " ") and len(body) > 1 and any(len(row) > 1 for _, row in body)
    if is_split and may_be_whole and len(header or ()) < 2:
        if header is None:
            raise ValueError(
                f"{delimiter!r} could be part of the numbers or stand between columns: put a header above them"
            )
        body = [(n, (delimiter.join(row),)) for n, row in body]
    # A semicolon tells a Table that commas are decimal marks, but a typed list may hold "1,200; 950".
    told = "\t" if delimiter == ";" and len(body) == 1 and "." not in text else delimiter
    return Table(header, [row for _, row in body], [n for n, _ in body], told)


def _delimiter(lines: list[str]) -> str:
    for delimiter in ("\t", ";", "|", ", "):
        if 2 * sum(delimiter in line for line in lines) >= len(lines):
            return delimiter
    if any(" " in line.strip() for line in lines[-1:]) and all(map(is_number, lines[-1].split())):
        return " "
    return "," if any("," in line for line in lines[len(lines) > 1 :]) else " "


def _cells(line: str, delimiter: str) -> Row:
    if delimiter == ", ":  # commas without a space after them belong to the numbers
        line, delimiter = re.sub(r", |(?<=\D),", "\t", line).rstrip(","), "\t"
    cells = [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]
    while cells and not cells[-1]:
        cells.pop()
    if delimiter == " " and any(map(is_number, cells)):  # the words of a name are one cell
        runs = itertools.groupby(cells, is_number)
        cells = [cell for numeric, run in runs for cell in (run if numeric else [" ".join(run)])]
    return tuple(cells)


def _header_and_body(rows: Lines) -> tuple[Row | None, Lines]:
    """Whatever could be data starts the body, so that damage is reported and not skipped as a title."""
    numbered = [row for _, row in rows if any(map(is_number, row))]
    if not numbered:
        raise ValueError("found no numbers")
    width = Counter(map(len, reversed(numbered))).most_common(1)[0][0]
    only_numbers = all(is_number(cell) for row in numbered[1:] or numbered for cell in row)
    for first, (_, row) in enumerate(rows):
        count = sum(map(is_number, row))
        header_follows = any(
            len(r) == width and not any(map(is_number, r)) for _, r in rows[first + 1 : first + 2]
        )
        is_title = (
            count == 1
            and row[0][:1].isalpha()
            and not is_number(row[0])
            and ((only_numbers and first == 0) or header_follows)
        )
        if (count and not is_title) or (row and all(map(_DAMAGED_NUMBER.fullmatch, row))):
            break
        if not count and len(row) == width > 1:
            return row, rows[first + 1 :]
    header = rows[first - 1][1] if first else None
    if header and width == 1 and not any(map(is_number, header)) and len(rows[first][1]) == 1:
        header = (" ".join(header),)
    return header, rows[first:]


def _is_a_list(table: Table) -> bool:
    """One row, one column, or rows of several lengths without a title for each column."""
    widths = set(map(len, table.rows))
    untitled = len(table.header or ()) != max(widths) and all(is_number(row[0]) for row in table.rows[:1])
    return widths == {1} or (untitled and (len(table.rows) == 1 or len(widths) > 1))


def _only_column(table: Table) -> int:
    counts = Counter(i for row in table.rows[:SAMPLE_ROWS] for i, cell in enumerate(row) if is_number(cell))
    columns = sorted(i for i, count in counts.items() if 2 * count >= max(counts.values()))
    if len(columns) == 2 and table.header is not None:
        first = table.numbers(columns[0])
        columns = columns[1:] if first[0] in (0, 1) and (np.diff(first) == 1).all() else columns
    if len(columns) != 1:
        raise ValueError(f"there are {len(columns)} columns of numbers: choose one with --column")
    for line, row in zip(table.lines, table.rows, strict=True):
        if len(row) > max(len(table.header or ()), len(table.rows[0])):
            raise ValueError(f"line {line} has more cells than the lines above it")
    years = [bool(re.fullmatch(r"(19|20)\d\d", cell)) for cell in table.cells(columns[0])]
    if table.header is None and len(table.rows[0]) > 1 and years[0] and len(years) > 1 and not any(years[1:]):
        raise ValueError(f"line {table.lines[0]} could be a header or data: put words above the columns")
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


def _check_none_are_merged(table: Table, column: int, values: np.ndarray) -> None:
    """Numbers that differ beyond the sixteenth digit would pass for equal, in any order."""
    digits_of: dict[float, str] = {}
    for row, (value, cell) in enumerate(zip(values.tolist(), table.cells(column), strict=True)):
        digits = re.sub(r"\D", "", cell.lower().partition("e")[0]).strip("0")
        if digits_of.setdefault(value, digits) != digits:
            raise table.error(
                row, column, "differs from an earlier number only beyond 16 digits: subtract an offset"
            )
