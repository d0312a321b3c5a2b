"""Fitting a table's encoding to its training rows, so that no held-out sample shapes the inputs."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from mpifed.data.corpus import Corpus
from mpifed.data.tables.categories import category_key
from mpifed.errors import BadInput, fitting_in_memory
from mpifed.formats.sheet import column_key
from mpifed.ragged import Array

_VALUES_AT_ONCE = 2**22
_COLUMNS_AT_ONCE = 128


class _ColumnId(NamedTuple):
    """What one of the model's columns is, however a table spells it."""

    name: str
    category: str | float | None = None
    repeat: int = 0
    """The columns of a list share their name, and are told apart by their order."""


def fit_columns(corpus: Corpus, training_rows: Array) -> Corpus:
    """Return the corpus with the training rows' means in its gaps, and without the categories that those rows lack."""
    if "one_hot" not in corpus.encoding:
        return corpus
    encoding = dict(corpus.encoding)
    names = np.array(encoding["columns"])
    is_kept = ~np.array(encoding.pop("one_hot"))
    means = np.empty(len(names))
    has_gaps = False
    for columns in np.array_split(np.arange(len(names)), math.ceil(len(names) / _COLUMNS_AT_ONCE)):
        block = corpus.x[:, columns[0] : columns[-1] + 1]
        training = np.ascontiguousarray(block[training_rows])
        known_counts = (~np.isnan(training)).sum(axis=0)
        if not known_counts.all():
            name = names[columns[known_counts.argmin()]]
            raise BadInput(f"No training sample has a value for {name}. Add it to data.exclude.")
        is_kept[columns] |= (training != 0).any(axis=0)
        means[columns] = np.nansum(training, axis=0, dtype=np.float64) / known_counts
        has_gaps |= bool(np.isnan(block).any())

    x = corpus.x
    if has_gaps or not is_kept.all():
        with fitting_in_memory(f"The table's {len(names):,} input columns", "Name some in data.exclude."):
            x = _filled(corpus.x, is_kept, means)
    encoding["columns"] = names[is_kept].tolist()
    encoding["means"] = means[is_kept].tolist()
    return replace(corpus, x=x, encoding=encoding)


def fit_columns_like(corpus: Corpus, encoding: dict[str, Any]) -> Corpus:
    """Return the corpus with the columns and the means that `fit_columns` gave another table."""
    if "one_hot" not in corpus.encoding or "columns" not in encoding:
        return corpus
    inputs = corpus.encoding.get("inputs", ())
    our_columns = corpus.encoding["columns"]
    categorical = {_input_of(our_columns[place], inputs) for place in np.flatnonzero(corpus.encoding["one_hot"])}
    codes = set(map(column_key, encoding.get("codes", ())))

    # Categories that are two here may be one there.
    our_places = defaultdict(list)
    for place, column_id in enumerate(_column_ids(our_columns, inputs, categorical, codes)):
        our_places[column_id].append(place)

    x = np.zeros((len(corpus.x), len(encoding["columns"])), corpus.x.dtype)
    for place, column_id in enumerate(_column_ids(encoding["columns"], inputs, categorical, codes)):
        if column_id in our_places:
            values = corpus.x[:, our_places[column_id]].sum(axis=1)
            x[:, place] = np.nan_to_num(values, nan=encoding["means"][place])
        elif column_id.category is None:  # A category that no sample has here just stays 0.
            name = encoding["columns"][place]
            raise BadInput(f"The run's input {name} is not read alike here. Name the columns in data.categorical.")
    return replace(corpus, x=x, encoding=encoding)


def _filled(x: Array, is_kept: Array, means: Array) -> Array:
    filled = np.empty((len(x), is_kept.sum()), x.dtype)
    step = max(_VALUES_AT_ONCE // x.shape[1], 1)
    for first in range(0, len(x), step):
        rows = x[first : first + step]
        filled[first : first + step] = np.where(np.isnan(rows), means.astype(x.dtype), rows)[:, is_kept]
    return filled


def _column_ids(
    columns: Sequence[str], inputs: Sequence[str], categorical: Collection[str], codes: Collection[str]
) -> Iterator[_ColumnId]:
    uses = Counter[str]()
    for column in columns:
        name = _input_of(column, inputs)
        if name in categorical and "=" in column:
            category = column.split("=", name.count("=") + 1)[-1]
            yield _ColumnId(name, category=category_key(category, are_codes=name in codes))
        else:
            yield _ColumnId(column_key(column), repeat=uses[column])
            uses[column] += 1


def _input_of(column: str, inputs: Sequence[str]) -> str:
    """Return the key of the table's column from which one of the model's comes, such as `ward` for `ward=east`."""
    key = column_key(column)
    candidates = [name for name in map(column_key, inputs) if key == name or key.startswith(f"{name}=")]
    return max(candidates, key=len, default=key)
