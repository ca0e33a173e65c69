"""CSV and text tables of cities, as people and spreadsheets save them."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from ptr_fast.tsp.instance import Instance, Rows, check_size

_SAMPLE_ROWS = 200
_NUMBER = re.compile(r"[-+−]?((\d[\d.,'\u00a0\u202f]*\d|\d|[.,]\d+)\.?(e[-+]?\d+)?|nan|inf|infinity)", re.I)
_UNIT = re.compile(r"|:?-+:?|\(\D*\)|\[\D*\]|°[NE]?|deg(rees)?(_north|_east)?|[kcm]?m|ft|mi|px", re.I)
_WORD_START = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z]{2})(?=[A-Z][a-z])")  # stopLat, GPSLatitude
_NO_CITIES = "found no cities: expected TSPLIB, or rows with two coordinates each"
_UNCLEAR_MARK = "could have a decimal or a thousands mark: use decimal points, and no thousands marks"
_COORDINATE_NAMES = {
    "latitude": {"lat", "latitude", "latitud", "latitudine"},
    "longitude": {"lon", "lng", "long", "longitude", "longitud", "longitudine"},
    "x": {"x", "xcoord", "easting"},
    "y": {"y", "ycoord", "northing"},
    "z": {"z", "zcoord"},
}
_ID_NAMES = {"id", "index", "no", "nr", "number", "node", "city", "name", "stop", "label", "point"}

Row = tuple[str, ...]


@dataclass
class _Table:
    header: Row | None
    rows: list[Row]
    lines: list[int]
    delimiter: str

    def cells(self, column: int) -> list[str]:
        return [row[column] if column < len(row) else "" for row in self.rows]

    def columns_named(self, names: set[str]) -> list[int]:
        return _columns_named(self.header or (), names)

    def numbers(self, column: int) -> np.ndarray:
        return self.block([column])[:, 0]

    def block(self, columns: list[int]) -> np.ndarray:
        """The numbers [rows, columns]. One spelling must explain them all: "1.200" beside "3,5" is 1200."""
        cells = [cell for column in columns for cell in self.cells(column)]

        def error(index: int, cause: str) -> ValueError:
            return self.error(index % len(self.rows), columns[index // len(self.rows)], cause)

        try:
            values = np.array(cells, dtype=np.float64)
        except ValueError:
            values = self._local_numbers(cells, error)
        else:
            if self.delimiter == ";" and (grouped := _first_grouped(cells)) is not None:
                raise error(grouped, _UNCLEAR_MARK)
        if not np.isfinite(values).all():
            raise error(int(np.isfinite(values).argmin()), "is not a finite number")
        return values.reshape(len(columns), -1).T

    def _local_numbers(self, cells: list[str], error: Callable[[int, str], ValueError]) -> np.ndarray:
        """Numbers with decimal commas or grouped digits."""
        cells = [cell.strip().replace("−", "-") for cell in cells]
        readings, misfits = {}, []
        for decimal, group in ((",", "."), (".", ",")):
            digits = rf"(\d*|[1-9]\d{{0,2}}([{group}' \u00a0\u202f]\d{{3}})+)"
            spelling = re.compile(rf"[-+]?(?=[{decimal}]?\d){digits}([{decimal}]\d*)?([eE][-+]?\d+)?")
            misfit = next((row for row, cell in enumerate(cells) if not spelling.fullmatch(cell)), None)
            if misfit is None:
                plain = str.maketrans(decimal, ".", group + "' \u00a0\u202f")
                readings[decimal] = np.array([cell.translate(plain) for cell in cells], dtype=np.float64)
            else:
                misfits.append(misfit)
        if not readings:
            raise error(max(misfits), "is not a number, or is spelt unlike those before it")
        if len(readings) == 2 and self.delimiter != ";" and (differs := readings[","] != readings["."]).any():
            raise error(int(differs.argmax()), _UNCLEAR_MARK)
        return next(iter(readings.values()))

    def error(self, row: int, column: int, cause: str) -> ValueError:
        cell = self.cells(column)[row].strip()
        where = f"line {self.lines[row]}, column {column + 1}"
        return ValueError(f"{where}: {cell[:40]!r} {cause}" if cell else f"{where}: a number is missing")


def _first_grouped(cells: list[str]) -> int | None:
    """Where "1.200" stands among the likes of "950". As a decimal it would be "1.2", or they "950.000"."""
    if not all(re.fullmatch(r"\s*-?(\d{1,3}|[1-9]\d{0,2}\.\d{3})\s*", cell) for cell in cells):
        return None
    padded = (index for index, cell in enumerate(cells) if "." in cell and cell.rstrip().endswith("0"))
    return None if all("." in cell for cell in cells) else next(padded, None)


def _columns_named(header: Row, names: set[str]) -> list[int]:
    """Columns with one of `names` as their title or, failing that, as a word of it ("Lat (deg)")."""
    titles = [re.findall(r"[a-z]+", _WORD_START.sub(" ", cell).lower()) for cell in header]
    exact = [column for column, words in enumerate(titles) if "".join(words) in names]
    return exact or [column for column, words in enumerate(titles) if names.intersection(words)]


def is_matrix(array: np.ndarray) -> bool:
    """Whether an array that came without a label holds distances, not points."""
    if array.ndim != 2 or len(array) != array.shape[1]:
        return False
    return len(array) > 3 or bool((array == array.T).all() and (array.diagonal() == 0).all())


def parse(text: str, name: str, encoding: str) -> Instance:
    table, preamble, remarks = _split(text)
    check_size(len(table.rows))
    sample = table.rows[:_SAMPLE_ROWS]
    counts = Counter(column for row in sample for column, cell in enumerate(row) if _is_number(cell))
    numeric = sorted(column for column, count in counts.items() if 2 * count >= len(sample))
    matrix_columns = numeric[-len(table.rows) :] if len(numeric) - len(table.rows) in (0, 1) else []
    # A matrix's header names cities, which may be called X, Y or Long Beach.
    columns, metric = ([], "euclidean") if _is_surely_matrix(table, matrix_columns) else _named_columns(table)
    if matrix_columns and not columns:
        matrix = table.block(matrix_columns)
        if is_matrix(matrix) and (len(matrix) > 5 or not matrix.diagonal().any()):
            columns, metric = matrix_columns, "matrix"
    is_xy = bool(columns) and metric == "euclidean"
    if not columns:
        _check_no_header_is_missed(table, preamble + remarks)
        columns = _unnamed_columns(table, numeric)
    _check_nothing_is_lost(table, [] if metric == "matrix" else preamble, columns)

    if metric != "matrix" and _ends_in_total(table, columns):
        del table.rows[-1], table.lines[-1]

    ids, names = _labels(table, columns)
    rows = Rows(table.header, table.rows, table.delimiter, encoding, is_xy)
    if metric == "matrix":
        return Instance(distances=matrix, name=name, ids=ids, names=names, rows=rows)
    points = table.block(columns)
    if metric == "haversine" and (outside := np.abs(points[:, 0]) > 90).any():
        raise table.error(int(outside.argmax()), columns[0], "is not a latitude, which lies within ±90")
    return Instance(points, metric=metric, name=name, ids=ids, names=names, rows=rows)


def _is_surely_matrix(table: _Table, columns: list[int]) -> bool:
    """Whether a square of numbers has too many zeros on its diagonal, or too much symmetry, to be points."""
    if len(columns) < 4 or any(len(row) <= columns[-1] for row in table.rows):
        return False
    diagonal = (row[column].strip() for row, column in zip(table.rows, columns, strict=True))
    if not all(re.fullmatch(r"0([.,]0*)?", cell) for cell in diagonal):
        return False
    return len(columns) > 5 or all(
        table.cells(column) == [row[other] for other in columns]
        for row, column in zip(table.rows, columns, strict=True)
    )


def _is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell.strip()) is not None


def _is_data(row: Row) -> bool:
    return sum(map(_is_number, row)) >= 2


def _rows(lines: Sequence[str], delimiter: str) -> Iterator[tuple[int, Row]]:
    spaced = (" ".join(line.split()) for line in lines) if delimiter == " " else lines
    reader = csv.reader((line + "\n" for line in spaced), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            # A cell that ran on past its line is fine, unless a stray quote made it swallow cities.
            joined = "".join(row)
            if "\n" in joined and any(
                _is_data(tuple(part.split(delimiter))) for part in joined.split("\n")[1:]
            ):
                raise csv.Error("a quote on an earlier line is never closed")
            if joined.strip():
                yield reader.line_num, tuple(row)
    except csv.Error as error:
        raise ValueError(f"line {reader.line_num}: {error}") from None


def _delimiter(lines: Sequence[str]) -> str:
    head = list(islice((line for line in lines if line.strip() and not line.startswith("# ")), _SAMPLE_ROWS))
    data = {}
    for delimiter in "\t;|, ":
        split = (line.split(None if delimiter == " " else delimiter) for line in head)
        rows = (tuple(cell.strip(' "') for cell in row) for row in split)
        data[delimiter] = [row for row in rows if _is_data(row)]
    most = max(map(len, data.values()))
    if most == 0:
        raise ValueError(_NO_CITIES)
    best = next(delimiter for delimiter, rows in data.items() if 2 * len(rows) > most)
    # "1,5 2,5" has decimal commas, though splitting it at them leaves two numbers too.
    if best == "," and len(data[" "]) == most and all(_is_number(cell) for row in data[" "] for cell in row):
        return " "
    return best


def _split(text: str) -> tuple[_Table, list[tuple[int, Row]], list[tuple[int, Row]]]:
    """The table, then the numbered rows and the words of the comments above its first city."""
    lines = text.split("\n")
    delimiter = _delimiter(lines)
    remarks = {number: line[2:] for number, line in enumerate(lines, 1) if line.startswith(("# ", "```"))}
    for number in remarks:
        lines[number - 1] = ""
    numbered = list(_rows(lines, delimiter))
    is_city = (_is_data(row) and not _is_heading(row, delimiter) for _, row in numbered)
    first = next((index for index, found in enumerate(is_city) if found), None)
    if first is None:
        raise ValueError(_NO_CITIES)
    # Whatever follows a header that names the coordinates is a city, however damaged, unless it gives units.
    first = next((index + 1 for index in reversed(range(first)) if _names_axes(numbered[index][1])), first)
    preamble, body = numbered[:first], numbered[first:]
    if all(_UNIT.fullmatch(cell.strip()) for cell in body[0][1]):
        del body[0]
    header = preamble[-1][1] if preamble and len(preamble[-1][1]) > 1 else None
    above = [(line, _words(remark)) for line, remark in remarks.items() if line < body[0][0]]
    if header is None:
        # NumPy's savetxt writes its header as a comment.
        fitting = (words for _, words in reversed(above) if len(words) == len(body[0][1]))
        header = next(filter(_names_axes, fitting), None)
    if header is not None and len(header) < sum(map(_is_number, body[0][1])):
        header = None
    return _Table(header, [row for _, row in body], [line for line, _ in body], delimiter), preamble, above


def _words(text: str) -> Row:
    """The titles in a line with any separator. A unit in brackets stays with its title."""
    return tuple(re.split(r"\s*[\t;|,]\s*|\s+(?![\s(\[])", text.strip()))


def _names_axes(row: Row) -> bool:
    return len({column for names in _COORDINATE_NAMES.values() for column in _columns_named(row, names)}) > 1


def _ends_in_total(table: _Table, columns: list[int]) -> bool:
    """Whether the last row is a spreadsheet's total, not a stop that happens to be called so."""
    last = [cell.strip().lower() for cell in table.rows[-1]]
    if len(table.rows) < 2 or {"total", "totals", "grand total", "sum"}.isdisjoint(last):
        return False
    if not any(_is_number(last[column]) for column in columns if column < len(last)):
        return True
    values = table.block(columns)
    return np.allclose(values[:-1].sum(axis=0), values[-1], rtol=1e-3)


