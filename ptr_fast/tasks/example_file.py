"""The file format of Vinyals, Fortunato and Jaitly (2015): `x1 y1 … xn yn output i1 … im` on each line, 1-based."""

import os
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ptr_fast.files import naming, read_text

_SEPARATORS = str.maketrans(',;"', "   ")
_DECIMAL_COMMA = re.compile(r"[^,]*(,\d[^,]*)?")
_EXAMPLE = re.compile(r"^[-+.\d]\S*\s+[-+]?\.?\d|(^|\s)[-+.\de]+\s+output\s+\d")  # even a damaged one


class Examples(NamedTuple):
    x: np.ndarray  # [count, n, d]
    answers: np.ndarray  # [count, T], padded with -1


def padded(answers: Sequence[np.ndarray]) -> np.ndarray:
    lengths = np.array([len(answer) for answer in answers], np.int64)
    rows = np.full((len(answers), lengths.max(initial=0)), -1)
    rows[np.arange(rows.shape[1]) < lengths[:, None]] = np.concatenate([*answers, np.empty(0, np.int64)])
    return rows


def read_examples(
    path: str | os.PathLike[str], dimensions: int, answer_of: Callable[[np.ndarray, int], np.ndarray]
) -> list[Examples]:
    """The examples of each size, smallest first. Lines above the first example are a title or a header."""
    by_size: dict[int, list[tuple[np.ndarray, np.ndarray]]] = {}
    with naming(path):
        for number, line in enumerate(read_text(path).lower().split("\n"), 1):
            if "." not in line and all(_DECIMAL_COMMA.fullmatch(word) for word in re.split(r"[\s;]", line)):
                line = line.replace(",", ".")
            line = line.translate(_SEPARATORS).strip()
            if not line or line[0] == "#" or (not by_size and not _EXAMPLE.search(line)):
                continue
            with naming(f"line {number}"):
                x, output = _example(line, dimensions)
                by_size.setdefault(len(x), []).append((x, answer_of(output, len(x))))
        if not by_size:
            raise ValueError(
                'found no examples: expected lines of coordinates, the word "output", and positions'
            )
    return [
        Examples(np.stack([x for x, _ in rows]), padded([a for _, a in rows]))
        for _, rows in sorted(by_size.items())
    ]


def _example(line: str, dimensions: int) -> tuple[np.ndarray, np.ndarray]:
    before, word, after = line.partition("output")
    if not word:
        raise ValueError('the word "output" is missing')
    x, output = np.array(before.split(), np.float64), np.array(after.split(), np.float64)
    if len(x) == 0 or len(x) % dimensions or not (np.abs(x) < 1e300).all():
        raise ValueError(
            f"expected {dimensions} finite numbers for each item, and found {len(x)} numbers in all"
        )
    items = len(x) // dimensions
    if not ((output >= 1) & (output <= items) & (output == output.round())).all():
        raise ValueError(f"the positions must be whole numbers from 1 to {items}")
    return x.reshape(items, dimensions), output.astype(np.int64) - 1
