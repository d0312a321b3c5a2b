"""Opening a run's HDF5 files in a way that survives cluster file systems: no locks, stale handles and full disks."""

import errno
import functools
import io
import math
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

_RETRY_PAUSES = (0.1, 0.5, 2)
_VALUES_AT_ONCE = 2**19


def retried(read: Callable[P, T]) -> Callable[P, T]:
    """Make a reading function try again when its file goes stale.

    On NFS, that happens when another node replaces the file. The new one is whole.
    """

    @functools.wraps(read)
    def with_retries(*args: P.args, **kwargs: P.kwargs) -> T:
        for pause in _RETRY_PAUSES:
            try:
                return read(*args, **kwargs)
            except Unreadable as fault:
                if getattr(fault.__cause__, "errno", None) != errno.ESTALE:
                    raise
            time.sleep(pause)
        return read(*args, **kwargs)

    return with_retries


def row_chunks(dataset: h5py.Dataset) -> Iterator[slice]:
    """Yield slices that cover the dataset's rows, a few megabytes at a time."""
    row_size = max(math.prod(dataset.shape[1:]), 1)
    rows_at_once = max(_VALUES_AT_ONCE // row_size, 1)
    for start in range(0, len(dataset), rows_at_once):
        yield slice(start, min(start + rows_at_once, len(dataset)))


@contextmanager
def reading(path: Path, what: str, cure: str) -> Iterator[h5py.File]:
    """Open a trace or a checkpoint, as `what` says. Whatever goes wrong within is reported as a fault of the file."""
    with open_hdf5(path, f"{path} is damaged or is no {what}", cure) as file:
        version = int(file.attrs["format_version"])
        if version > FORMAT_VERSION:
            raise Unreadable(
                f"{path} has format version {version}, and this mpifed reads up to {FORMAT_VERSION}. Upgrade mpifed."
            )
        yield file


@contextmanager
def writing(path: Path, **options: Any) -> Iterator[h5py.File]:
    """Create or change a file that is not published yet. Raise OSError if any of it could not be written."""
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
    """A file that hides a full disk until HDF5 has closed it, since after a failed write HDF5 can crash the process."""

    failure: OSError | None = None

    def write(self, content: Any, /) -> int:
        unwritten = memoryview(content).cast("B")
        size = len(unwritten)
        with self._deferred():
            while unwritten and not self.failure:
                written = super().write(unwritten)
                unwritten = unwritten[written:]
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
