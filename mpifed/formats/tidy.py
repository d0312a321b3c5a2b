"""A shortcut for tables whose rows are all full and unquoted. A library converts them without a string for each cell.

pandas does so fastest, and from version 3.1 on rounds as Python does. NumPy stands in for an older one, and
for small tables.
"""

import csv
import math
import warnings
from collections.abc import Collection
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from mpifed.formats import bodies
from mpifed.formats.bodies import Body
from mpifed.formats.numbers import as_number, plain_numbers
from mpifed.ragged import Array

if TYPE_CHECKING:
    import pandas as pd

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


def read_if_tidy(body: Body, request: Request) -> TidyColumns | None:
    """Return the columns if all rows are full and unquoted, and all of `request.numbers` are plain and finite."""
    # Beside another separator, a comma may be a decimal mark.
    is_untidy = '"' in body or (request.separator != "," and "," in body)
    if is_untidy or not body.size or body.start.isspace() or set(request.numbers) & set(request.others):
        return None
    try:
        if body.size > bodies.LARGE and _pandas_rounds_exactly():
            numbers, others = _with_pandas(body, request)
        else:
            numbers, others = _with_numpy(body.text, request)
    except (ValueError, Warning):
        return None

    lines = np.arange(body.count("\n"))
    if len(lines) != len(numbers):
        lines = np.flatnonzero([bool(line) for line in body.text.split("\n")])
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


def _pandas_rounds_exactly() -> bool:
    import pandas as pd

    return np.lib.NumpyVersion(pd.__version__) >= "3.1.0"


def _with_pandas(body: Body, request: Request) -> tuple[Array, dict[int, Array | Words]]:
    first_row = body.start.lstrip("\n").partition("\n")[0].split(request.separator)
    # pandas would take a column of True and False for numbers.
    numeric = {place for place, cell in enumerate(first_row) if not math.isnan(as_number(cell))}
    if not numeric.issuperset(request.numbers):
        raise ValueError("a number is a word")
    try:
        frame = _frame(body, request, {*request.numbers, *numeric.intersection(request.maybe_numbers)})
    except ValueError:
        frame = _frame(body, request, set(request.numbers))
    if body.count(request.separator) != len(frame) * (request.width - 1):  # pandas fills short rows up.
        raise ValueError("a row is short")

    others: dict[int, Array | Words] = {}
    for place in request.others:
        cells = frame[place].to_numpy()
        if cells.dtype == object:
            places, distinct = frame[place].factorize()
            others[place] = Words(list(map(str, distinct)), places)
        elif np.isfinite(cells).all():
            others[place] = cells.copy()
        else:
            raise ValueError("a number is not finite")
    return frame[request.numbers].to_numpy(np.float64), others


def _frame(body: Body, request: Request, numeric: Collection[int]) -> "pd.DataFrame":
    import pandas as pd

    source, skipped_lines = body.for_pandas()
    with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):  # It would cut long rows.
        return pd.read_csv(
            source,
            sep=request.separator,
            header=None,
            names=range(request.width),
            index_col=False,
            skiprows=skipped_lines,
            dtype={place: np.float64 if place in numeric else object for place in range(request.width)},
            na_filter=False,
            quoting=csv.QUOTE_NONE,
            compression=None,
        )
