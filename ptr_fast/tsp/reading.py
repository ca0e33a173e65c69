"""Opens a file of cities, whatever its format."""

import codecs
import io
import os
from pathlib import Path
from tokenize import TokenError

import numpy as np

from ptr_fast.files import as_text, naming, read_bytes
from ptr_fast.tsp import table, tsplib
from ptr_fast.tsp.instance import Instance


def read(path: str | os.PathLike[str]) -> Instance:
    """Reads TSPLIB, `.npy`, or a table of coordinates or distances (CSV or text), gzipped or not."""
    name = Path(str(path).removesuffix(".gz")).stem
    with naming(path):
        content = read_bytes(path)
        if content.startswith(b"\x93NUMPY"):
            return _parse_npy(content, name)
        text = _as_text(content)
        if tsplib.is_tsplib(text):
            return tsplib.parse_instance(text, name)
        return table.parse(text, name, "utf-8-sig" if content.startswith(codecs.BOM_UTF8) else "utf-8")


def read_tour(path: str | os.PathLike[str], instance: Instance | None = None) -> np.ndarray:
    """Reads a TSPLIB tour as 0-based positions: those of `instance`'s ids, or else each id less one."""
    with naming(path):
        return tsplib.parse_tour(_as_text(read_bytes(path)), None if instance is None else instance.ids)


def _as_text(content: bytes) -> str:
    # Names in another encoding pass through to the output byte for byte.
    return as_text(content, errors="surrogateescape")


def _parse_npy(content: bytes, name: str) -> Instance:
    try:
        array = np.load(io.BytesIO(content), allow_pickle=False)
    except MemoryError:
        raise ValueError("the header claims an array larger than the file") from None
    except (SyntaxError, TokenError, TypeError, OverflowError):  # NumPy reads the header as Python
        raise ValueError("the .npy header is damaged") from None
    return Instance(distances=array, name=name) if table.is_matrix(array) else Instance(array, name=name)
