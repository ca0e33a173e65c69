"""TSPLIB's formats for instances and tours."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ptr_fast.tsp.instance import TSPLIB_METRICS, Instance, check_size

_SIGNATURE = re.compile(
    r"^[ \t]*(TYPE[ \t]*:[ \t]*(A?TSP|TOUR|CVRP|HCP|SOP)\b|(DIMENSION|EDGE_WEIGHT_TYPE)[ \t]*:"
    r"|(NODE_COORD|EDGE_WEIGHT|TOUR)_SECTION\b)",
    re.I | re.M,
)
_KEYWORD_LINE = re.compile(r"\n[ \t]*([A-Za-z]\w*)[ \t]*:?([^\n]*)")
_SECTIONS = ("NODE_COORD", "EDGE_WEIGHT", "DISPLAY_DATA", "FIXED_EDGES", "TOUR")

# Layout: whether its rows run from the left edge, and whether they hold the diagonal. In a symmetric
# matrix the columns of one triangle are the rows of the other.
_TRIANGLES = {
    "LOWER_ROW": (True, False),
    "UPPER_COL": (True, False),
    "LOWER_DIAG_ROW": (True, True),
    "UPPER_DIAG_COL": (True, True),
    "UPPER_ROW": (False, False),
    "LOWER_COL": (False, False),
    "UPPER_DIAG_ROW": (False, True),
    "LOWER_DIAG_COL": (False, True),
}


@dataclass(frozen=True)
class _Entry:
    """A keyword, with the rest of its line or, for a section, all the text up to the next keyword."""

    keyword: str
    line: int
    text: str

    @property
    def word(self) -> str:
        return (self.text.split() or [""])[0].upper()

    def error(self, cause: str, line: int | None = None) -> ValueError:
        return ValueError(f"line {line or self.line}: {cause}")

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        lines = enumerate(self.text.split("\n"), self.line)
        return ((number, line.split()) for number, line in lines if line.strip())

    def line_of(self, index: int) -> int:
        """The line of the section's number at `index`, or its last line."""
        last = self.line
        for last, words in self.rows():
            index -= len(words)
            if index < 0:
                return last
        return last

    def numbers(self, columns: int | None = None) -> np.ndarray:
        """Every number of the section; as [lines, columns] where each line must hold that many."""
        if not self.text or self.text.isspace():
            return np.empty((0, columns) if columns else 0)
        lines = self.text.split("\n") if columns else [self.text.replace("\n", " ")]
        try:
            values = np.loadtxt(lines, ndmin=2, comments=None)
        except ValueError as error:
            raise self._first_fault(columns) from error
        if not np.isfinite(values).all() or (columns and values.shape[1] != columns):
            raise self._first_fault(columns)
        return values if columns else values.ravel()

    def _first_fault(self, columns: int | None) -> ValueError:
        for line, words in self.rows():
            for word in words:
                if not re.fullmatch(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?", word) or np.isinf(
                    float(word)
                ):
                    return self.error(f"{word[:40]!r} is not a finite number", line)
            if columns and len(words) != columns:
                return self.error(
                    f"expected an id and {columns - 1} coordinates, found {len(words)} values", line
                )
        return self.error(f"{self.keyword} holds something that is not a number")

    def check_count(self, found: int, expected: int, what: str, width: int = 1) -> None:
        if found < expected:
            cause = f"{self.keyword} ends after {found:,} of {expected:,} {what}: is the file truncated?"
            raise self.error(cause, self.line_of(found * width))
        if found > expected:
            cause = f"{self.keyword} has {found:,} {what}, but the header calls for {expected:,}"
            raise self.error(cause, self.line_of(expected * width))

    def as_ids(self, values: np.ndarray, width: int = 1) -> np.ndarray:
        wrong = (values != np.rint(values)) | (values < 0) | (values >= 2**53)
        if wrong.any():
            raise self.error(
                f"{values[wrong.argmax()]:g} is not a city id", self.line_of(int(wrong.argmax()) * width)
            )
        return values.astype(np.int64)

    def check_distinct(self, ids: np.ndarray, width: int = 1) -> None:
        by_id = np.argsort(ids, kind="stable")
        repeats = by_id[1:][np.diff(ids[by_id]) == 0]
        if len(repeats):
            raise self.error(f"city {ids[repeats.min()]} appears twice", self.line_of(repeats.min() * width))

    def positions(self, wanted: np.ndarray, ids: np.ndarray) -> np.ndarray:
        by_id = np.argsort(ids, kind="stable")
        positions = by_id[np.searchsorted(ids[by_id], wanted).clip(max=len(ids) - 1)]
        unknown = ids[positions] != wanted
        if unknown.any():
            raise self.error(
                f"there is no city {wanted[unknown.argmax()]}", self.line_of(int(unknown.argmax()))
            )
        return positions

    def id_list(self) -> np.ndarray:
        """The ids before the -1 that ends the list."""
        values = self.numbers()
        return self.as_ids(values[: np.append(values == -1, True).argmax()])


