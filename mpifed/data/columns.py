"""Tables with categories and gaps: from their raw columns to numbers."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from mpifed.data.corpus import Corpus
from mpifed.data.samples import Samples, Source, as_fields, fields_of
from mpifed.data.words import as_text, marks_a_gap, without_spelling
from mpifed.errors import BadInput, abridged, suggestion
from mpifed.experiment.data import Tabular
from mpifed.files.numbers import NumberReader, as_number
from mpifed.files.sheet import column_key
from mpifed.ragged import Array

_MOST_CATEGORIES = 10_000
_GAP = "(missing)"
_FOR_GAPS = 'Fill it in, or set data.missing to "drop" or "mean".'


def encoded(source: Source, settings: Tabular) -> Source:
    """`source` gives each column as a field, with text where the file has text and NaN or "" for a gap."""

    def read() -> Iterator[Samples]:
        portions = [samples for samples in source.read() if len(samples.y)]
        if not portions:
            return
        names = list(fields_of(portions[0].x))
        categorical = _categorical(settings, names, portions)
        portions = [_typed(samples, categorical, settings.missing) for samples in portions]
        categories = {name: _categories(name, portions) for name in categorical}
        encoding = {**portions[0].encoding, **_encoding(portions[0], categories)}
        for samples in portions:
            blocks = [
                values[:, None] == categories[name] if name in categories else values.reshape(len(values), -1)
                for name, values in fields_of(samples.x).items()
                if len(values)
            ]
            x = np.concatenate(blocks, axis=1, dtype=np.float64) if blocks else np.zeros((0, 0))
            yield dataclasses.replace(samples, x=x, may_have_gaps=True, encoding=encoding)

    return dataclasses.replace(source, read=read)


def fitted(corpus: Corpus, training_rows: Array) -> Corpus:
    """With the gaps and the categories as those samples alone have them, so that no held-out one plays a part."""
    if "one_hot" not in corpus.encoding:
        return corpus
    training, names = corpus.x[training_rows], corpus.encoding["columns"]
    known = (~np.isnan(training)).sum(axis=0)
    if not known.all():
        raise BadInput(f"No training sample has a value for {names[known.argmin()]}. Add it to data.exclude.")
    kept = ~np.array(corpus.encoding["one_hot"]) | (training != 0).any(axis=0)
    means = np.nansum(training, axis=0, dtype=np.float64) / known
    x = np.ascontiguousarray(np.where(np.isnan(corpus.x), means.astype(corpus.x.dtype), corpus.x)[:, kept])
    found = {"columns": np.array(names)[kept].tolist(), "means": means[kept].tolist()}
    return dataclasses.replace(corpus, x=x, encoding={"inputs": corpus.encoding["inputs"], **found})


def fitted_like(corpus: Corpus, encoding: dict[str, Any]) -> Corpus:
    """With the columns and the means that `fitted` gave another table."""
    if "one_hot" not in corpus.encoding or "columns" not in encoding:
        return corpus
    places = {column_key(name): place for place, name in enumerate(corpus.encoding["columns"])}
    categorical = tuple(f"{column_key(name).rpartition('=')[0]}=" for name in corpus.encoding["columns"] if "=" in name)
    x = np.zeros((len(corpus.x), len(encoding["columns"])), corpus.x.dtype)
    for column, name, mean in zip(x.T, encoding["columns"], encoding["means"], strict=True):
        if (key := column_key(name)) in places:
            column[:] = np.nan_to_num(corpus.x[:, places[key]], nan=mean)
        elif not key.startswith(categorical):  # or else it is a category that no sample has here
            raise BadInput(f"The run's input {name} is not read alike here. Name the columns in data.categorical.")
    return dataclasses.replace(corpus, x=x, encoding=encoding)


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
    cells = {cell for _, column in columns for cell in np.unique(column).tolist() if not marks_a_gap(cell)}
    words = sorted(cell for cell in cells if math.isnan(as_number(cell)))
    for samples, column in columns if words and 2 * len(words) < len(cells) else ():
        if (found := np.isin(column, words)).any():
            raise samples.error(
                int(found.argmax()),
                f"{name} is {str(column[found][0])[:40]!r}, where it mostly holds numbers. Fix the cell, or list the "
                "columns in data.categorical.",
            )
    return bool(words)


def _typed(samples: Samples, categorical: Sequence[str], missing: str) -> Samples:
    """Numbers, and categories in one spelling."""
    reader, columns, gaps = NumberReader(samples.error), {}, {}
    for name, values in fields_of(samples.x).items():
        columns[name] = _spelled(values) if name in categorical else _numbers(name, values, reader, samples)
        is_gap = columns[name] == _GAP if name in categorical else np.isnan(columns[name])
        gaps[name] = is_gap.reshape(len(values), -1).any(axis=1)
        if missing == "refuse" and gaps[name].any():
            raise samples.error(int(gaps[name].argmax()), f"{name} is missing. {_FOR_GAPS}")
    reader.check_decimal_marks()
    samples = dataclasses.replace(samples, x=as_fields(columns))
    if missing != "drop" or not (dropped := np.any(list(gaps.values()), axis=0)).any():
        return samples
    note = (
        f"{samples.origin}: {dropped.sum():,} of {len(dropped):,} rows are dropped for gaps in "
        f"{abridged(name for name in gaps if gaps[name].any())}."
    )
    return dataclasses.replace(samples.only(~dropped), notes=[*samples.notes, note])


def _numbers(name: str, values: Array, reader: NumberReader, samples: Samples) -> Array:
    if values.dtype.kind != "U":
        return values.astype(np.float64)
    numbers = reader.read(values[:, None], np.arange(len(values)))[:, 0]
    for row in np.flatnonzero(np.isnan(numbers)).tolist():
        if not marks_a_gap(cell := str(values[row])):
            raise samples.error(row, f"{name} is {cell[:40]!r}, not a number. List it in data.categorical or exclude.")
    return numbers


def _spelled(values: Array) -> Array:
    """Letter case, spacing and the way in which a number is written make no other category."""

    def plain(word: str) -> str:
        if marks_a_gap(word) and word.strip().casefold() not in ("none", "-"):  # those two may be answers
            return _GAP
        found = without_spelling(word.strip())
        return f"{found:.15g}" if isinstance(found, float) else str(found)

    words, places = np.unique(as_text(values).ravel(), return_inverse=True)
    return np.asarray(np.array([plain(word) for word in words.tolist()])[places])


def _categories(name: str, portions: Sequence[Samples]) -> Array:
    found = np.unique(np.concatenate([samples.x[name] for samples in portions]))
    if len(found) > _MOST_CATEGORIES:
        raise BadInput(f"{name} has {len(found):,} categories, and the limit is {_MOST_CATEGORIES:,}. Exclude it.")
    return found


def _encoding(samples: Samples, categories: dict[str, Array]) -> dict[str, object]:
    columns: list[tuple[str, bool]] = []
    for name, values in fields_of(samples.x).items():
        if name in categories:
            columns += [(f"{name}={category}", True) for category in categories[name]]
        else:
            columns += [(name, False)] * math.prod(values.shape[1:])
    return {"columns": [name for name, _ in columns], "one_hot": [is_one_hot for _, is_one_hot in columns]}
