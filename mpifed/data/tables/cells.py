"""Columns whose cells have types of their own, as in JSON Lines and Parquet."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from types import UnionType
from typing import Any

import numpy as np

from mpifed.data.samples import UNLABELLED, Samples, as_array, as_rows
from mpifed.data.tables.roles import Columns
from mpifed.data.tables.rows import Rows
from mpifed.formats.sheet import column_key
from mpifed.formats.summaries import LAST_ROWS, may_be_summary, summary_rows
from mpifed.formats.text import text_array
from mpifed.ragged import Array


def typed_rows(columns: Columns, blank: Samples, count: int, cells: Mapping[str, list[Any] | Array]) -> Rows:
    """A gap is None. Only a lone input may have rows of unequal length, and only if they could be tokens."""
    values = {}
    for name, column in cells.items():
        origin = f"{blank.origin}, column {name}"
        is_input = name in columns.inputs
        if isinstance(column, list) and None in column:
            if not (columns.settings.encodes and is_input) and name not in columns.suspects:
                raise replace(blank, origin=origin).error(
                    column.index(None), "the value is missing. Fill it in, remove the row, or see data.missing."
                )
            gap = "" if any(isinstance(cell, str) for cell in column) else np.nan
            column = [gap if cell is None else cell for cell in column]
        if isinstance(column, list) and all(isinstance(cell, str) for cell in column):
            values[name] = text_array(column)
        elif _are_lists_of(column, int) and (name == columns.sole_input or columns.inputs == [name]):
            values[name], differ = as_rows(column, origin, 0)
            blank = replace(blank, may_pad=True, is_padded=differ)
        elif _are_lists_of(column, int | float) and columns.labels == [name]:
            values[name], differ = as_rows(column, origin, UNLABELLED)
            lengths = np.array([len(row) for row in column]) if differ else None
            blank = replace(blank, labels_are_padded=differ, label_lengths=lengths)
        else:
            values[name] = as_array(column, origin)
    return Rows(blank, count, values)


def may_end_in_summary(records: Sequence[Mapping[str, Any]], names: Sequence[str], labels: Collection[str]) -> bool:
    places = _places(names, labels)
    return any(may_be_summary(row, places) for row in _printed(records[-LAST_ROWS:], names).tolist())


def summaries_among(records: Sequence[Mapping[str, Any]], names: Sequence[str], labels: Collection[str]) -> list[int]:
    """The places of the records that sum or average the others."""
    if not names or not may_end_in_summary(records, names, labels):
        return []
    return summary_rows(_printed(records, names), _places(names, labels))


def _places(names: Sequence[str], wanted: Collection[str]) -> list[int]:
    keys = set(map(column_key, wanted))
    return [place for place, name in enumerate(names) if column_key(name) in keys]


def _printed(records: Sequence[Mapping[str, Any]], names: Sequence[str]) -> Array:
    def text(cell: Any) -> str:
        if isinstance(cell, list | dict | bytes):
            return "[...]"
        return "" if cell is None else str(cell)

    return np.array([[text(record.get(name)) for name in names] for record in records], object)


def _are_lists_of(column: list[Any] | Array, kind: type | UnionType) -> bool:
    return isinstance(column, list) and all(
        isinstance(row, list) and all(isinstance(value, kind) for value in row) for row in column
    )