class _Entries(dict[str, _Entry]):
    def __init__(self, text: str) -> None:
        text = "\n" + text
        matches = _KEYWORD_LINE.finditer(text)
        self.last_line, counted, in_data = 0, 0, False
        match = next(matches, None)
        while match and (keyword := match[1].upper()) != "EOF":
            self.last_line += text.count("\n", counted, match.start() + 1)
            counted, following = match.start() + 1, next(matches, None)
            is_section = keyword.endswith("_SECTION")
            body = (
                text[match.start(2) : following.start() if following else None]
                if is_section
                else match[2].strip()
            )
            entry = _Entry(keyword, self.last_line, body)
            if in_data and not is_section and ":" not in match[0]:
                raise entry.error(f"expected numbers or a keyword, found {match[0].strip()[:40]!r}")
            if keyword in self and (is_section or (keyword != "COMMENT" and body != self[keyword].text)):
                raise entry.error(f"{keyword} was already given on line {self[keyword].line}")
            in_data |= is_section
            if is_section or ":" in match[0] or keyword.startswith(("DIMENSION", "EDGE_", "TYPE")):
                self[keyword] = entry
            match = following

    def __missing__(self, keyword: str) -> _Entry:
        raise ValueError(f"line {self.last_line}: the file ends without {keyword}")

    def dimension(self) -> int:
        entry = self["DIMENSION"]
        if not re.fullmatch(r"[0-9]{1,100}", entry.text):
            raise entry.error(f"DIMENSION must be a whole number, got {entry.text[:40]!r}")
        try:
            check_size(int(entry.text))
        except ValueError as error:
            raise entry.error(str(error)) from None
        return int(entry.text)


def is_tsplib(text: str) -> bool:
    return _SIGNATURE.search(text, 0, 65536) is not None