def _is_heading(row: Row, delimiter: str) -> bool:
    """Whether a row with numbers is a header: "x,y,2023,2024", or pandas's count under an empty corner."""
    titles = {cell.strip().lower() for cell in row}
    if sum(not titles.isdisjoint(names) for names in _COORDINATE_NAMES.values()) > 1:
        return True
    counting = [[str(number + base) for number in range(len(row) - 1)] for base in (0, 1)]
    return delimiter != " " and row[0] == "" and list(row[1:]) in counting


def _named_columns(table: _Table) -> tuple[list[int], str]:
    found = {axis: table.columns_named(names) for axis, names in _COORDINATE_NAMES.items()}
    for axes, metric in ((("latitude", "longitude"), "haversine"), ("xyz", "euclidean"), ("xy", "euclidean")):
        if all(found[axis] for axis in axes):
            for axis in axes:
                if len(found[axis]) > 1:
                    numbers = " and ".join(str(column + 1) for column in found[axis])
                    raise ValueError(f"columns {numbers} could each be the {axis}: rename all but one")
            columns = [found[axis][0] for axis in axes]
            if len(set(columns)) == len(columns):
                return columns, metric
    if bool(found["latitude"]) != bool(found["longitude"]):
        raise ValueError("the header names only one of latitude and longitude")
    return [], "euclidean"


