"""Parquet files, as Hugging Face, pandas and databases write them."""

import io
import json
from collections.abc import Iterator
from dataclasses import replace
from decimal import Decimal
from typing import Any

import numpy as np

from mpifed.data.readers.pictures import decoded, frame_notes, stacked
from mpifed.data.samples import UNLABELLED, Samples
from mpifed.data.tables.cells import may_end_in_summary, summaries_among, typed_rows
from mpifed.data.tables.files import TableFile
from mpifed.data.tables.identifiers import is_named_like_a_measure
from mpifed.data.tables.roles import FOR_DATES, Columns
from mpifed.data.tables.rows import Rows, summary_notes
from mpifed.errors import BadInput, reading_file
from mpifed.formats.sheet import column_key
from mpifed.formats.summaries import LAST_ROWS
from mpifed.ragged import Array

_ROWS_AT_ONCE = 8192


def parquet_rows(file: TableFile, columns: Columns, blank: Samples) -> Iterator[Rows]:
    try:
        from pyarrow import parquet, types
    except ImportError:
        raise BadInput("Parquet needs pyarrow. Install it with `pip install pyarrow`.") from None
    path = file.path
    with reading_file(path, f"Cannot read {path}", "Get a fresh copy."), parquet.ParquetFile(path) as table:
        schema = table.schema_arrow
        wanted = columns.meet(file, schema.names, _row_names(table))
        by_key = {column_key(name): name for name in schema.names}
        stored = {name: name if name in schema.names else by_key[column_key(name)] for name in wanted}
        kinds = {name: schema.field(its).type for name, its in stored.items()}
        for name in columns.inputs:
            if name in kinds and types.is_temporal(kinds[name]) and not columns.is_categorical(name):
                raise BadInput(f"{path}: the column {name} holds dates or times, which are no input. {FOR_DATES}")
        are_images = columns.sole_input in kinds and types.is_struct(kinds[columns.sole_input])
        summaries = _summaries(table, columns.labels)
        blank = replace(blank, may_be_grey=are_images, notes=summary_notes(blank.origin, "sample", summaries))
        first = 0
        animated: list[str] = []
        for batch in table.iter_batches(_ROWS_AT_ONCE, columns=list(stored.values())):
            places = first + np.arange(batch.num_rows)
            first += batch.num_rows
            is_sample = ~np.isin(places, summaries)
            if not is_sample.any():
                continue
            rows = batch if is_sample.all() else batch.filter(is_sample)
            cells = {
                name: _column(rows[its], f"{path}, column {name}", places[0], animated) for name, its in stored.items()
            }
            for name in set(columns.labels) & set(stored):
                if _is_class_label(schema, stored[name]) and isinstance(labels := cells[name], np.ndarray):
                    cells[name] = np.where(labels < 0, UNLABELLED, labels)
            notes = [*blank.notes, *frame_notes(animated)]
            animated.clear()
            origin = replace(blank, lines=places[is_sample], word="sample", notes=notes)
            yield typed_rows(columns, origin, rows.num_rows, cells)


def _row_names(table: Any) -> list[str]:
    """The columns of pandas' index that only tell the rows apart. One with a name may also be an ordinary column."""
    from pyarrow import types

    schema = table.schema_arrow
    described = (schema.pandas_metadata or {}).get("index_columns", [])

    def names_rows(name: str) -> bool:
        if types.is_temporal(schema.field(name).type):
            return True
        return not is_named_like_a_measure(name) and len(table.read([name])[name].unique()) == table.metadata.num_rows

    return [
        name for name in schema.names if name.startswith("__index_level_") or (name in described and names_rows(name))
    ]


def _summaries(table: Any, labels: list[str]) -> list[int]:
    from pyarrow import types

    names = [field.name for field in table.schema_arrow if not types.is_nested(field.type)]
    if not names or not table.metadata.num_rows:
        return []
    last_rows: list[dict[str, Any]] = []
    for batch in table.iter_batches(_ROWS_AT_ONCE, row_groups=[table.num_row_groups - 1], columns=names):
        last_rows = batch.slice(max(batch.num_rows - LAST_ROWS, 0)).to_pylist()
    if not may_end_in_summary(last_rows, names, labels):
        return []
    return summaries_among(table.read(names).to_pylist(), names, labels)


def _is_class_label(schema: Any, column: str) -> bool:
    """Hugging Face's type for class numbers, among which a negative one means no label."""
    described = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    return bool(described.get("info", {}).get("features", {}).get(column, {}).get("_type") == "ClassLabel")


def _column(column: Any, origin: str, first: int, animated: list[str]) -> list[Any] | Array:
    """Images of several frames are added to `animated`."""
    from pyarrow import types

    if types.is_struct(column.type) and not column.null_count:
        contents = enumerate(column.field("bytes").to_pylist(), start=first)
        images = [decoded(io.BytesIO(content), f"{origin}, sample {row}", animated) for row, content in contents]
        return stacked(images, origin)
    if types.is_temporal(column.type):
        return [None if cell is None else str(cell) for cell in column.to_pylist()]
    if types.is_primitive(column.type) and not column.null_count:
        return np.asarray(column.to_numpy(zero_copy_only=False))
    cells = list(column.to_pylist())
    return list(map(_without_decimals, cells)) if "decimal" in str(column.type) else cells


def _without_decimals(cell: Any) -> Any:
    """A DECIMAL without a fraction may be an id, which a float would round."""
    if isinstance(cell, list):
        return list(map(_without_decimals, cell))
    if isinstance(cell, Decimal):
        return int(cell) if cell.as_tuple().exponent == 0 and abs(cell) < 2**63 else float(cell)
    return cell
