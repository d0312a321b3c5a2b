"""NumPy's npz files."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from mpifed.data.readers.array_files import ArrayFileReader
from mpifed.data.readers.named_arrays import samples_of_arrays
from mpifed.data.samples import Samples, Source
from mpifed.errors import reading_file


class Npz(ArrayFileReader):
    """One file with the arrays x and y, and perhaps client, x_test and so on."""

    def source_at(self, path: Path) -> Source:
        def read() -> Iterator[Samples]:
            cure = "Save it again with numpy.savez, from arrays of numbers or text and not of objects."
            with reading_file(path, f"Cannot read {path}", cure), path.open("rb") as stream:
                yield from samples_of_arrays(np.lib.npyio.NpzFile(stream, allow_pickle=False), str(path))

        return Source(read, [path])
