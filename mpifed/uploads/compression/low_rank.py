"""The compressor `low_rank`."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

from mpifed.experiment.fields import Count, setting
from mpifed.ragged import Array
from mpifed.uploads.compression.base import Compressor, Shapes

if TYPE_CHECKING:
    from numpy.random import RandomState


class _Matrix(NamedTuple):
    """A parameter within an update, with all axes but the first flattened."""

    entries: slice
    rows: int
    columns: int
    values_saved: int


class LowRank(Compressor):
    """Sends each matrix W as P and P^T W, where P is an orthonormal basis of W G for a Gaussian G with r columns.

    That is one step of PowerSGD from a fresh start. A parameter that two factors would not make smaller goes whole.

    Vogels, Karimireddy and Jaggi, 2019. PowerSGD: Practical Low-Rank Gradient Compression for Distributed Optimization.
    """

    class Settings(Compressor.Settings):
        rank: Count = setting("Rank of each matrix that is sent")

    settings: Settings

    def __init__(self, settings: Settings, shapes: Shapes) -> None:
        super().__init__(settings, shapes)
        self._matrices = _matrices_worth_factoring(shapes, settings.rank)

    def upload_bytes(self, size: int, value_bytes: int) -> int:
        values_saved = sum(matrix.values_saved for matrix in self._matrices)
        return value_bytes * (size - values_saved)

    def compress(self, vector: Array, random: RandomState) -> Array:
        import torch

        sent = torch.tensor(vector, dtype=torch.float64)
        for matrix in self._matrices:
            values = sent[matrix.entries].view(matrix.rows, matrix.columns)
            gaussian = torch.tensor(random.standard_normal((matrix.columns, self.settings.rank)))
            basis = torch.linalg.qr(values @ gaussian).Q
            values.copy_(basis @ (basis.T @ values))
        return sent.numpy()


def _matrices_worth_factoring(shapes: Shapes, rank: int) -> list[_Matrix]:
    matrices = []
    offset = 0
    for shape in shapes.values():
        rows = math.prod(shape[:1])
        columns = math.prod(shape[1:])
        size = rows * columns
        values_saved = size - rank * (rows + columns)
        if values_saved > 0:
            matrices.append(_Matrix(slice(offset, offset + size), rows, columns, values_saved))
        offset += size
    return matrices
