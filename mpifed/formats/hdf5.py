"""Opening any HDF5 file to read it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import h5py

from mpifed.errors import reading_file


@contextmanager
def open_hdf5(path: Path, subject: str, cure: str) -> Iterator[h5py.File]:
    """Open the file through Python, so that HDF5 takes no lock, whatever HDF5_USE_FILE_LOCKING says."""
    with reading_file(path, subject, cure), path.open("rb") as stream, h5py.File(stream, "r") as file:
        yield file
