"""Pretrained word vectors, from the text formats of word2vec, fastText and GloVe."""

import gzip
import itertools
import os
import unicodedata
import zlib
from collections.abc import Iterable, Sequence

import numpy as np

_FORMAT = "each line must be a word and its numbers, separated by spaces, in UTF-8 text"


def read_word_vectors(path: str | os.PathLike[str], words: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """The vectors of `words` [len(words), d], zero where missing, and which of them were found.

    A word that the file lacks takes the first entry that differs only in case. The file may be gzipped, and is
    streamed, so its size costs no memory.
    """
    opener = gzip.open if os.fspath(path).lower().endswith(".gz") else open
    try:
        # word2vec cuts long words in the middle of a character; such entries just match nothing.
        with opener(path, "rt", encoding="utf-8-sig", errors="replace") as lines:
            return _pick(lines, words)
    except (ValueError, EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(f"{path}: {error}") from None


def _pick(lines: Iterable[str], words: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    entries = ((number, line.replace("\t", " ").strip(" \n")) for number, line in enumerate(lines, 1))
    entries = (entry for entry in entries if entry[1])
    first = next(entries, None)
    if first and len(counts := first[1].split()) == 2 and all(map(str.isdecimal, counts)):
        width, first = int(counts[1]), next(entries, None)
    elif first:
        width = len(_fields(first[1])) - 1
    if first is None:
        raise ValueError("it holds no word vectors")
    _entry(*first, width)  # so that another format is refused even if no word matches

    rows: dict[str, list[int]] = {}
    for row, word in enumerate(words):
        rows.setdefault(_folded(word), []).append(row)
    vectors = np.zeros((len(words), width), np.float32)
    found, exact = np.zeros(len(words), bool), np.zeros(len(words), bool)
    for number, line in itertools.chain([first], entries):
        if _folded(line.partition(" ")[0]) in rows:
            word, vector = _entry(number, line, width)
            for row in rows.get(_folded(word), []):
                if not found[row] or (word == words[row] and not exact[row]):
                    vectors[row], found[row], exact[row] = vector, True, word == words[row]
    return vectors, found


def _folded(word: str) -> str:
    return unicodedata.normalize("NFC", word).casefold()


def _fields(line: str) -> list[str]:
    return [field for field in line.split(" ") if field]  # other white space occurs inside words


def _entry(number: int, line: str, width: int) -> tuple[str, np.ndarray]:
    fields = _fields(line)
    word = fields[:-width]  # a few of GloVe's words hold spaces
    if not word or (len(word) > 1 and _is_number(word[-1])):
        raise ValueError(
            f"line {number} has {len(fields) - 1} numbers, not {width or 'one or more'}; {_FORMAT}"
        )
    try:
        vector = np.array(fields[-width:], np.float64)
    except ValueError:
        raise ValueError(f"line {number} is not a word vector; {_FORMAT}") from None
    if not (np.abs(vector) <= np.finfo(np.float32).max).all():
        raise ValueError(f"line {number} holds a number that is not finite")
    return " ".join(word), vector


def _is_number(field: str) -> bool:
    try:
        float(field)
    except ValueError:
        return False
    return True
