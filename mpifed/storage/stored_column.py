"""One column of a trace, through h5py's low-level calls.

A trace has some 70 small columns. For those, `h5py.Dataset` spends several times as long in Python as HDF5 does.
"""

import h5py
import numpy as np
from h5py import h5a, h5d, h5p, h5s, h5t

from mpifed.ragged import Array
from mpifed.storage.columns import Column

_TEXT = h5py.string_dtype()
_STORED_TEXT = h5t.py_create(_TEXT, logical=True)
_PYTHON_TEXT = h5t.py_create(_TEXT)


class StoredColumn:
    """An open dataset, with one entry for each row of its table."""

    def __init__(self, table: h5py.Group, name: str) -> None:
        self._dataset = h5d.open(table.id, name.encode())
        self._shape: tuple[int, ...] = self._dataset.shape

    def __len__(self) -> int:
        return self._shape[0]

    def read(self) -> Array:
        values = np.empty(self._shape, self._dataset.dtype)
        self._dataset.read(h5s.ALL, h5s.ALL, values)
        return values

    def resize(self, length: int) -> None:
        if length != len(self):
            self._shape = (length,)
            self._dataset.set_extent(self._shape)

    def write(self, first_row: int, values: Array) -> None:
        """Set the rows from that one on. NumPy converts the values, since HDF5 would round them in its own way."""
        values = np.ascontiguousarray(values, self._dataset.dtype)
        rows = self._dataset.get_space()
        rows.select_hyperslab((first_row,), values.shape)
        self._dataset.write(h5s.create_simple(values.shape), rows, values)


def create_column(table: h5py.Group, name: str, column: Column, values: Array, chunk_rows: int) -> None:
    """Create a column that starts with those values and can grow. Each chunk has a checksum."""
    layout = h5p.create(h5p.DATASET_CREATE)
    layout.set_chunk((chunk_rows,))
    layout.set_fletcher32()
    layout.set_obj_track_times(False)
    stored_type = h5t.py_create(values.dtype, logical=True)
    space = h5s.create_simple(values.shape, (h5s.UNLIMITED,))
    dataset = h5d.create(table.id, name.encode(), stored_type, space, layout, _names_in_utf8())
    if len(values):
        dataset.write(h5s.ALL, h5s.ALL, np.ascontiguousarray(values))
    describe(dataset, column)


def describe(dataset: h5d.DatasetID, column: Column) -> None:
    """Give a new dataset the attributes that say what it holds."""
    scalar = h5s.create(h5s.SCALAR)
    for name, text in ((b"description", column.description), (b"unit", column.unit)):
        h5a.create(dataset, name, _STORED_TEXT, scalar).write(np.array(text, _TEXT), _PYTHON_TEXT)


def _names_in_utf8() -> h5p.PropLCID:
    links = h5p.create(h5p.LINK_CREATE)
    links.set_char_encoding(h5t.CSET_UTF8)
    return links
