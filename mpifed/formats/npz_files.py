"""NumPy's npz files. Python objects in one are read only as PFLlib saves them, and only if they are plain data."""

import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from mpifed.errors import reading_file
from mpifed.formats.compression import limit_of_arrays, refuse_large_archive, unpacking_limit
from mpifed.formats.plain_pickle import plain_content

_PFLLIB_MEMBER = "data"
_FOR_LARGE_FILES = "If it really is that large, save it again with numpy.savez, which does not compress."
_CURE = "Save it again with numpy.savez, from arrays of numbers or text and not of objects."


def types_in_npz(path: Path) -> dict[str, np.dtype[Any]]:
    """Return the type of each array, without reading its values."""
    types = {}
    with reading_file(path, f"Cannot read {path}", _CURE), zipfile.ZipFile(path) as archive:
        refuse_large_archive(archive, path, limit_of_arrays(path), _FOR_LARGE_FILES)
        for name in archive.namelist():
            if name.endswith(".npy"):
                with archive.open(name) as member:
                    types[name.removesuffix(".npy")] = _type_in_header(member)
    return types


@contextmanager
def opened_npz(path: Path) -> Iterator[Mapping[str, Any]]:
    """Give a file's arrays by their names, and blame it for what goes wrong while they are read."""
    is_pfllibs = types_in_npz(path) == {_PFLLIB_MEMBER: np.dtype(object)}
    with reading_file(path, f"Cannot read {path}", _CURE), path.open("rb") as stream:
        yield _pickled_mapping(stream, path) if is_pfllibs else np.lib.npyio.NpzFile(stream, allow_pickle=False)


def _pickled_mapping(stream: IO[bytes], path: Path) -> dict[str, Any]:
    with zipfile.ZipFile(stream) as archive:
        refuse_large_archive(archive, path, unpacking_limit(path), _FOR_LARGE_FILES)
        with archive.open(f"{_PFLLIB_MEMBER}.npy") as member:
            _type_in_header(member)
            content = plain_content(member)
    if not isinstance(content, dict):
        raise ValueError(f"{_PFLLIB_MEMBER} is no dict of x and y")
    return content


def _type_in_header(member: IO[bytes]) -> np.dtype[Any]:
    read_header = npy.read_array_header_1_0 if npy.read_magic(member) == (1, 0) else npy.read_array_header_2_0
    dtype: np.dtype[Any] = read_header(member)[-1]
    return dtype