def _unnamed_columns(table: _Table, numeric: list[int]) -> list[int]:
    labels = table.columns_named(_ID_NAMES)
    columns = [column for column in numeric if column not in labels]
    if len(columns) < 2 <= len(numeric) and len(table.header or ()) == 2:
        raise ValueError("found one column of coordinates beside the ids, but two are needed")
    if len(columns) < 2:
        columns = numeric
    if len(columns) > 2 and len(columns) == len(numeric):
        first = table.numbers(columns[0])
        if first[0] in (0, 1) and (np.diff(first) == 1).all():
            columns = columns[1:]
        elif len(columns) == 3 and table.header is None:
            whole = [bool((table.numbers(column) % 1 == 0).all()) for column in columns]
            if sum(whole) == 1 or _whole_numbers(table.cells(columns[0])) is not None:
                raise ValueError("three columns could be 3-D or hold an id: add a header, id,x,y or x,y,z")
    if len(columns) == 2 or (len(columns) == 3 and table.header is None):
        return columns
    raise ValueError(
        f"cannot tell which of {len(numeric)} columns of numbers are the coordinates: "
        "add a header that names them x and y, or latitude and longitude"
    )


def _check_no_header_is_missed(table: _Table, above: list[tuple[int, Row]]) -> None:
    """Refuses to take degrees for plane coordinates, or column numbers for a city."""
    for line, row in above:
        if all(_columns_named(row, _COORDINATE_NAMES[axis]) for axis in ("latitude", "longitude")):
            raise ValueError(
                f"line {line} names latitude and longitude, but does not fit the rows: "
                "put a header above them, with a title for each column and the same separator"
            )
    first = table.rows[0]
    if (
        table.header is None
        and table.delimiter != " "
        and len(table.rows) > 3
        and first == tuple(map(str, range(len(first))))
        and all("." in cell or "e" in cell for row in table.rows[1:_SAMPLE_ROWS] for cell in row)
    ):
        raise ValueError(
            f"line {table.lines[0]} could be a city, or the column numbers that pandas writes: "
            "add a header such as x,y above it, or in its place"
        )


