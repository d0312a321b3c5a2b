"""Parquet and Arrow files, behind one way to read their typed columns."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mpifed.errors import BadInput, reading_file
from mpifed.formats.compression import refuse_large_table

_ROWS_AT_ONCE = 8192
_BYTES_OF_A_VALUE = {"BOOLEAN": 1, "INT64": 8, "INT96": 8, "DOUBLE": 8}
"""By Parquet's types. Any other takes at least 4."""


class ArrowFile:
    """A file in Arrow's stream or file format, which is also Feather's. Unless compressed, it is only mapped."""

    def __init__(self, stream: Any, path: Path) -> None:
        from pyarrow import Table, ipc

        is_a_file = stream.read_at(6, 0) == b"ARROW1"
        reader = (ipc.open_file if is_a_file else ipc.open_stream)(stream)
        batches = map(reader.get_batch, range(reader.num_record_batches)) if is_a_file else reader
        self._table = Table.from_batches(_within_the_limit(batches, path), reader.schema)
        self._table.validate(full=True)  # A damaged offset would otherwise be followed.
        self.schema = self._table.schema
        self.row_count: int = self._table.num_rows

    def read(self, names: Sequence[str]) -> Any:
        """Return those columns as a pyarrow table."""
        return self._table.select(names)

    def batches(self, names: Sequence[str]) -> Iterator[Any]:
        """Yield those columns, some rows at a time."""
        table = self.read(names)
        for first in range(0, self.row_count, _ROWS_AT_ONCE):
            yield from table.slice(first, _ROWS_AT_ONCE).combine_chunks().to_batches()

    def last_rows(self, names: Sequence[str], count: int) -> list[dict[str, Any]]:
        return list(self.read(names).slice(max(self.row_count - count, 0)).to_pylist())

    def feature_type(self, column: str) -> str | None:
        """Return Hugging Face's type of a column, such as `ClassLabel`, if the file records one."""
        described = json.loads((self.schema.metadata or {}).get(b"huggingface", "{}"))
        feature = described.get("info", {}).get("features", {}).get(column)
        return feature.get("_type") if isinstance(feature, dict) else None


class ParquetFile(ArrowFile):
    """A Parquet file, of which only what is asked for is decoded."""

    def __init__(self, stream: Any, path: Path) -> None:
        from pyarrow import parquet

        self._path = path
        self._file = parquet.ParquetFile(stream)
        self.schema = self._file.schema_arrow
        self.row_count = self._file.metadata.num_rows
        refuse_large_table(_stated_bytes(self._file.metadata), path)

    def read(self, names: Sequence[str]) -> Any:
        from pyarrow import Table

        return Table.from_batches(self.batches(names)) if self.row_count else self._file.read(names)

    def batches(self, names: Sequence[str]) -> Iterator[Any]:
        yield from _within_the_limit(self._file.iter_batches(_ROWS_AT_ONCE, columns=names), self._path)

    def last_rows(self, names: Sequence[str], count: int) -> list[dict[str, Any]]:
        rows: list[dict[str, Any]] = []
        for batch in self._file.iter_batches(_ROWS_AT_ONCE, row_groups=[self._file.num_row_groups - 1], columns=names):
            rows += batch.slice(max(batch.num_rows - count, 0)).to_pylist()
        return rows[-count:]


def _stated_bytes(metadata: Any) -> int:
    """Return the least that a Parquet file decodes to. A text that repeats is stored once, so it may be far more."""
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    chunks = (group.column(place) for group in groups for place in range(group.num_columns))
    return sum(
        max(chunk.total_uncompressed_size, chunk.num_values * _BYTES_OF_A_VALUE.get(chunk.physical_type, 4))
        for chunk in chunks
    )


def _within_the_limit(batches: Iterable[Any], path: Path) -> Iterator[Any]:
    size = 0
    for batch in batches:
        size += batch.get_total_buffer_size()
        refuse_large_table(size, path)
        yield batch


@contextmanager
def opened(path: Path, layout: type[ArrowFile]) -> Iterator[ArrowFile]:
    """Open a file as one of the two classes, and blame it for what goes wrong while it is read."""
    try:
        import pyarrow
    except ImportError:
        raise BadInput("Parquet and Arrow need pyarrow. Install it with `pip install pyarrow`.") from None
    open_stream = pyarrow.OSFile if layout is ParquetFile else pyarrow.memory_map
    with reading_file(path, f"Cannot read {path}", "Get a fresh copy."), open_stream(str(path)) as stream:
        yield layout(stream, path)
