"""Columns whose cells have types of their own, as in JSON Lines and Parquet."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from mpifed.data.labels import UNLABELLED
from mpifed.data.readers.tables import Columns
from mpifed.data.samples import Samples, as_array, as_rows
from mpifed.ragged import Array


def typed_samples(columns: Columns, blank: Samples, cells: Mapping[str, list[Any] | Array]) -> Samples:
    """A gap is None. Only a lone input may have rows of unequal length, and only if they could be tokens."""
    values, is_padded, may_pad = {}, False, False
    for name, column in cells.items():
        origin = f"{blank.origin}, column {name}"
        if isinstance(column, list) and None in column:
            if not (columns.settings.encodes and name in columns.inputs):
                raise dataclasses.replace(blank, origin=origin).error(
                    column.index(None), "the value is missing. Fill it in, remove the row, or see data.missing."
                )
            gap = "" if any(isinstance(cell, str) for cell in column) else np.nan
            column = [gap if cell is None else cell for cell in column]
        if _are_tokens(column) and (columns.inputs == [name] or columns.labels == [name]):
            is_input = name in columns.inputs
            values[name], differ = as_rows(column, origin, 0 if is_input else UNLABELLED)
            may_pad, is_padded = may_pad or is_input, is_padded or (differ and is_input)
            blank = dataclasses.replace(blank, labels_are_padded=blank.labels_are_padded or (differ and not is_input))
        else:
            values[name] = as_array(column, origin)
    return columns.samples(dataclasses.replace(blank, may_pad=may_pad, is_padded=is_padded), values)


def _are_tokens(column: list[Any] | Array) -> bool:
    return isinstance(column, list) and all(
        isinstance(row, list) and all(isinstance(value, int) for value in row) for row in column
    )