def _check_nothing_is_lost(table: _Table, preamble: list[tuple[int, Row]], columns: list[int]) -> None:
    """Refuses a damaged first city that would pass for a title, and rows whose cells have shifted."""
    has_header = table.header is not None and not any(map(_is_number, table.header))
    for line, row in [] if has_header else preamble[-1:]:
        cells = [cell.strip() for cell in row if cell.strip()]
        if (len(cells) == 1 and cells[0] == str(len(table.rows))) or _is_heading(row, table.delimiter):
            continue
        if any(_is_number(row[column]) for column in columns if column < len(row)):
            raise ValueError(f"line {line}: expected a header, or a city with {len(columns)} coordinates")
    width = len(table.header) if table.header else Counter(map(len, table.rows)).most_common(1)[0][0]
    for line, row in zip(table.lines, table.rows, strict=True):
        if len(row) > width and any(cell.strip() for cell in row[width:]):
            raise ValueError(
                f"line {line}: found {len(row)} cells, not {width}: quote any that hold {table.delimiter!r}"
            )


def _whole_numbers(cells: list[str]) -> np.ndarray | None:
    """The cells as distinct ids, if that is what they are."""
    if not all(re.fullmatch(r"\s*[0-9]{1,15}\s*", cell) for cell in cells):
        return None
    ids = np.array(cells, dtype=np.int64)
    return ids if np.diff(np.sort(ids)).all() else None


def _labels(table: _Table, coordinates: list[int]) -> tuple[np.ndarray | None, list[str] | None]:
    """Ids from a column of distinct whole numbers, and names from a column of text."""
    first = table.rows[0]
    others = [column for column in range(len(first)) if column not in coordinates]
    likely = table.columns_named({"name"}) + table.columns_named(_ID_NAMES) + [0]
    likely = [column for column in likely if column in others]
    ids = next((ids for column in likely if (ids := _whole_numbers(table.cells(column))) is not None), None)
    # A title such as "name" counts even where the first city has none, or is called "101".
    titled = table.columns_named(_ID_NAMES)
    texts = [
        column
        for column in likely + others
        for row in table.rows[: _SAMPLE_ROWS if column in titled else 1]
        if column < len(row) and row[column].strip() and not _is_number(row[column])
    ]
    return ids, [cell.strip() for cell in table.cells(texts[0])] if texts else None
