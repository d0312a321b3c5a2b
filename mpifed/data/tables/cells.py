"""For formats whose cells have types of their own, as those of JSON Lines and Parquet do."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from types import UnionType
from typing import Any

import numpy as np

from mpifed.data.arrays import as_array, as_rows
from mpifed.data.samples import UNLABELLED, Samples
from mpifed.data.tables.roles import ColumnRoles
from mpifed.data.tables.rows import Rows
from mpifed.data.text.layouts import normalized
from mpifed.formats.sheet import column_key
from mpifed.formats.summaries import LAST_ROWS, may_be_summary, summary_rows
from mpifed.formats.text import text_array
from mpifed.ragged import Array

Record = Mapping[str, Any]
"""One row, by the names of its columns."""


def typed_rows(roles: ColumnRoles, blank: Samples, count: int, columns: Mapping[str, list[Any] | Array]) -> Rows:
    """Return rows from columns that are arrays, or lists in which a gap is None.

    A lone input may have rows of unequal length if they could be tokens, and so may a lone label.
    """
    values = {}
    for name, column in columns.items():
        origin = f"{blank.origin}, column {name}"
        if not isinstance(column, list):
            values[name] = as_array(column, origin)
            continue
        if name in roles.settings.text_columns and not _are_plain_texts(column, roles):
            values[name] = np.fromiter(column, object, len(column))  # `texts_of` knows what they may be.
            continue
        if None in column:
            may_have_gaps = name in roles.suspects or (name in roles.inputs and roles.settings.encodes_columns)
            if not may_have_gaps:
                problem = "the value is missing. Fill it in, remove the row, or see data.missing."
                raise replace(blank, origin=origin).error(column.index(None), problem)
            column = _with_gaps_marked(column)

        is_lone_input = name == roles.sole_input or roles.inputs == [name]
        if all(isinstance(cell, str) for cell in column):
            values[name] = text_array(column if name in roles.settings.text_columns else list(map(normalized, column)))
        elif is_lone_input and _are_lists_of(column, int):
            values[name], is_padded = as_rows(column, origin, 0)
            blank = replace(blank, may_pad=True, is_padded=is_padded)
        elif roles.labels == [name] and _are_lists_of(column, int | float):
            values[name], is_padded = as_rows(column, origin, UNLABELLED)
            if is_padded:
                blank = replace(blank, label_lengths=np.array([len(row) for row in column]))
        else:
            values[name] = as_array(column, origin)
    return Rows(blank, count, values)


def may_end_in_summary(records: Sequence[Record], names: Sequence[str], labels: Collection[str]) -> bool:
    """Tell from the last records alone whether `summaries_among` could find any."""
    label_places = _places(names, labels)
    return any(may_be_summary(row, label_places) for row in _printed(records[-LAST_ROWS:], names).tolist())


def summaries_among(records: Sequence[Record], names: Sequence[str], labels: Collection[str]) -> list[int]:
    """Return the places of the records that sum or average the others."""
    if not names or not may_end_in_summary(records, names, labels):
        return []
    return summary_rows(_printed(records, names), _places(names, labels))


def _are_plain_texts(column: list[Any], roles: ColumnRoles) -> bool:
    return bool(roles.settings.text) and not any(isinstance(cell, list | dict) for cell in column)


def _with_gaps_marked(column: list[Any]) -> list[Any]:
    gap = "" if any(isinstance(cell, str) for cell in column) else np.nan
    return [gap if cell is None else cell for cell in column]


def _are_lists_of(column: list[Any], value_type: type | UnionType) -> bool:
    return all(isinstance(row, list) and all(isinstance(value, value_type) for value in row) for row in column)


def _places(names: Sequence[str], wanted: Collection[str]) -> list[int]:
    keys = set(map(column_key, wanted))
    return [place for place, name in enumerate(names) if column_key(name) in keys]


def _printed(records: Sequence[Record], names: Sequence[str]) -> Array:
    """Return the records as a matrix of text, as a CSV file would have them."""

    def text(cell: Any) -> str:
        if isinstance(cell, list | dict | bytes):
            return "[...]"
        return "" if cell is None else str(cell)

    return np.array([[text(record.get(name)) for name in names] for record in records], object)
