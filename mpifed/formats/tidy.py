"""A shortcut for large tables of plain numbers. NumPy converts them without making a string of each cell."""

import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mpifed.ragged import Array

_ROWS_IN_CACHE = 2**11


class Chunk(NamedTuple):
    """Some rows of a table: the line of each, its numbers, and its cells of text."""

    lines: Array
    numbers: Array
    words: Array


def read_if_tidy(
    body: Sequence[str],
    first_line: int,
    separator: str,
    width: int,
    number_places: Sequence[int],
    text_places: Sequence[int],
) -> Chunk | None:
    """Return the whole body if all its rows are full and unquoted, and all its numbers are plain and finite."""
    if not body or not number_places or set(number_places) & set(text_places):
        return None
    # Beside another separator, a comma may be a decimal mark.
    untidy_marks = '"' if separator == "," else '",'
    if any(mark in line for mark in untidy_marks for line in body):
        return None

    numeric = set(number_places)
    fields = [(str(place), float if place in numeric else object) for place in range(width)]
    try:
        with warnings.catch_warnings(action="ignore"):
            records = np.loadtxt(body, fields, comments=None, delimiter=separator, ndmin=1)
    except ValueError:
        return None

    lines = first_line + np.flatnonzero([line != "\n" for line in body])
    numbers = _columns(records, number_places, float)
    if not 0 < len(lines) == len(records) or not np.isfinite(numbers).all():
        return None
    return Chunk(lines, numbers, _columns(records, text_places, object))


def _columns(records: Array, places: Sequence[int], dtype: type) -> Array:
    """Return those fields as a matrix. They are copied some rows at a time, so that the records stay in the cache."""
    columns: Array = np.empty((len(places), len(records)), dtype)
    for first in range(0, len(records), _ROWS_IN_CACHE):
        rows = slice(first, first + _ROWS_IN_CACHE)
        for column, place in zip(columns, places, strict=True):
            column[rows] = records[str(place)][rows]
    return columns.T
