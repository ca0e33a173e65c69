"""Opens a file of cities, whatever its format."""

import codecs
import gzip
import io
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from ptr_fast.tsp import table, tsplib
from ptr_fast.tsp.instance import Instance

MAX_FILE_BYTES = 4 * 2**30


def read(path: str | os.PathLike[str]) -> Instance:
    """Reads TSPLIB, `.npy`, or a table of coordinates or distances (CSV or text), gzipped or not."""
    name = Path(str(path).removesuffix(".gz")).stem
    with _naming(path):
        content = _read_bytes(path)
        if content.startswith(b"\x93NUMPY"):
            return _parse_npy(content, name)
        text = _as_text(content)
        if tsplib.is_tsplib(text):
            return tsplib.parse_instance(text, name)
        return table.parse(text, name, "utf-8-sig" if content.startswith(codecs.BOM_UTF8) else "utf-8")


def read_tour(path: str | os.PathLike[str], instance: Instance | None = None) -> np.ndarray:
    """Reads a TSPLIB tour as 0-based positions: those of `instance`'s ids, or else each id less one."""
    with _naming(path):
        return tsplib.parse_tour(_as_text(_read_bytes(path)), None if instance is None else instance.ids)


@contextmanager
def _naming(path: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _read_bytes(path: str | os.PathLike[str]) -> bytes:
    chunks, size = [], 0
    with open(path, "rb") as file:
        stream = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
        try:
            while chunk := stream.read(2**24):
                chunks.append(chunk)
                size += len(chunk)
                if max(size, os.fstat(file.fileno()).st_size) > MAX_FILE_BYTES:
                    raise ValueError(f"the file is larger than the limit of {MAX_FILE_BYTES >> 30} GiB")
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise ValueError(f"the gzip data is truncated or damaged ({error})") from None
    return b"".join(chunks)


def _as_text(content: bytes) -> str:
    if b"\0" in content:
        raise ValueError("this is a binary or UTF-16 file: save it as CSV or text in UTF-8")
    # Names in another encoding pass through to the output byte for byte.
    return io.TextIOWrapper(io.BytesIO(content), encoding="utf-8-sig", errors="surrogateescape").read()


def _parse_npy(content: bytes, name: str) -> Instance:
    try:
        array = np.load(io.BytesIO(content), allow_pickle=False)
    except MemoryError:
        raise ValueError("the header claims an array larger than the file") from None
    return Instance(distances=array, name=name) if table.is_matrix(array) else Instance(array, name=name)
