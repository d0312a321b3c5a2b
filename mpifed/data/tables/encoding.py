"""Tables with categories and gaps: from their raw columns to a matrix with one-hot columns.

All categories get a column here, and gaps stay NaN. `tables.fitting` finishes once it is known which rows train.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mpifed.data.arrays import fields_of
from mpifed.data.samples import Samples
from mpifed.data.tables.categories import Categories, categories_of
from mpifed.data.tables.column_types import categorical_columns, with_types
from mpifed.data.tables.settings import TableSettings
from mpifed.errors import BadInput, in_bytes
from mpifed.ragged import Array

_MAX_CATEGORIES = 10_000
_MANY_CATEGORIES = 1000
_MAX_ONE_HOT_VALUES = 2**28
_VALUES_AT_ONCE = 2**22


def encoded(portions: Sequence[Samples], settings: TableSettings) -> Iterator[Samples]:
    """Encode portions that have each column as a field, with text where the file has text and NaN or "" for a gap.

    The encoding gains the name of each of the model's `columns`, whether it is `one_hot`, and the inputs whose
    categories are `codes`.
    """
    yield from (samples for samples in portions if not len(samples.y))  # They may have notes.
    filled = [samples for samples in portions if len(samples.y)]
    if not filled:
        return
    categorical = categorical_columns(settings.categorical, filled)
    filled = [with_types(samples, categorical, settings.missing) for samples in filled]
    categories = {name: _categories(name, filled) for name in categorical}
    _check_size(categories, rows=sum(len(samples.y) for samples in filled))

    encoding = {**filled[0].encoding, **_encoding(filled[0], categories)}
    step = max(_VALUES_AT_ONCE // max(len(encoding["columns"]), 1), 1)
    for samples in filled:
        for piece in _pieces(samples, step):
            yield replace(piece, x=_one_hot(piece.x, categories), may_have_gaps=True, encoding=encoding)


def _pieces(samples: Samples, step: int) -> Iterator[Samples]:
    """Yield the samples `step` at a time. The first piece has their warnings, and comes even if it is empty."""
    rows = np.arange(len(samples.y))
    yield samples.select(rows[:step])
    for first in range(step, len(rows), step):
        yield replace(samples.select(rows[first : first + step]), warnings=())


def _categories(name: str, portions: Sequence[Samples]) -> Categories:
    spellings_by_file: dict[str, set[str]] = defaultdict(set)
    for samples in portions:
        spellings_by_file[samples.origin].update(np.unique(samples.x[name]).tolist())
    return categories_of(list(spellings_by_file.values()))


def _check_size(categories: Mapping[str, Categories], rows: int) -> None:
    counts = {name: len(of_column.names) for name, of_column in categories.items()}
    if not counts:
        return
    widest = max(counts, key=lambda name: counts[name])
    width = sum(counts.values())
    cure = "Name it in data.exclude, or merge its rare categories."
    if counts[widest] > _MAX_CATEGORIES:
        raise BadInput(f"{widest} has {counts[widest]:,} categories, and the limit is {_MAX_CATEGORIES:,}. {cure}")
    if width > _MANY_CATEGORIES and rows * width > _MAX_ONE_HOT_VALUES:
        raise BadInput(
            f"{widest} has {counts[widest]:,} categories. With {width:,} in all, the {rows:,} rows would take "
            f"{in_bytes(4 * rows * width)} once they are encoded one-hot. {cure}"
        )


def _encoding(samples: Samples, categories: Mapping[str, Categories]) -> dict[str, Any]:
    columns = []
    one_hot = []
    for name, values in fields_of(samples.x).items():
        if name in categories:
            names = [f"{name}={category}" for category in categories[name].names]
        else:
            names = [name] * math.prod(values.shape[1:])
        columns += names
        one_hot += [name in categories] * len(names)
    codes = [name for name, of_column in categories.items() if of_column.are_codes]
    return {"columns": columns, "one_hot": one_hot, "codes": codes}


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
