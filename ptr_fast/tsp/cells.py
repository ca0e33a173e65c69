"""Splits text into a header and rows of cells, and reads numbers however they are spelt."""

import csv
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

SAMPLE_ROWS = 200
_NUMBER = re.compile(r"[-+−]?((\d[\d.,'\u00a0\u202f]*\d|\d|[.,]\d+)\.?(e[-+]?\d+)?|nan|inf|infinity)", re.I)
_UNIT = re.compile(r"|:?-+:?|\(\D*\)|\[\D*\]|°[NE]?|deg(rees)?(_north|_east)?|[kcm]?m|ft|mi|px", re.I)
_WORD_START = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z]{2})(?=[A-Z][a-z])")  # stopLat, GPSLatitude
_NO_CITIES = "found no cities: expected TSPLIB, or rows with two coordinates each"
_UNCLEAR_MARK = "could have a decimal or a thousands mark: use decimal points, and no thousands marks"
COORDINATE_NAMES = {
    "latitude": {"lat", "latitude", "latitud", "latitudine"},
    "longitude": {"lon", "lng", "long", "longitude", "longitud", "longitudine"},
    "x": {"x", "xcoord", "easting"},
    "y": {"y", "ycoord", "northing"},
    "z": {"z", "zcoord"},
}

Row = tuple[str, ...]


@dataclass
class Table:
    header: Row | None
    rows: list[Row]
    lines: list[int]
    delimiter: str

    def cells(self, column: int) -> list[str]:
        return [row[column] if column < len(row) else "" for row in self.rows]

    def columns_named(self, names: set[str]) -> list[int]:
        return columns_named(self.header or (), names)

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
                readings[decimal] = np.array("\n".join(cells).translate(plain).split("\n"), dtype=np.float64)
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


def columns_named(header: Row, names: set[str]) -> list[int]:
    """Columns with one of `names` as their title or, failing that, as a word of it ("Lat (deg)")."""
    titles = [re.findall(r"[a-z]+", _WORD_START.sub(" ", cell).lower()) for cell in header]
    exact = [column for column, words in enumerate(titles) if "".join(words) in names]
    return exact or [column for column, words in enumerate(titles) if names.intersection(words)]


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell.strip()) is not None


def _is_data(row: Row) -> bool:
    return sum(map(is_number, row)) >= 2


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
    head = list(islice((line for line in lines if line.strip() and not line.startswith("# ")), SAMPLE_ROWS))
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
    if best == "," and len(data[" "]) == most and all(is_number(cell) for row in data[" "] for cell in row):
        return " "
    return best


def split_table(text: str) -> tuple[Table, list[tuple[int, Row]], list[tuple[int, Row]]]:
    """The table, then the numbered rows and the words of the comments above its first city."""
    lines = text.split("\n")
    delimiter = _delimiter(lines)
    remarks = {number: line[2:] for number, line in enumerate(lines, 1) if line.startswith(("# ", "```"))}
    for number in remarks:
        lines[number - 1] = ""
    numbered = list(_rows(lines, delimiter))
    is_city = (_is_data(row) and not is_heading(row, delimiter) for _, row in numbered)
    first = next((index for index, found in enumerate(is_city) if found), None)
    if first is None:
        raise ValueError(_NO_CITIES)
    # Whatever follows a header that names the coordinates is a city, however damaged, unless it gives units.
    first = next((index + 1 for index in reversed(range(first)) if names_axes(numbered[index][1])), first)
    preamble, body = numbered[:first], numbered[first:]
    if all(_UNIT.fullmatch(cell.strip()) for cell in body[0][1]):
        del body[0]
    header = preamble[-1][1] if preamble and len(preamble[-1][1]) > 1 else None
    above = [(line, _words(remark)) for line, remark in remarks.items() if line < body[0][0]]
    if header is None:
        # NumPy's savetxt writes its header as a comment.
        fitting = (words for _, words in reversed(above) if len(words) == len(body[0][1]))
        header = next(filter(names_axes, fitting), None)
    if header is not None and len(header) < sum(map(is_number, body[0][1])):
        header = None
    return Table(header, [row for _, row in body], [line for line, _ in body], delimiter), preamble, above


def _words(text: str) -> Row:
    """The titles in a line with any separator. A unit in brackets stays with its title."""
    return tuple(re.split(r"\s*[\t;|,]\s*|\s+(?![\s(\[])", text.strip()))


def names_axes(row: Row) -> bool:
    return len({column for names in COORDINATE_NAMES.values() for column in columns_named(row, names)}) > 1


def is_heading(row: Row, delimiter: str) -> bool:
    """Whether a row with numbers is a header: "x,y,2023,2024", or pandas's count under an empty corner."""
    titles = {cell.strip().lower() for cell in row}
    if sum(not titles.isdisjoint(names) for names in COORDINATE_NAMES.values()) > 1:
        return True
    counting = [[str(number + base) for number in range(len(row) - 1)] for base in (0, 1)]
    return delimiter != " " and row[0] == "" and list(row[1:]) in counting
