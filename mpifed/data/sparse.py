"""Inputs that are mostly zeros, kept without those zeros."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from mpifed import ragged
from mpifed.data.arrays import mapped
from mpifed.ragged import Array

_ROWS_AT_ONCE = 2**12


@dataclass(frozen=True, eq=False)
class SparseRows:
    """A matrix in which row i has the `sizes[i]` values from `starts[i]` on, each in its place of `columns`.

    It stands in for a dense array. A slice of it stays sparse, and any other index gives dense rows.
    """

    starts: Array
    sizes: Array
    columns: Array
    values: Array
    width: int

    ndim: ClassVar[int] = 2

    @classmethod
    def end_to_end(cls, sizes: Array, columns: Array, values: Array, width: int) -> Self:
        """Return the matrix whose rows' values follow one another."""
        return cls(ragged.starts(sizes), sizes, columns, values, width)

    @staticmethod
    def file_of(part: str, dense_file: Path) -> Path:
        """Return the npy file that holds one part of a matrix, in place of `dense_file`."""
        return dense_file.with_suffix(f".{part}")

    @classmethod
    def open(cls, dense_file: Path) -> Self:
        """Map the matrix that is stored in place of `dense_file` into memory."""
        parts = ("sizes", "columns", "values", "width")
        sizes, columns, values, width = (mapped(cls.file_of(part, dense_file)) for part in parts)
        return cls.end_to_end(sizes, columns, values, width.item())

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.width

    @property
    def size(self) -> int:
        return len(self) * self.width

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.values.dtype

    @property
    def nbytes(self) -> int:
        return self.starts.nbytes + self.sizes.nbytes + self.columns.nbytes + self.values.nbytes

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitem__(self, index: Any) -> Any:
        """Take rows, or rows and a slice of the columns."""
        if isinstance(index, slice):
            return replace(self, starts=self.starts[index], sizes=self.sizes[index])
        rows, wanted = index if isinstance(index, tuple) else (index, None)
        taken = self.take(np.ravel(rows))
        if wanted is not None:
            taken = taken.with_columns(range(*wanted.indices(self.width)))
        return taken.dense().reshape(*np.shape(rows), taken.width)

    def reshape(self, rows: int, width: int) -> Self:
        """Return the matrix itself, since its samples are flat already."""
        return self

    def dense(self) -> Array:
        """Return the matrix with its zeros. Here and in `with_columns`, the rows must lie end to end."""
        matrix = np.zeros(self.shape, self.dtype)
        matrix[ragged.owners(self.sizes), self.columns] = self.values
        return matrix

    def take(self, rows: Array) -> Self:
        """Return a copy of those rows, end to end."""
        sizes = self.sizes[rows]
        places = np.repeat(self.starts[rows], sizes) + ragged.positions(sizes)
        return self.end_to_end(sizes, self.columns[places], self.values[places], self.width)

    def with_columns(self, wanted: range) -> Self:
        """Return only those columns, numbered from 0."""
        new_columns, remainders = np.divmod(self.columns - wanted.start, wanted.step)
        is_kept = (remainders == 0) & (new_columns >= 0) & (new_columns < len(wanted))
        return self.end_to_end(self.row_sums(is_kept), new_columns[is_kept], self.values[is_kept], len(wanted))

    def cut(self, rows: Array | None = None, at_once: int = _ROWS_AT_ONCE) -> Iterator[Self]:
        """Yield copies of the rows, some at a time."""
        rows = np.arange(len(self)) if rows is None else rows
        for first in range(0, len(rows), at_once):
            yield self.take(rows[first : first + at_once])

    def row_sums(self, terms: Array) -> Array:
        """Return each row's sum of `terms`, which has a whole number for each of `values`."""
        running = np.insert(np.cumsum(terms), 0, 0)
        return np.asarray(running[self.starts + self.sizes] - running[self.starts])

    def moments(self, rows: Array) -> tuple[Array, Array]:
        """Return each column's mean and variance over those rows."""
        origin = self[rows[0]].astype(np.float64)  # Sums about one sample do not cancel.
        total = np.zeros(self.width)
        squares = np.zeros(self.width)
        zeros = np.full(self.width, len(rows))
        for piece in self.cut(rows):
            centred = piece.values - origin[piece.columns]
            total += np.bincount(piece.columns, centred, self.width)
            squares += np.bincount(piece.columns, centred**2, self.width)
            zeros -= np.bincount(piece.columns, minlength=self.width)
        offset = (total - zeros * origin) / len(rows)
        variance = (squares + zeros * origin**2) / len(rows) - offset**2
        return origin + offset, np.maximum(variance, 0)
