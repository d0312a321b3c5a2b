"""A shortcut for tables whose rows are all full and unquoted. A library converts them without a string for each cell.

pyarrow does so fastest, where it is installed, and NumPy otherwise. Both round as Python does, so the bits are alike.
"""

import warnings
from collections.abc import Collection
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np

from mpifed.formats.numbers import plain_numbers
from mpifed.ragged import Array

_WORTH_AN_IMPORT = 2**20
"""With fewer characters than this, NumPy is done before pyarrow is loaded."""
_BYTES_AT_ONCE = 2**20
_ROWS_AT_ONCE = 2**11


class Words(NamedTuple):
    """A column of text: its distinct cells, and each row's place among them."""

    distinct: list[str]
    places: Array


@dataclass(frozen=True)
class TidyColumns:
    """The columns of a table's body that were asked for."""

    lines: Array
    """The line of each row, counted from 0."""
    numbers: Array
    others: dict[int, Array | Words]


@dataclass(frozen=True)
class Request:
    """How a table is laid out, and which of its columns to read as what, by their places."""

    separator: str
    width: int
    numbers: list[int]
    others: list[int]
    maybe_numbers: Collection[int]
    """Those of `others` that come as numbers if all their cells are plain ones."""


def read_if_tidy(body: str, request: Request) -> TidyColumns | None:
    """Return the columns if all rows are full and unquoted, and all of `request.numbers` are plain and finite."""
    # Beside another separator, a comma may be a decimal mark.
    is_untidy = '"' in body or (request.separator != "," and "," in body)
    if is_untidy or not body or body.isspace() or set(request.numbers) & set(request.others):
        return None
    parse = _with_arrow if len(body) > _WORTH_AN_IMPORT and find_spec("pyarrow") else _with_numpy
    try:
        numbers, others = parse(body, request)
    except ValueError:
        return None

    lines = np.arange(body.count("\n"))
    if len(lines) != len(numbers):
        lines = np.flatnonzero([bool(line) for line in body.split("\n")])
    is_sound = len(lines) == len(numbers) and np.isfinite(numbers).all()
    return TidyColumns(lines, numbers, others) if is_sound else None


def _with_numpy(body: str, request: Request) -> tuple[Array, dict[int, Array | Words]]:
    numeric = set(request.numbers)
    fields = [(str(place), float if place in numeric else object) for place in range(request.width)]
    with warnings.catch_warnings(action="ignore"):
        records = np.loadtxt(body.split("\n"), fields, comments=None, delimiter=request.separator, ndmin=1)

    numbers = np.empty((len(numeric), len(records)))
    for first in range(0, len(records), _ROWS_AT_ONCE):  # So the records stay in the CPU's cache.
        rows = slice(first, first + _ROWS_AT_ONCE)
        for column, place in zip(numbers, request.numbers, strict=True):
            column[rows] = records[str(place)][rows]

    others: dict[int, Array | Words] = {}
    for place in request.others:
        cells = records[str(place)].tolist()
        values = plain_numbers(cells) if place in request.maybe_numbers else None
        others[place] = _as_words(cells) if values is None else values
    return numbers.T, others


def _as_words(cells: list[str]) -> Words:
    places = {word: place for place, word in enumerate(dict.fromkeys(cells))}
    return Words(list(places), np.array([places[cell] for cell in cells], np.int64))


def _with_arrow(body: str, request: Request) -> tuple[Array, dict[int, Array | Words]]:
    import pyarrow as pa
    from pyarrow import csv

    types = {str(place): pa.float64() for place in request.numbers}
    types |= {str(place): pa.large_string() for place in request.others}
    names = list(map(str, range(request.width)))
    block_size = max(_BYTES_AT_ONCE, _ROWS_AT_ONCE * request.width)
    table = csv.read_csv(
        pa.py_buffer(body.encode()),
        csv.ReadOptions(use_threads=False, block_size=block_size, column_names=names),
        csv.ParseOptions(delimiter=request.separator, quote_char=False),
        csv.ConvertOptions(check_utf8=False, column_types=types, null_values=[], include_columns=list(types)),
    )
    numbers = np.empty((len(request.numbers), table.num_rows))
    for column, place in zip(numbers, request.numbers, strict=True):
        np.concatenate(_views(table[str(place)]), out=column)
    others = {place: _from_arrow(table[str(place)], place in request.maybe_numbers) for place in request.others}
    return numbers.T, others


def _from_arrow(column: Any, may_be_numbers: bool) -> Array | Words:
    if may_be_numbers and plain_numbers(column[:1].to_pylist()) is not None:
        try:
            values = np.concatenate(_views(column.cast("float64")))
        except ValueError:
            values = np.array([np.nan])
        if np.isfinite(values).all():
            return values
    encoded = column.combine_chunks().dictionary_encode()
    return Words(encoded.dictionary.to_pylist(), np.from_dlpack(encoded.indices))


def _views(column: Any) -> list[Array]:
    """Return the pieces of a column without gaps. pyarrow's own `to_numpy` would import pandas, which is slow."""
    return [np.from_dlpack(piece) for piece in column.chunks]
