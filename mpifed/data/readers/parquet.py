"""Parquet files, as Hugging Face, pandas and databases write them."""

import io
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from decimal import Decimal
from typing import Any, ClassVar

import numpy as np

from mpifed.data.readers.pictures import PictureDecoder, stacked
from mpifed.data.readers.table import TableReader
from mpifed.data.samples import UNLABELLED, Samples
from mpifed.data.tables.cells import may_end_in_summary, summaries_among, typed_rows
from mpifed.data.tables.files import TableFile
from mpifed.data.tables.identifiers import is_named_like_a_measure
from mpifed.data.tables.roles import FOR_DATES, ColumnRoles
from mpifed.data.tables.rows import Rows, summary_notes
from mpifed.errors import BadInput
from mpifed.formats.arrow_files import ArrowFile, ParquetFile, opened
from mpifed.formats.sheet import column_key
from mpifed.formats.summaries import LAST_ROWS
from mpifed.ragged import Array

_UNREAD_MEDIA = {"Audio": "audio", "Video": "video"}


class Parquet(TableReader):
    """A table with typed columns, read a batch at a time. A lone input may be Hugging Face's encoded images."""

    suffixes: ClassVar[tuple[str, ...]] = (".parquet",)
    layout: ClassVar[type[ArrowFile]] = ParquetFile

    def rows(self, file: TableFile, roles: ColumnRoles, blank: Samples) -> Iterator[Rows]:
        with opened(file.path, self.layout) as table:
            wanted = roles.columns_to_read(file, table.schema.names, _index_columns(table))
            fields = {name: _field(table.schema, name) for name in wanted}
            _refuse_other_inputs(table, fields, roles, blank.origin)
            yield from _batches(table, fields, roles, blank)


def _batches(table: ArrowFile, fields: Mapping[str, Any], roles: ColumnRoles, blank: Samples) -> Iterator[Rows]:
    summaries = _summaries(table, roles.labels)
    are_images = any(name == roles.sole_input and _holds_files(field) for name, field in fields.items())
    notes = summary_notes(blank.origin, "sample", summaries)
    blank = replace(blank, place_unit="sample", may_be_grey=are_images, notes=notes)
    # Among Hugging Face's class numbers, a negative one means no label.
    labels_in_file = [name for name in roles.labels if name in fields]
    class_labels = [name for name in labels_in_file if table.feature_type(fields[name].name) == "ClassLabel"]

    first = 0
    for batch in table.batches([field.name for field in fields.values()]):
        places = first + np.arange(batch.num_rows)
        first += batch.num_rows
        is_sample = ~np.isin(places, summaries)
        if not is_sample.any():
            continue
        if not is_sample.all():
            batch = batch.filter(is_sample)
        places = places[is_sample]

        decoder = PictureDecoder()
        columns = {
            name: _values(batch[field.name], f"{blank.origin}, column {name}", places, decoder)
            for name, field in fields.items()
        }
        for name in class_labels:
            labels = columns[name]
            if isinstance(labels, np.ndarray):
                columns[name] = np.where(labels < 0, UNLABELLED, labels)
        yield typed_rows(roles, replace(blank, places=places).with_notes(decoder.notes()), len(places), columns)


def _field(schema: Any, name: str) -> Any:
    """Return the field of that very name, or else the one that differs from it only in case or spacing."""
    if name not in schema.names:
        name = {column_key(stored): stored for stored in schema.names}[column_key(name)]
    return schema.field(name)


def _refuse_other_inputs(table: ArrowFile, fields: Mapping[str, Any], roles: ColumnRoles, origin: str) -> None:
    from pyarrow import types

    for name in roles.inputs:
        if name in fields and types.is_temporal(fields[name].type) and not roles.is_categorical(name):
            raise BadInput(f"{origin}: the column {name} holds dates or times, which are no input. {FOR_DATES}")
        if name in fields and (medium := _UNREAD_MEDIA.get(table.feature_type(fields[name].name) or "")):
            raise BadInput(
                f"{origin}: the column {name} holds {medium}, which mpifed does not read. "
                "Decode it with datasets, and return the arrays x and y from a data.factory."
            )


def _index_columns(table: ArrowFile) -> list[str]:
    """Return the columns of pandas' index that only tell the rows apart. One with a name may also be an input."""
    from pyarrow import types

    schema = table.schema
    in_index = (schema.pandas_metadata or {}).get("index_columns", [])

    def only_names_rows(name: str) -> bool:
        if name.startswith("__index_level_"):
            return True
        if name not in in_index:
            return False
        if types.is_temporal(schema.field(name).type):
            return True
        return not is_named_like_a_measure(name) and len(table.read([name])[name].unique()) == table.row_count

    return [name for name in schema.names if only_names_rows(name)]


def _summaries(table: ArrowFile, labels: Sequence[str]) -> list[int]:
    """Return the rows that sum or average the others. All rows are read only if the last ones give cause."""
    from pyarrow import types

    names = [field.name for field in table.schema if not types.is_nested(field.type)]
    if not names or not table.row_count:
        return []
    if not may_end_in_summary(table.last_rows(names, LAST_ROWS), names, labels):
        return []
    return summaries_among(table.read(names).to_pylist(), names, labels)


def _holds_files(column: Any) -> bool:
    """Tell whether a column has the bytes of a file in each cell, as Hugging Face stores images."""
    from pyarrow import types

    return bool(types.is_struct(column.type) and column.type.get_field_index("bytes") >= 0)


def _values(column: Any, origin: str, places: Array, decoder: PictureDecoder) -> list[Any] | Array:
    """Return an Arrow column as `typed_rows` takes it."""
    from pyarrow import types

    if _holds_files(column) and not column.null_count:
        contents = zip(places, column.field("bytes").to_pylist(), strict=True)
        images = [decoder.decode(io.BytesIO(content), f"{origin}, sample {place}") for place, content in contents]
        return stacked(images, origin)
    if types.is_temporal(column.type):
        return [None if cell is None else str(cell) for cell in column.to_pylist()]
    if types.is_primitive(column.type) and not column.null_count:
        return np.asarray(column.to_numpy(zero_copy_only=False))
    cells = list(column.to_pylist())
    return [_without_decimals(cell) for cell in cells] if "decimal" in str(column.type) else cells


def _without_decimals(cell: Any) -> Any:
    """Return a DECIMAL as a float or, without a fraction, as an int. It may be an id, which a float would round."""
    if isinstance(cell, list):
        return [_without_decimals(item) for item in cell]
    if isinstance(cell, Decimal):
        return int(cell) if cell.as_tuple().exponent == 0 and abs(cell) < 2**63 else float(cell)
    return cell
