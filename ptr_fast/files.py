"""Reading users' files, and writing without ever leaving half of one."""

import gzip
import io
import os
import secrets
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

MAX_FILE_BYTES = 4 * 2**30
PLOT_SUFFIXES = (".png", ".svg", ".pdf", ".jpg", ".jpeg")


@contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yields a temporary path with the same suffix, which replaces `path` once the block succeeds."""
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: the folder {target.parent} does not exist")
    draft = target.with_name(f".{secrets.token_hex(6)}{target.suffix}")
    try:
        yield draft
        with draft.open("rb+") as written:
            os.fsync(written.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def checked_suffix(path: str | os.PathLike[str], known: Collection[str]) -> str:
    suffix = Path(path).suffix.lower()
    if suffix not in known:
        raise ValueError(f"cannot write {path}: its name must end in one of {', '.join(known)}")
    return suffix


def check_destination(path: str | os.PathLike[str], source: str | os.PathLike[str] | None = None) -> None:
    """Refuses, before any long work, a file that cannot be written or that is the input."""
    path = Path(path)
    folder = path.resolve().parent
    if not folder.is_dir():
        raise ValueError(f"cannot write {path}: the folder {folder} does not exist")
    if path.is_dir() or not os.access(folder, os.W_OK):
        raise ValueError(f"cannot write {path}: it is a folder, or in one that is read-only")
    if source is not None and path.exists() and path.samefile(source):
        raise ValueError(f"cannot write {path}: it is the input file")


@contextmanager
def naming(path: str | os.PathLike[str]) -> Iterator[None]:
    """Puts the file's name before the message of any ValueError."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def read_text(path: str | os.PathLike[str]) -> str:
    """UTF-8, gzipped or not, without a BOM and with plain line ends. Errors leave the file's name to `naming`."""
    return as_text(read_bytes(path))


def read_bytes(path: str | os.PathLike[str]) -> bytes:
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


def printable(text: str) -> str:
    """Users' text on one line, without the control codes that a terminal or a font would act on."""
    return "".join(letter if letter.isprintable() else "?" for letter in " ".join(text.split()))


def as_text(content: bytes, errors: str = "strict") -> str:
    if b"\0" in content:
        raise ValueError("this is a binary or UTF-16 file: save it as CSV or text in UTF-8")
    try:
        return io.TextIOWrapper(io.BytesIO(content), encoding="utf-8-sig", errors=errors).read()
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ValueError(f"line {line} is not UTF-8: save the file in that encoding") from None
