"""Writing trace.h5. Rows go into a private working file, and whole copies of that are published."""

import bisect
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import h5py
import numpy as np

from mpifed.ragged import Array
from mpifed.storage import hdf5, unpublished
from mpifed.storage.columns import Column
from mpifed.storage.folder import TRACE, RunFolder
from mpifed.storage.stored_column import StoredColumn, create_column, describe

_FEWEST_CHUNK_ROWS = 16
_MOST_CHUNK_ROWS = 16384
_MATRIX_CHUNK_VALUES = 2**18


class Tables:
    """The tables of the working file, while it is open. A table is a group, with a dataset for each column."""

    def __init__(self, file: h5py.File) -> None:
        self.attributes = file.attrs
        self._file = file

    @property
    def last_round(self) -> int:
        return len(self._file["rounds/round"]) - 1

    def declare(
        self, table: str, columns: Mapping[str, Column], expected_rows: int, first: Mapping[str, Array]
    ) -> None:
        """Create those of the table's columns that the file lacks, with their rows in `first` or else blank ones."""
        if table not in self._file:
            self._file.create_group(table, track_order=True)
        group = self._file[table]
        existing = _opened(group)
        length = max([*map(len, existing.values()), *map(len, first.values())], default=0)
        chunk_rows = int(np.clip(expected_rows, _FEWEST_CHUNK_ROWS, _MOST_CHUNK_ROWS))
        for name, column in columns.items():
            if name in existing:
                continue
            values = np.asarray(first[name]) if name in first else _blanks(column, length)
            dtype = h5py.string_dtype("utf-8", values.itemsize) if column.dtype == "text" else column.dtype
            data = values.astype(dtype, copy=False).view(dtype)  # the view keeps h5py's mark of the encoding
            create_column(group, name, column, data, chunk_rows)

    def declare_matrix(
        self, table: str, name: str, column: Column, shape: tuple[int, int], rows_of: Callable[[Array], Array]
    ) -> None:
        """Create a 2-D column if the file lacks it, from `rows_of(row numbers)`.

        It is mostly zeros and may be too large to hold, so it is compressed and written a chunk at a time.
        """
        if name in self._file[table]:
            return
        height, width = shape
        chunk_width = max(width, 1)
        chunk_rows = int(np.clip(_MATRIX_CHUNK_VALUES // chunk_width, 1, height))
        dataset = self._file[table].create_dataset(
            name,
            shape,
            column.dtype,
            chunks=(chunk_rows, chunk_width),
            maxshape=(None, None),
            fletcher32=True,
            compression=1,
        )
        describe(dataset.id, column)
        if not width:
            return
        for start in range(0, height, chunk_rows):
            stop = min(start + chunk_rows, height)
            dataset[start:stop] = rows_of(np.arange(start, stop))

    def add(self, rows: unpublished.Rows) -> None:
        """Append the rows of some rounds, and update the clients' table. A round that is there already is replaced."""
        for table, columns in rows.items():
            if table == "clients":
                self.overwrite(table, columns)
            elif len(columns["round"]):
                self.write_from(table, int(columns["round"][0]), columns)

    def write_from(self, table: str, first_round: int, rows: Mapping[str, Array]) -> None:
        """Replace the table's rows from that round on. Empty `rows` just cut them off."""
        group = self._file[table]
        round_numbers = group["round"]
        kept = len(round_numbers)
        if kept and round_numbers[-1] >= first_round:
            kept = bisect.bisect_left(round_numbers, first_round)
        length = kept + len(rows.get("round", ()))
        columns = _opened(group)
        for column in columns.values():
            column.resize(length)
        for name, values in rows.items():
            columns[name].write(kept, values)

    def overwrite(self, table: str, values: Mapping[str, Any], rows: int | slice = slice(None)) -> None:
        """Set those rows of the named columns."""
        for name, value in values.items():
            self._file[table][name][rows] = value


class TraceWriter:
    """Owns the working file of a run's trace."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self._working_file = folder.draft()

    def continue_published(self) -> None:
        """Start from the published trace, and the rows that a killed job had saved beside it."""
        shutil.copyfile(self._folder.path / TRACE, self._working_file)
        with self.editing() as tables:
            for rows in unpublished.rows_after(self._folder.path, tables.last_round):
                tables.add(rows)

    @contextmanager
    def editing(self) -> Iterator[Tables]:
        with hdf5.writing(self._working_file) as file:
            yield Tables(file)

    def publish(self, last: bool = False) -> None:
        """Publish a copy of the working file or, the `last` time, the file itself."""
        draft = self._working_file if last else shutil.copyfile(self._working_file, self._folder.draft())
        self._folder.publish(draft, TRACE)
        self._folder.remove_parts(unpublished.PATTERN)


def _blanks(column: Column, length: int) -> Array:
    return np.full(length, column.blank if column.dtype == "float64" else 0)


def _opened(table: h5py.Group) -> dict[str, StoredColumn]:
    return {name: StoredColumn(table, name) for name in table}