def parse_instance(text: str, name: str) -> Instance:
    entries = _Entries(text)
    if "TYPE" in entries and (kind := entries["TYPE"]).word != "TSP":
        cause = (
            "asymmetric problems are not supported"
            if kind.word == "ATSP"
            else "only TSP instances can be solved"
        )
        raise kind.error(f"TYPE is {kind.word[:40]}, but {cause}")
    cities, metric = entries.dimension(), entries["EDGE_WEIGHT_TYPE"]
    if metric.word not in (*TSPLIB_METRICS, "EXPLICIT"):
        known = ", ".join(TSPLIB_METRICS)
        raise metric.error(f"EDGE_WEIGHT_TYPE {metric.word[:40]} is not supported, only {known} and EXPLICIT")
    for keyword, entry in entries.items():
        if keyword.endswith("_SECTION") and keyword.removesuffix("_SECTION") not in _SECTIONS:
            raise entry.error(f"{keyword} is not supported")

    ids, points, distances, fixed_edges = np.arange(1, cities + 1), None, None, None
    if metric.word == "EXPLICIT":
        distances = _matrix(entries["EDGE_WEIGHT_FORMAT"], entries["EDGE_WEIGHT_SECTION"], cities)
        if drawing := entries.get("DISPLAY_DATA_SECTION") or entries.get("NODE_COORD_SECTION"):
            is_spatial = (
                drawing.keyword == "NODE_COORD_SECTION" and len(next(drawing.rows(), (0, []))[1]) == 4
            )
            drawn_ids, points = _coordinates(drawing, cities, 3 if is_spatial else 2)
            points = points[np.argsort(drawn_ids)]
    else:
        ids, points = _coordinates(entries["NODE_COORD_SECTION"], cities, TSPLIB_METRICS[metric.word][2][0])
    if fixed := entries.get("FIXED_EDGES_SECTION"):
        ends = fixed.positions(fixed.id_list(), ids)
        if len(ends) % 2:
            raise fixed.error("the last fixed edge has only one city", fixed.line_of(len(ends) - 1))
        fixed_edges = ends.reshape(-1, 2)
    return Instance(
        points,
        distances=distances,
        metric=metric.word if distances is None else None,
        fixed_edges=fixed_edges,
        name=(entries["NAME"].text if "NAME" in entries else "") or name,
        ids=ids,
    )


def _coordinates(section: _Entry, cities: int, dimensions: int) -> tuple[np.ndarray, np.ndarray]:
    width = 1 + dimensions
    values = section.numbers(width)
    section.check_count(len(values), cities, "cities", width)
    ids = section.as_ids(values[:, 0], width)
    section.check_distinct(ids, width)
    return ids, values[:, 1:]


def _matrix(layout: _Entry, section: _Entry, cities: int) -> np.ndarray:
    if layout.word not in (*_TRIANGLES, "FULL_MATRIX"):
        raise layout.error(f"EDGE_WEIGHT_FORMAT {layout.word[:40]} is not a matrix layout")
    values = section.numbers()
    if layout.word == "FULL_MATRIX":
        section.check_count(len(values), cities * cities, "distances")
        matrix = values.reshape(cities, cities)
        if (differs := matrix != matrix.T).any():
            a, b = np.argwhere(differs)[0]
            cause = f"city {a + 1} to {b + 1} is {matrix[a, b]:.12g}, but the way back is {matrix[b, a]:.12g}"
            raise section.error(
                f"asymmetric problems are not supported: {cause}", section.line_of(a * cities + b)
            )
        return matrix
    is_lower, has_diagonal = _TRIANGLES[layout.word]
    section.check_count(len(values), cities * (cities - 1) // 2 + cities * has_diagonal, "distances")
    lower = np.tri(cities, k=0 if has_diagonal else -1, dtype=bool)
    triangle = lower if is_lower else lower.T
    matrix = np.zeros((cities, cities))
    matrix[triangle] = matrix.T[triangle] = values
    return matrix


def parse_tour(text: str, ids: np.ndarray | None) -> np.ndarray:
    """The file's first tour, as 0-based positions in `ids` (by default 1 to n)."""
    entries = _Entries(text)
    section = entries["TOUR_SECTION"]
    visited = section.id_list()
    if "DIMENSION" in entries:
        section.check_count(len(visited), entries.dimension(), "cities")
    if ids is None:
        ids = np.arange(1, max(len(visited), 1) + 1)
    if len(visited) != len(ids):
        raise section.error(f"the tour has {len(visited):,} cities, but the instance has {len(ids):,}")
    section.check_distinct(visited)
    return section.positions(visited, ids)


def format_tour(name: str, comment: str, ids: np.ndarray) -> str:
    header = f"NAME : {' '.join(name.split())}\nCOMMENT : {comment}\nTYPE : TOUR\nDIMENSION : {len(ids)}"
    return "\n".join([header, "TOUR_SECTION", *map(str, ids.tolist()), "-1", "EOF", ""])
