"""Tables with categories and gaps: from their raw columns to numbers."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mpifed.data.samples import Samples, Source, as_fields, fields_of
from mpifed.data.spelling import as_text
from mpifed.data.tables.categories import Categories, categories_of, is_gap
from mpifed.errors import BadInput, abridged, in_bytes, suggestion
from mpifed.experiment.data import Tabular
from mpifed.formats.numbers import NumberReader, as_number, is_amount, marks_a_gap, plain_numbers
from mpifed.formats.sheet import column_key
from mpifed.ragged import Array

FOR_GAPS = 'Fill it in, or set data.missing to "drop" or "mean".'
_MOST_CATEGORIES = 10_000
_FEW_AMOUNTS, _MANY_AMOUNTS = 10, 100
_ROWS_FOR_EACH_GRADE = 5
_MANY_CATEGORIES = 1000
_MOST_ONE_HOT_VALUES = 2**28
_VALUES_AT_ONCE = 2**22
_COLUMNS_AT_ONCE = 128


def encoded(source: Source, settings: Tabular) -> Source:
    """`source` gives each column as a field, with text where the file has text and NaN or "" for a gap.

    The encoding has the table's `inputs`, the name of each of the model's `columns`, whether it is `one_hot`, and the
    inputs whose categories are `codes`.
    """

    def read() -> Iterator[Samples]:
        portions = list(source.read())
        filled = [samples for samples in portions if len(samples.y)]
        yield from (samples for samples in portions if not len(samples.y))  # they may have notes
        if not filled:
            return
        categorical = _categorical(settings, list(fields_of(filled[0].x)), filled)
        filled = [_typed(samples, categorical, settings.missing) for samples in filled]
        categories = {name: _categories(name, filled) for name in categorical}
        _check_size(categories, sum(len(samples.y) for samples in filled))
        encoding = {**filled[0].encoding, **_encoding(filled[0], categories)}
        step = max(_VALUES_AT_ONCE // max(len(encoding["columns"]), 1), 1)
        for samples in filled:
            for first in range(0, max(len(samples.y), 1), step):
                piece = samples.only(np.arange(first, min(first + step, len(samples.y))))
                piece = replace(piece, warnings=() if first else piece.warnings)
                yield replace(piece, x=_one_hot(piece.x, categories), may_have_gaps=True, encoding=encoding)

    return replace(source, read=read)


def _categorical(settings: Tabular, names: Sequence[str], portions: Sequence[Samples]) -> list[str]:
    if settings.categorical == "auto":
        return [name for name in names if _holds_words(name, portions)]
    by_key = {column_key(name): name for name in names}
    for name in settings.categorical:
        if column_key(name) not in by_key:
            raise BadInput(f"data.categorical has {name}, which is no input column. {suggestion(name, names)}")
    return [by_key[column_key(name)] for name in settings.categorical]


def _holds_words(name: str, portions: Sequence[Samples]) -> bool:
    columns = [(samples, samples.x[name]) for samples in portions if samples.x[name].dtype.kind == "U"]
    cells = {cell for _, column in columns for cell in column.ravel().tolist()}
    if plain_numbers(list(cells - {""})) is not None:
        return False
    cells = {cell for cell in cells if not marks_a_gap(cell)}
    words = sorted(cell for cell in cells if math.isnan(as_number(cell)))
    amounts = [word for word in words if is_amount(word)]
    if 2 * len(words) < len(cells):
        suspects, problem = words, "where it mostly holds numbers. Fix the cell"
    elif 2 * len(amounts) > len(words) and not _are_grades(cells, sum(len(column) for _, column in columns)):
        suspects, problem = amounts, "which looks like an amount. Write plain numbers"
    else:
        return bool(words)
    for samples, column in columns:
        if (found := np.isin(column, suspects)).any():
            raise samples.error(
                int(found.argmax()),
                f"{name} is {str(column[found][0])[:40]!r}, {problem}, or list the columns in data.categorical.",
            )
    return bool(words)


def _are_grades(amounts: Collection[str], rows: int) -> bool:
    """Sizes such as `8 GB` come in a few grades that repeat, while prices and weights do not."""
    have_units = 2 * sum(any(map(str.isalpha, amount)) for amount in amounts) > len(amounts)
    repeat = len(amounts) <= min(_MANY_AMOUNTS, rows / _ROWS_FOR_EACH_GRADE)
    return len(amounts) <= _FEW_AMOUNTS or (have_units and repeat)


def _typed(samples: Samples, categorical: Collection[str], missing: str) -> Samples:
    """With numbers as floats and categories as text, and without the rows that `missing` drops."""
    reader = NumberReader(samples.error)
    columns = {}
    gaps: dict[str, Any] = {}
    for name, values in fields_of(samples.x).items():
        if name in categorical:
            if values.size != len(values):
                raise samples.error(0, f"{name} has several values in a cell. Remove it from data.categorical.")
            columns[name] = as_text(values).ravel()
            gaps[name] = np.isin(columns[name], list(filter(is_gap, np.unique(columns[name]).tolist())))
        else:
            columns[name] = _numbers(name, values, reader, samples)
            gaps[name] = np.isnan(columns[name]).reshape(len(values), -1).any(axis=1)
        if missing == "refuse" and gaps[name].any():
            raise samples.error(int(gaps[name].argmax()), f"{name} is missing. {FOR_GAPS}")
    reader.check_decimal_marks()
    samples = replace(samples, x=as_fields(columns))
    return without_gaps(samples, gaps) if missing == "drop" else samples


def without_gaps(samples: Samples, gaps: Mapping[str, Array]) -> Samples:
    """`gaps` marks the rows that lack each input."""
    dropped = np.any(list(gaps.values()), axis=0)
    if not dropped.any():
        return samples
    note = (
        f"{samples.origin}: {dropped.sum():,} of {len(dropped):,} rows are dropped for gaps in "
        f"{abridged(name for name in gaps if gaps[name].any())}."
    )
    return replace(samples.only(~dropped), notes=[*samples.notes, note])


def _numbers(name: str, values: Array, reader: NumberReader, samples: Samples) -> Array:
    if values.dtype.kind != "U":
        return values.astype(np.float64)
    numbers = reader.read(values.reshape(len(values), -1), np.arange(len(values))).reshape(values.shape)
    for place in np.argwhere(np.isnan(numbers)).tolist():
        if not marks_a_gap(cell := str(values[*place])):
            problem = f"{name} is {cell[:40]!r}, not a number. List it in data.categorical or data.exclude."
            raise samples.error(place[0], problem)
    return numbers


def _categories(name: str, portions: Sequence[Samples]) -> Categories:
    by_file: dict[str, set[str]] = {}
    for samples in portions:
        by_file.setdefault(samples.origin, set()).update(np.unique(samples.x[name]).tolist())
    return categories_of(list(by_file.values()))


def _check_size(categories: Mapping[str, Categories], rows: int) -> None:
    counts = {name: len(found.names) for name, found in categories.items()}
    if not counts:
        return
    widest = max(counts, key=counts.__getitem__)
    width = sum(counts.values())
    cure = "Name it in data.exclude, or merge its rare categories."
    if counts[widest] > _MOST_CATEGORIES:
        raise BadInput(f"{widest} has {counts[widest]:,} categories, and the limit is {_MOST_CATEGORIES:,}. {cure}")
    if width > _MANY_CATEGORIES and rows * width > _MOST_ONE_HOT_VALUES:
        raise BadInput(
            f"{widest} has {counts[widest]:,} categories. With {width:,} in all, the {rows:,} rows would take "
            f"{in_bytes(4 * rows * width)} once they are encoded one-hot. {cure}"
        )


def _one_hot(x: Array, categories: Mapping[str, Categories]) -> Array:
    if not len(x):
        return np.zeros((0, 0))
    blocks = []
    for name, values in fields_of(x).items():
        if name in categories:
            numbers = np.array([categories[name].numbers[word] for word in values.tolist()])
            blocks.append(numbers[:, None] == np.arange(len(categories[name].names)))
        else:
            blocks.append(values.reshape(len(values), -1))
    return np.concatenate(blocks, axis=1, dtype=np.float64)


def _encoding(samples: Samples, categories: Mapping[str, Categories]) -> dict[str, Any]:
    columns: list[tuple[str, bool]] = []
    for name, values in fields_of(samples.x).items():
        if name in categories:
            columns += [(f"{name}={category}", True) for category in categories[name].names]
        else:
            columns += [(name, False)] * math.prod(values.shape[1:])
    return {
        "columns": [name for name, _ in columns],
        "one_hot": [is_one_hot for _, is_one_hot in columns],
        "codes": [name for name, found in categories.items() if found.are_codes],
    }
