"""Reading texts from JSON Lines, JSON, CSV and TSV files."""

import csv
import io
import itertools
import json
import math
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from ptr_fast.files import naming, read_text

_JSON, _TABLES = (".jsonl", ".ndjson", ".json"), (".csv", ".tsv")
_ROWS_BEFORE_HEADER, _DELIMITERS = 20, ",\t;|"
_OPENS_AS_JSON = re.compile(r'\s*(\[\s*)?\{\s*"[^"\n]*"\s*:')

Record = tuple[str, ...]


def read_records(path: str | os.PathLike[str], columns: Sequence[str]) -> list[Record]:
    """Each record's texts in those columns, whose names may differ in case. A missing text is empty."""
    with naming(path):
        return _records(read_text(path), _suffix(path), columns)


def read_documents(path: str | os.PathLike[str], column: str) -> list[str]:
    """The records of a file that is named or opens as a table or as JSON; any other is one document."""
    with naming(path):
        text, suffix = read_text(path), _suffix(path)
        if suffix in _JSON + _TABLES or _OPENS_AS_JSON.match(text) or _opens_with_header(text, column):
            return [document for (document,) in _records(text, suffix, [column])]
        return [text]


def _suffix(path: str | os.PathLike[str]) -> str:
    return Path(Path(path).name.lower().removesuffix(".gz")).suffix


def _opens_with_header(text: str, column: str) -> bool:
    """Spreadsheets save tab-separated tables as .txt. Prose has a space after its commas and semicolons."""
    line = text.lstrip("\n").partition("\n")[0]
    return any(
        delimiter in line
        and (delimiter == "\t" or f"{delimiter} " not in line)
        and _find(column, (cell.strip('"') for cell in line.split(delimiter)))
        for delimiter in _DELIMITERS
    )


def _records(text: str, suffix: str, columns: Sequence[str]) -> list[Record]:
    if not text.strip():
        raise ValueError("the file is empty")
    if suffix in _JSON or (suffix not in _TABLES and text.lstrip().startswith(("{", "["))):
        return _from_json(text, columns)
    return _from_table(text, columns)


def _find(column: str, names: Iterable[str]) -> list[str]:
    alike = [name for name in names if name.strip().casefold() == column.strip().casefold()]
    return [name for name in alike if name == column] or alike


def _missing(columns: Sequence[str], names: Iterable[str]) -> ValueError:
    found = ", ".join(repr(name[:30]) for name in itertools.islice(names, 12))
    return ValueError(
        f"it must have {' and '.join(map(repr, columns))}, but has {found or 'no columns'}; "
        "--source-column and --summary-column take other names"
    )


def _from_json(text: str, columns: Sequence[str]) -> list[Record]:
    records, seen = [], {}
    for place, item in _json_items(text):
        if not isinstance(item, dict):
            raise ValueError(f"{place} is not a JSON object")
        seen.update(dict.fromkeys(item))
        values = (next((item[name] for name in _find(column, item)), None) for column in columns)
        records.append(tuple(_as_text(value, place) for value in values))
    if not all(_find(column, seen) for column in columns):
        raise _missing(columns, seen)
    return records


def _json_items(text: str) -> Iterable[tuple[str, Any]]:
    """Values one after another, however they are laid out in lines, with a list counting as its items."""
    decoder, at, line = json.JSONDecoder(strict=False, parse_float=str, parse_constant=lambda _: None), 0, 1
    while (start := json.decoder.WHITESPACE.match(text, at).end()) < len(text):  # type: ignore[attr-defined]
        line += text.count("\n", at, start)
        try:
            value, at = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise ValueError(f"the JSON from line {line} on is broken: {error}") from None
        except RecursionError:
            raise ValueError(f"the JSON in line {line} is nested too deeply") from None
        if isinstance(value, list):
            yield from (
                (f"item {number} of the list in line {line}", item) for number, item in enumerate(value, 1)
            )
        else:
            yield f"line {line}", value
        line += text.count("\n", start, at)


def _as_text(value: Any, place: str) -> str:
    parts = [] if value is None else value if isinstance(value, list) else [value]  # a list holds sentences
    if not all(type(part) in (str, int) for part in parts):
        raise ValueError(f"{place} has {json.dumps(value)[:40]} where a text should be")
    return " ".join(map(str, parts)).encode(errors="replace").decode()  # JSON can spell half a surrogate pair


def _from_table(text: str, columns: Sequence[str]) -> list[Record]:
    csv.field_size_limit(max(csv.field_size_limit(), min(len(text), 2**31 - 1)))
    lines, widest = io.StringIO(text), [""]
    for above, line in enumerate(itertools.islice(lines, _ROWS_BEFORE_HEADER), 1):
        # The separator is the one that makes a header with the wanted names.
        for delimiter in _DELIMITERS:
            header = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            widest = max(widest, header, key=len) if above == 1 else widest
            found = [_find(column, header) for column in columns]
            if all(found):
                if twice := [names[0] for names in found if len(names) > 1]:
                    raise ValueError(f"two columns are named {twice[0]!r}")
                places = [header.index(names[0]) for names in found]
                rows = _rows(lines, delimiter, header, above, max(places))
                return [tuple(row[i] for i in places) for row in rows]
    raise _missing(columns, widest if any(widest) else text.split("\n", 1)[:1])


def _rows(
    lines: Iterable[str], delimiter: str, header: list[str], above: int, last_wanted: int
) -> Iterable[list[str]]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    advice = "a text with separators, quotes or line breaks must be in quotes, with its own quotes doubled"
    named, line = max(i + 1 for i, name in enumerate(header) if name.strip()), above + 1
    narrowest, widest = math.inf, (0, 0)

    def misfit(cells: int, line: int) -> ValueError:
        return ValueError(f"line {line} has {cells} cells, but the header has {len(header)}; {advice}")

    try:
        for row in reader:
            filled = any(cell.strip() for cell in row)
            if filled and (len(row) < named or any(cell.strip() for cell in row[len(header) :])):
                raise misfit(len(row), line)
            if filled and row != header:
                # A stray separator pushes a text into the next column, even if the row ends in an empty cell.
                narrowest = min(narrowest, len(row))
                if len(row) > widest[0] and any(cell.strip() for cell in row[last_wanted + 1 :]):
                    widest = len(row), line
                if widest[0] > max(narrowest, len(header)):
                    raise misfit(*widest)
            if row != header and (filled or len(row) >= named):  # files laid end to end repeat their header
                yield row
            line = above + reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"the row from line {line} on is broken ({error}); {advice}") from None
