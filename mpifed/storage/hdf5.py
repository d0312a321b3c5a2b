"""Opening HDF5 files without locks, which fail on many cluster file systems."""

import errno
import functools
import io
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import h5py

from mpifed.errors import Unreadable
from mpifed.formats.hdf5 import open_hdf5
from mpifed.storage.columns import FORMAT_VERSION

T = TypeVar("T")
P = ParamSpec("P")
_PAUSES = (0.1, 0.5, 2)


def retried(read: Callable[P, T]) -> Callable[P, T]:
    """On NFS, a file that another node replaces goes stale under its reader. The new one is whole."""

    @functools.wraps(read)
    def patiently(*args: P.args, **kwargs: P.kwargs) -> T:
        for pause in _PAUSES:
            try:
                return read(*args, **kwargs)
            except Unreadable as fault:
                if getattr(fault.__cause__, "errno", None) != errno.ESTALE:
                    raise
            time.sleep(pause)
        return read(*args, **kwargs)

    return patiently


def row_chunks(dataset: h5py.Dataset) -> Iterator[slice]:
    """Of its rows, each a few megabytes."""
    rows = max(2**19 // max(sum(dataset.shape[1:]), 1), 1)
    return (slice(first, min(first + rows, len(dataset))) for first in range(0, len(dataset), rows))


@contextmanager
def reading(path: Path, what: str, cure: str) -> Iterator[h5py.File]:
    """Whatever goes wrong inside is reported as a fault of the file."""
    with open_hdf5(path, f"{path} is damaged or is no {what}", cure) as file:
        if (version := int(file.attrs["format_version"])) > FORMAT_VERSION:
            raise Unreadable(
                f"{path} has format version {version}, and this mpifed reads up to {FORMAT_VERSION}. Upgrade mpifed."
            )
        yield file


@contextmanager
def writing(path: Path, **options: Any) -> Iterator[h5py.File]:
    """Create or change a file that is not published yet. Raises OSError if any of it could not be written."""
    exists = path.exists()
    with _DeferringFile(path, "r+" if exists else "x+") as stream:
        try:
            with h5py.File(stream, "r+" if exists else "w", **options) as file:
                file.attrs["format_version"] = FORMAT_VERSION
                yield file
        finally:
            if stream.failure:
                raise stream.failure


class _DeferringFile(io.FileIO):
    """Hides a full disk from HDF5 until it has closed the file: after a failed write it can crash the process."""

    failure: OSError | None = None

    def write(self, content: Any, /) -> int:
        rest = memoryview(content).cast("B")
        size = len(rest)
        with self._deferred():
            while rest and not self.failure:
                rest = rest[super().write(rest) :]
        return size

    def truncate(self, size: int | None = None, /) -> int:
        with self._deferred():
            super().truncate(size)
        return size or 0

    @contextmanager
    def _deferred(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.failure = error
