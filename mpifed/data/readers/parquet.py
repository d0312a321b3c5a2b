"""Parquet files, as Hugging Face writes them."""

import dataclasses
import io
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from mpifed.data.labels import UNLABELLED
from mpifed.data.readers.cells import typed_samples
from mpifed.data.readers.pictures import decoded, stacked
from mpifed.data.readers.tables import Columns
from mpifed.data.samples import Samples
from mpifed.errors import BadInput, reading_file
from mpifed.files.sheet import column_key
from mpifed.ragged import Array

_ROWS_AT_ONCE = 8192


def parquet_samples(file: Path, columns: Columns, blank: Samples) -> Iterator[Samples]:
    try:
        from pyarrow import parquet, types
    except ImportError:
        raise BadInput("Parquet needs pyarrow. Install it with `pip install pyarrow`.") from None
    with reading_file(file, f"Cannot read {file}", "Get a fresh copy."), parquet.ParquetFile(file) as table:
        schema = table.schema_arrow
        columns.meet(file, names := [name for name in schema.names if not name.startswith("__index_level_")])
        by_key = {column_key(name): name for name in names}
        stored = {name: name if name in names else by_key[column_key(name)] for name in columns.roles + columns.inputs}
        are_images = len(columns.inputs) == 1 and types.is_struct(schema.field(stored[columns.inputs[0]]).type)
        first = 0
        for rows in table.iter_batches(_ROWS_AT_ONCE, columns=list(stored.values())):
            cells = {name: _column(rows[its], f"{file}, column {name}", first) for name, its in stored.items()}
            for name in columns.labels:
                if _is_class_label(schema, stored[name]) and isinstance(labels := cells[name], np.ndarray):
                    cells[name] = np.where(labels < 0, UNLABELLED, labels)
            yield typed_samples(columns, dataclasses.replace(blank, first_row=first, may_be_grey=are_images), cells)
            first += rows.num_rows


def _is_class_label(schema: Any, column: str) -> bool:
    """Hugging Face's type for class numbers, among which a negative one means no label."""
    described = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    return bool(described.get("info", {}).get("features", {}).get(column, {}).get("_type") == "ClassLabel")


def _column(column: Any, origin: str, first: int) -> list[Any] | Array:
    from pyarrow import types

    if types.is_struct(column.type) and not column.null_count:
        contents = enumerate(column.field("bytes").to_pylist(), start=first)
        return stacked([decoded(io.BytesIO(content), f"{origin}, sample {row}") for row, content in contents], origin)
    if types.is_primitive(column.type) and not column.null_count:
        return np.asarray(column.to_numpy(zero_copy_only=False))
    return list(column.to_pylist())
