"""CSV and text tables of cities, as people and spreadsheets save them."""

import re
from collections import Counter

import numpy as np

from ptr_fast.tsp.cells import (
    COORDINATE_NAMES,
    SAMPLE_ROWS,
    Row,
    Table,
    columns_named,
    is_heading,
    is_number,
    names_axes,
    split_table,
)
from ptr_fast.tsp.instance import Instance, Rows, check_size

_WHOLE_NUMBER = re.compile(r"\s*[0-9]{1,15}\s*")
_NOT_HEIGHTS = {"zorder", "zindex", "zscore"}
_ID_NAMES = {"id", "index", "no", "nr", "number", "node", "city", "name", "stop", "label", "point"}


def is_matrix(array: np.ndarray) -> bool:
    """Whether an array that came without a label holds distances, not points."""
    if array.ndim != 2 or len(array) != array.shape[1]:
        return False
    return len(array) > 3 or bool((array == array.T).all() and (array.diagonal() == 0).all())


def parse(text: str, name: str, encoding: str) -> Instance:
    table, preamble, remarks = split_table(text)
    check_size(len(table.rows))
    sample = table.rows[:SAMPLE_ROWS]
    counts = Counter(column for row in sample for column, cell in enumerate(row) if is_number(cell))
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

    if metric != "matrix" and ends_in_total(table, columns):
        del table.rows[-1], table.lines[-1]

    ids, names = _labels(table, columns)
    rows = Rows(table.header, table.rows, table.delimiter, encoding, is_xy)
    if metric == "matrix":
        _check_no_labels_are_cities(table, matrix)
        return Instance(distances=matrix, name=name, ids=ids, names=names, rows=rows)
    _check_header_fits(table, preamble, columns)
    points = table.block(columns)
    if metric == "haversine":
        points = _with_hemispheres(table, columns, points)
    if metric == "haversine" and (outside := np.abs(points[:, 0]) > 90).any():
        raise table.error(int(outside.argmax()), columns[0], "is not a latitude, which lies within ±90")
    return Instance(points, metric=metric, name=name, ids=ids, names=names, rows=rows)


def _is_surely_matrix(table: Table, columns: list[int]) -> bool:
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


def ends_in_total(table: Table, columns: list[int]) -> bool:
    """Whether the last row is a spreadsheet's total, not a stop that happens to be called so."""
    last = [cell.strip().lower() for cell in table.rows[-1]]
    if len(table.rows) < 2 or {"total", "totals", "grand total", "sum"}.isdisjoint(last):
        return False
    if not any(is_number(last[column]) for column in columns if column < len(last)):
        return True
    values = table.block(columns)
    return np.allclose(values[:-1].sum(axis=0), values[-1], rtol=1e-3)


def _named_columns(table: Table) -> tuple[list[int], str]:
    found = {axis: table.columns_named(names) for axis, names in COORDINATE_NAMES.items()}
    found["z"] = [column for column in found["z"] if column not in table.columns_named(_NOT_HEIGHTS)]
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


def _unnamed_columns(table: Table, numeric: list[int]) -> list[int]:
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


def _check_no_header_is_missed(table: Table, above: list[tuple[int, Row]]) -> None:
    """Refuses to take degrees for plane coordinates, or column numbers for a city."""
    for line, row in above:
        if all(columns_named(row, COORDINATE_NAMES[axis]) for axis in ("latitude", "longitude")):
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
        and all("." in cell or "e" in cell for row in table.rows[1:SAMPLE_ROWS] for cell in row)
    ):
        raise ValueError(
            f"line {table.lines[0]} could be a city, or the column numbers that pandas writes: "
            "add a header such as x,y above it, or in its place"
        )


def _check_nothing_is_lost(table: Table, preamble: list[tuple[int, Row]], columns: list[int]) -> None:
    """Refuses a damaged first city that would pass for a title, and rows whose cells have shifted."""
    has_header = table.header is not None and not any(map(is_number, table.header))
    for line, row in [] if has_header else preamble[-1:]:
        cells = [cell.strip() for cell in row if cell.strip()]
        if (len(cells) == 1 and cells[0] == str(len(table.rows))) or is_heading(row, table.delimiter):
            continue
        if any(is_number(row[column]) for column in columns if column < len(row)):
            raise ValueError(f"line {line}: expected a header, or a city with {len(columns)} coordinates")
    width = len(table.header) if table.header else Counter(map(len, table.rows)).most_common(1)[0][0]
    for line, row in zip(table.lines, table.rows, strict=True):
        if len(row) > width and any(cell.strip() for cell in row[width:]):
            raise ValueError(
                f"line {line}: found {len(row)} cells, not {width}: quote any that hold {table.delimiter!r}"
            )


def _check_header_fits(table: Table, preamble: list[tuple[int, Row]], columns: list[int]) -> None:
    """Refuses a header that may be a city, or whose titles may have shifted."""
    if table.header is None or not preamble:
        return
    line, header = preamble[-1][0], table.header
    above = preamble[-2][1] if len(preamble) > 1 else ()

    def titles(row: Row) -> list[str]:
        return [row[column].strip() if column < len(row) else "" for column in columns]

    if not any(titles(header)) and all(titles(above)):
        raise ValueError(f"line {line}: the coordinates are missing")
    if header == ("", "1", "2") and not is_number(table.rows[0][0]):
        raise ValueError(f"line {line} could be a header or a city without a name: add a header, name,x,y")
    wider = table.delimiter == " " and len(header) > max(map(len, table.rows))
    if wider and names_axes(header) and max(columns) >= len(columns):
        raise ValueError(f"line {line} has more titles than the rows have cells: quote any with a space")


def _check_no_labels_are_cities(table: Table, matrix: np.ndarray) -> None:
    """Labels 1, 2, 3... with 0 in the corner look like one more city, unless no map could hold such a city."""
    count = np.arange(len(matrix))
    if (
        table.header is not None
        or len(matrix) < 3
        or (matrix[0] != count).any()
        or (matrix != matrix.T).any()
    ):
        return
    if (matrix > count + count[:, None]).any() or (matrix < abs(count - count[:, None])).any():
        raise ValueError(
            f"line {table.lines[0]} could be labels or distances: "
            "empty the corner if they are labels, and else add a row of names"
        )


def _with_hemispheres(table: Table, columns: list[int], points: np.ndarray) -> np.ndarray:
    """Applies a column of N and S, or of E and W, that stands right after its degrees."""
    for axis, (column, letters) in enumerate(zip(columns, ("NS", "EW"), strict=True)):
        cells = table.cells(column + 1)
        if all(cell.strip().upper() in tuple(letters) for cell in cells):
            negative = [cell.strip().upper() == letters[1] for cell in cells]
            points[:, axis] = np.where(negative, -abs(points[:, axis]), points[:, axis])
    return points


def _whole_numbers(cells: list[str]) -> np.ndarray | None:
    """The cells as distinct ids, if that is what they are."""
    if not all(map(_WHOLE_NUMBER.fullmatch, cells)):
        return None
    ids = np.array(cells, dtype=np.int64)
    return ids if np.diff(np.sort(ids)).all() else None


def _labels(table: Table, coordinates: list[int]) -> tuple[np.ndarray | None, list[str] | None]:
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
        for row in table.rows[: SAMPLE_ROWS if column in titled else 1]
        if column < len(row) and row[column].strip() and not is_number(row[column])
    ]
    return ids, [cell.strip() for cell in table.cells(texts[0])] if texts else None
