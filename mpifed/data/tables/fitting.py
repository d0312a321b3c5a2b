"""Tables with categories and gaps: from their raw columns to numbers."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mpifed.data.corpus import Corpus
from mpifed.data.tables.categories import identity
from mpifed.errors import BadInput, fitting_in_memory
from mpifed.formats.sheet import column_key
from mpifed.ragged import Array

_VALUES_AT_ONCE = 2**22
_COLUMNS_AT_ONCE = 128


def fit_columns(corpus: Corpus, training_rows: Array) -> Corpus:
    """With the gaps and the categories as those samples alone have them, so that no held-out one plays a part."""
    if "one_hot" not in corpus.encoding:
        return corpus
    encoding = dict(corpus.encoding)
    names = np.array(encoding["columns"])
    kept = ~np.array(encoding.pop("one_hot"))
    means = np.empty(len(names))
    has_gaps = False
    for columns in np.array_split(np.arange(len(names)), math.ceil(len(names) / _COLUMNS_AT_ONCE)):
        block = corpus.x[:, columns[0] : columns[-1] + 1]
        training = np.ascontiguousarray(block[training_rows])
        known = (~np.isnan(training)).sum(axis=0)
        if not known.all():
            name = names[columns[known.argmin()]]
            raise BadInput(f"No training sample has a value for {name}. Add it to data.exclude.")
        kept[columns] |= (training != 0).any(axis=0)
        means[columns] = np.nansum(training, axis=0, dtype=np.float64) / known
        has_gaps |= bool(np.isnan(block).any())
    x = corpus.x
    if has_gaps or not kept.all():
        with fitting_in_memory(f"The table's {len(names):,} input columns", "Name some in data.exclude."):
            x = _filled(corpus.x, kept, means)
    return replace(corpus, x=x, encoding=encoding | {"columns": names[kept].tolist(), "means": means[kept].tolist()})


def fit_columns_like(corpus: Corpus, encoding: dict[str, Any]) -> Corpus:
    """With the columns and the means that `fitted` gave another table."""
    if "one_hot" not in corpus.encoding or "columns" not in encoding:
        return corpus
    ours = zip(corpus.encoding["columns"], corpus.encoding["one_hot"], strict=True)
    inputs = corpus.encoding.get("inputs", ())
    categorical = {_input_of(name, inputs) for name, is_one_hot in ours if is_one_hot}
    codes = set(map(column_key, encoding.get("codes", ())))

    def keys(names: Sequence[str]) -> Iterator[tuple[str, object]]:
        """The columns of a list share their name, and are told apart by their order."""
        seen: dict[str, int] = {}
        for name in names:
            owner = _input_of(name, inputs)
            if owner in categorical and "=" in name:
                category = name.split("=", owner.count("=") + 1)[-1]
                yield owner, ("category", identity(category, owner in codes))
            else:
                seen[name] = seen.get(name, -1) + 1
                yield column_key(name), seen[name]

    places: dict[tuple[str, object], list[int]] = {}
    for place, key in enumerate(keys(corpus.encoding["columns"])):
        places.setdefault(key, []).append(place)
    x = np.zeros((len(corpus.x), len(encoding["columns"])), corpus.x.dtype)
    theirs = zip(x.T, encoding["columns"], keys(encoding["columns"]), encoding["means"], strict=True)
    for column, name, key, mean in theirs:
        if key in places:
            column[:] = np.nan_to_num(corpus.x[:, places[key]].sum(axis=1), nan=mean)
        elif isinstance(key[1], int):  # or else it is a category that no sample has here
            raise BadInput(f"The run's input {name} is not read alike here. Name the columns in data.categorical.")
    return replace(corpus, x=x, encoding=encoding)


def _input_of(column: str, inputs: Sequence[str]) -> str:
    """The key of the table's column from which one of the model's comes, such as `ward` for `ward=east`."""
    key = column_key(column)
    owners = [name for name in map(column_key, inputs) if key == name or key.startswith(f"{name}=")]
    return max(owners, key=len, default=key)


def _filled(x: Array, kept: Array, means: Array) -> Array:
    filled = np.empty((len(x), kept.sum()), x.dtype)
    step = max(_VALUES_AT_ONCE // x.shape[1], 1)
    for first in range(0, len(x), step):
        rows = x[first : first + step]
        filled[first : first + step] = np.where(np.isnan(rows), means.astype(x.dtype), rows)[:, kept]
    return filled
