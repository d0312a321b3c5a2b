"""Files that gzip, bzip2 or xz has compressed, and the limit on what any file may unpack to."""

import io
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from mpifed.errors import BadInput, in_bytes, reading_file

_SUFFIXES = (".gz", ".bz2", ".xz")
_OPENERS = {rb"\x1f\x8b\x08": "gzip:open", rb"BZh\d1AY&SY": "bz2:open", rb"\xfd7zXZ\x00": "lzma:open"}
"""The function that opens a file, by the bytes that the file starts with."""
_ALWAYS_ALLOWED_BYTES = 250 * 10**6
_MOST_BYTES = 4 * 10**9
_LARGEST_RATIO = 100
_BYTES_AT_ONCE = 2**20


def unpacked_name(path: Path) -> Path:
    """Return the path without a suffix such as `.gz`."""
    return path.with_suffix("") if path.suffix.lower() in _SUFFIXES else path


def stem_of(path: Path) -> str:
    """Return a file's name without its format. That of `rows.csv.gz` is `rows`."""
    return unpacked_name(path).stem


def suffix_of(path: Path) -> str:
    """Return the suffix that tells a file's format, in lower case. That of `rows.CSV.gz` is `.csv`."""
    return unpacked_name(path).suffix.lower()


def unpacking_limit(path: Path) -> int:
    """Return the most bytes that a file may unpack to. A small one could otherwise fill the memory."""
    return min(max(_LARGEST_RATIO * path.stat().st_size, _ALWAYS_ALLOWED_BYTES), _MOST_BYTES)


def limit_of_arrays(path: Path) -> int:
    """Return that limit for a file of arrays. Masks shrink far more than text does, and images may take many GB."""
    return max(_LARGEST_RATIO * path.stat().st_size, _MOST_BYTES)


def refuse_large_archive(archive: zipfile.ZipFile, path: Path, limit: int, cure: str) -> None:
    if sum(member.file_size for member in archive.infolist()) > limit:
        raise _over_the_limit(path, limit, cure)


def refuse_large_table(size: int, path: Path) -> None:
    """Raise BadInput if the columns of a Parquet or Arrow file take too many bytes."""
    if size > (limit := limit_of_arrays(path)):
        cure = 'If it really is that large, save it with pyarrow.feather.write_feather and compression="uncompressed".'
        raise _over_the_limit(path, limit, cure)


def _over_the_limit(path: Path, limit: int, cure: str) -> BadInput:
    return BadInput(f"{path} unpacks to over {in_bytes(limit)}, which is the limit for a file of its size. {cure}")


@contextmanager
def unpacked(path: Path, cure: str = "Name a readable file, or get a fresh copy.") -> Iterator[io.BufferedReader]:
    """Open a file, and unpack it while it is read if its first bytes say that it is compressed."""
    with reading_file(path, f"Cannot read {path}", cure), path.open("rb") as file:
        opener = _opener(file.peek(16))
        if opener is None:
            yield file
            return
        with resolve_name(opener)(file) as stream:
            yield io.BufferedReader(_Limited(stream, path))


def is_compressed(start: bytes) -> bool:
    return _opener(start) is not None


def _opener(start: bytes) -> str | None:
    return next((opener for signature, opener in _OPENERS.items() if re.match(signature, start)), None)


def have_one_content(path: Path, other: Path) -> bool:
    """Tell whether two files unpack to the same bytes."""
    with unpacked(path) as ours, unpacked(other) as theirs:
        while piece := ours.read(_BYTES_AT_ONCE):
            if piece != theirs.read(_BYTES_AT_ONCE):
                return False
        return not theirs.read(1)


class _Limited(io.RawIOBase):
    """A stream that is refused once it has given more than its file's limit."""

    def __init__(self, stream: io.BufferedIOBase, path: Path) -> None:
        self._stream = stream
        self._path = path
        self._limit = unpacking_limit(path)
        self._given = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = self._stream.readinto(buffer)
        self._given += count
        if self._given > self._limit:
            raise _over_the_limit(self._path, self._limit, "If it really is that large, unpack it yourself.")
        return count

    def readall(self) -> bytes:
        return b"".join(iter(lambda: self.read(_BYTES_AT_ONCE), b""))
