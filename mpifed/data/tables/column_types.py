"""Which input columns are categories and which are numbers, and reading each as what it is."""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from mpifed.data.arrays import as_fields, as_text, fields_of, first_row
from mpifed.data.samples import Samples
from mpifed.data.tables.categories import is_gap
from mpifed.data.tables.gaps import FOR_GAPS, without_gaps
from mpifed.errors import BadInput, suggestion
from mpifed.formats.numbers import NumberReader, as_number, is_amount, marks_a_gap, plain_numbers
from mpifed.formats.sheet import column_key
from mpifed.ragged import Array

_FOR_AMOUNTS = "Write it without thousands marks or a unit, and a minus in front, or list it in data.categorical."
_FEW_AMOUNTS = 10
_MANY_AMOUNTS = 100
_ROWS_FOR_EACH_GRADE = 5


def categorical_columns(categorical: Sequence[str], portions: Sequence[Samples]) -> list[str]:
    """Return the columns that `data.categorical` stands for, as the table spells them."""
    names = list(fields_of(portions[0].x))
    if categorical == "auto":
        return [name for name in names if _holds_words(name, portions)]
    by_key = {column_key(name): name for name in names}
    for name in categorical:
        if column_key(name) not in by_key:
            raise BadInput(f"data.categorical has {name}, which is no input column. {suggestion(name, names)}")
    return [by_key[column_key(name)] for name in categorical]


def with_types(samples: Samples, categorical: Collection[str], missing: str) -> Samples:
    """Return the samples with numbers as floats and categories as text, and without the rows that `missing` drops."""
    reader = NumberReader(samples.error)
    columns = {}
    gaps = {}
    for name, values in fields_of(samples.x).items():
        if name in categorical:
            columns[name] = _as_categories(name, values, samples)
            gap_words = [word for word in np.unique(columns[name]).tolist() if is_gap(word)]
            gaps[name] = np.isin(columns[name], gap_words)
        else:
            columns[name] = _as_numbers(name, values, samples, reader)
            gaps[name] = np.asarray(np.isnan(columns[name]).reshape(len(values), -1).any(axis=1))
        if missing == "refuse" and gaps[name].any():
            raise samples.error(first_row(gaps[name]), f"{name} is missing. {FOR_GAPS}")
    reader.check_decimal_marks()
    samples = replace(samples, x=as_fields(columns))
    return without_gaps(samples, gaps) if missing == "drop" else samples


def _as_categories(name: str, values: Array, samples: Samples) -> Array:
    if values.size != len(values):
        raise samples.error(0, f"{name} has several values in a cell. Remove it from data.categorical.")
    return as_text(values).ravel()


def _as_numbers(name: str, values: Array, samples: Samples, reader: NumberReader) -> Array:
    if values.dtype.kind != "U":
        return values.astype(np.float64)
    numbers = reader.read(values.reshape(len(values), -1), np.arange(len(values))).reshape(values.shape)
    for place in np.argwhere(np.isnan(numbers)).tolist():
        cell = str(values[*place])
        if not marks_a_gap(cell):
            cure = _FOR_AMOUNTS if is_amount(cell) else "List it in data.categorical or data.exclude."
            raise samples.error(place[0], f"{name} is {cell[:40]!r}, not a number. {cure}")
    return numbers


def _holds_words(name: str, portions: Sequence[Samples]) -> bool:
    """Tell whether a column holds words. Refuse one that is more likely a column of badly written numbers."""
    with_text = [samples for samples in portions if samples.x[name].dtype.kind == "U"]
    cells = {cell for samples in with_text for cell in samples.x[name].ravel().tolist()}
    if plain_numbers(list(cells - {""})) is not None:
        return False
    cells = {cell for cell in cells if not marks_a_gap(cell)}
    words = [cell for cell in cells if math.isnan(as_number(cell))]
    amounts = [word for word in words if is_amount(word)]
    rows = sum(len(samples.x) for samples in with_text)
    if 2 * len(words) < len(cells):
        _refuse_cells(name, words, with_text, "where it mostly holds numbers. Fix the cell")
    elif 2 * len(amounts) > len(words) and not _are_grades(cells, rows):
        _refuse_cells(name, amounts, with_text, "which looks like an amount. Write plain numbers")
    return bool(words)


def _refuse_cells(name: str, cells: Sequence[str], portions: Sequence[Samples], problem: str) -> None:
    """Raise BadInput for the first place at which the column has one of the cells, if there is any."""
    for samples in portions:
        column = samples.x[name]
        is_wrong = np.isin(column, cells)
        if is_wrong.any():
            cell = str(column[is_wrong][0])
            message = f"{name} is {cell[:40]!r}, {problem}, or list the columns in data.categorical."
            raise samples.error(first_row(is_wrong), message)


def _are_grades(amounts: Collection[str], rows: int) -> bool:
    """Sizes such as `8 GB` come in a few grades that repeat, while prices and weights do not."""
    with_units = sum(any(map(str.isalpha, amount)) for amount in amounts)
    have_units = 2 * with_units > len(amounts)
    repeat = len(amounts) <= min(_MANY_AMOUNTS, rows / _ROWS_FOR_EACH_GRADE)
    return len(amounts) <= _FEW_AMOUNTS or (have_units and repeat)
