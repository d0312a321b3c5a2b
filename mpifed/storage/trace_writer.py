"""trace.h5. Rows go into a private working file, and whole copies of it are published."""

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

_CHUNK_ROWS = (16, 16384)


class Tables:
    """The working file, while it is open."""

    def __init__(self, file: h5py.File) -> None:
        self.attributes, self._file = file.attrs, file

    @property
    def last_round(self) -> int:
        return len(self._file["rounds/round"]) - 1

    def declare(
        self, table: str, columns: Mapping[str, Column], expected_rows: int, first: Mapping[str, Array]
    ) -> None:
        """Make those of `columns` that the file lacks. `first` has their rows so far, or else they are blank."""
        group = self._file.get(table)
        group = self._file.create_group(table, track_order=True) if group is None else group
        length = max(map(len, [*group.values(), *first.values()]), default=0)
        for name, column in columns.items():
            if name in group:
                continue
            blank = np.nan if column.dtype == "float64" else 0
            values = np.asarray(first[name]) if name in first else np.full(length, blank)
            dtype = h5py.string_dtype("utf-8", values.itemsize) if column.dtype == "text" else column.dtype
            dataset = group.create_dataset(
                name,
                data=values.astype(dtype, copy=False).view(dtype),
                maxshape=(None,),
                chunks=(int(np.clip(expected_rows, *_CHUNK_ROWS)),),
                fletcher32=True,
            )
            dataset.attrs.update(description=column.description, unit=column.unit)

    def declare_matrix(
        self, table: str, name: str, column: Column, shape: tuple[int, int], rows_of: Callable[[Array], Array]
    ) -> None:
        """A 2-D column, which is mostly zeros and may be too large to hold."""
        if name not in self._file[table]:
            chunks = (int(np.clip(2**18 // max(shape[1], 1), 1, shape[0])), max(shape[1], 1))
            options = {"chunks": chunks, "maxshape": (None, None), "fletcher32": True, "compression": 1}
            dataset = self._file[table].create_dataset(name, shape, column.dtype, **options)
            dataset.attrs.update(description=column.description, unit=column.unit)
            for first in range(0, shape[0] * bool(shape[1]), chunks[0]):
                dataset[first : first + chunks[0]] = rows_of(np.arange(first, min(first + chunks[0], shape[0])))

    def add(self, rows: unpublished.Rows) -> None:
        """A round that is there already is replaced."""
        for table, columns in rows.items():
            if table == "clients":
                self.overwrite(table, columns)
            elif len(columns["round"]):
                self.write_from(table, int(columns["round"][0]), columns)

    def write_from(self, table: str, first_round: int, rows: Mapping[str, Array]) -> None:
        """Replace the rows from that round on. Empty `rows` just cut them off."""
        group = self._file[table]
        numbers = group["round"]
        kept = len(numbers)
        if kept and numbers[-1] >= first_round:
            kept = bisect.bisect_left(numbers, first_round)
        for dataset in group.values():
            dataset.resize((kept + len(rows.get("round", ())),))
        for name, values in rows.items():
            group[name][kept:] = np.asarray(values, group[name].dtype)

    def overwrite(self, table: str, values: Mapping[str, Any], rows: int | slice = slice(None)) -> None:
        for name, value in values.items():
            self._file[table][name][rows] = value


class TraceWriter:
    def __init__(self, folder: RunFolder) -> None:
        self._folder, self._working = folder, folder.draft()

    def continue_published(self) -> None:
        """With the rows that a killed job had saved beside it."""
        shutil.copyfile(self._folder.path / TRACE, self._working)
        with self.editing() as tables:
            for rows in unpublished.rows_after(self._folder.path, tables.last_round):
                tables.add(rows)

    @contextmanager
    def editing(self) -> Iterator[Tables]:
        with hdf5.writing(self._working) as file:
            yield Tables(file)

    def publish(self, last: bool = False) -> None:
        self._folder.publish(self._working if last else shutil.copyfile(self._working, self._folder.draft()), TRACE)
        self._folder.remove_parts(unpublished.PATTERN)
