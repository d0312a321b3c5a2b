"""Writing inputs that come without their zeros."""

from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any, cast

import numpy as np

from mpifed.data.conversion.inputs import InputWriter, ValueRange
from mpifed.data.samples import Samples
from mpifed.data.sparse import SparseRows
from mpifed.ragged import Array

_MOST_DENSE_VALUES = 2**26
_SPARSE_DENSITY = 0.25
_VALUES_AT_ONCE = 2**22


class SparseWriter(InputWriter):
    """Stores `SparseRows` as they are if they would fill a large array mostly with zeros, and else as that array.

    Their values must be finite, and of the run's type.
    """

    def __init__(self, spill: IO[bytes], float_type: str) -> None:
        super().__init__(spill, float_type)
        self._matrices: list[SparseRows] = []

    def add(self, samples: Samples) -> None:
        self._matrices.append(cast(SparseRows, samples.x))

    def write(self, file: Path, digest: Any) -> ValueRange:
        matrices = self._matrices
        self._matrices = []
        dense_size = sum(matrix.size for matrix in matrices)
        density = sum(len(matrix.values) for matrix in matrices) / dense_size
        if dense_size > _MOST_DENSE_VALUES and density < _SPARSE_DENSITY:
            return _write_sparse(matrices, file, digest)
        for matrix in matrices:
            for piece in matrix.cut(at_once=max(_VALUES_AT_ONCE // matrix.width, 1)):
                super().add(Samples(str(file), piece.dense(), piece.sizes))
        return super().write(file, digest)


def _write_sparse(matrices: Sequence[SparseRows], file: Path, digest: Any) -> ValueRange:
    parts = {part: [getattr(matrix, part) for matrix in matrices] for part in ("sizes", "columns", "values")}
    parts["width"] = [np.array([matrices[0].width])]
    for part, pieces in parts.items():
        _write_joined(pieces, SparseRows.file_of(part, file), digest)

    whole = SparseRows.open(file)
    all_integers = all((np.floor(matrix.values) == matrix.values).all() for matrix in matrices)
    extreme_places = [whole.values.argmin(), whole.values.argmax()] if len(whole.values) else [0, 0]
    extreme_rows = whole.starts.searchsorted(extreme_places, "right") - 1
    return ValueRange(all_integers, extreme_rows.tolist())


def _write_joined(pieces: Sequence[Array], file: Path, digest: Any) -> None:
    """Write the pieces as one npy file, without joining them in memory."""
    header = {"descr": pieces[0].dtype.str, "fortran_order": False, "shape": (sum(map(len, pieces)),)}
    with file.open("wb") as stream:
        np.lib.format.write_array_header_2_0(stream, header)
        for piece in pieces:
            stream.write(piece.data)
            digest.update(piece.data)
