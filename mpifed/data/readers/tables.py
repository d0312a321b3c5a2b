"""Tables with one row a sample: CSV, and what it shares with Parquet."""

import dataclasses
import re
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from mpifed.data.samples import Samples
from mpifed.data.splits import parts_named
from mpifed.errors import BadInput, abridged
from mpifed.experiment.data import Tabular
from mpifed.files.sheet import PLAIN_NUMBER, Sheet, column_key
from mpifed.ragged import Array

NO_INPUT = "If that column is no input, name it as data.client or data.split, or list the inputs in data.features."
_ID_NAME = re.compile(r"(.*_)?(id|idx|uid|uuid)|index|row(_?(number|num|no))?|unnamed:_\d+")
_ROWS_TO_TELL_A_COUNT = 10


def csv_samples(settings: Tabular) -> Iterator[Samples]:
    named = roles(settings)
    sheet = Sheet(settings.path, required=[*named, *(settings.features or ())])
    features, notes = choose_features(settings, sheet.columns)
    cells = sheet.read(features, text=named, maybe_numbers=[settings.label], cure=f"{PLAIN_NUMBER} {NO_INPUT}")
    samples = Samples(
        settings.path,
        cells.numbers,
        cells.text[settings.label],
        cells.text[settings.client] if settings.client else None,
        lines=cells.lines,
        notes=notes,
        warnings=id_warnings(settings, zip(features, cells.numbers.T, strict=True)),
    )
    yield with_split(samples, cells.text[settings.split]) if settings.split else samples


def with_split(samples: Samples, words: Array) -> Samples:
    return dataclasses.replace(samples, part=parts_named(words, samples.error))


def roles(settings: Tabular) -> list[str]:
    return [name for name in (settings.label, settings.client, settings.split) if name]


def choose_features(settings: Tabular, columns: Sequence[str]) -> tuple[list[str], list[str]]:
    """The input columns, and any notes."""
    if settings.features:
        if column_key(settings.label) in map(column_key, settings.features):
            raise BadInput(f"data.features includes the label, {settings.label}. Remove it there.")
        return settings.features, []
    taken = set(map(column_key, roles(settings)))
    if not (features := [name for name in columns if column_key(name) not in taken]):
        raise BadInput(f"{settings.path} has no columns besides {abridged(roles(settings))}. Add the inputs.")
    note = f"The inputs are the columns {abridged(features)}. data.features chooses others."
    for name in features:
        if not settings.client and column_key(name) in ("client", "client_id"):
            note += f' To take the clients from the column {name}, set data.client = "{name}".'
    return features, [note]


def id_warnings(settings: Tabular, inputs: Iterable[tuple[str, Array]]) -> list[str]:
    """A model can learn an id, and in a table that is sorted by label it gives the label away."""
    ids = [
        name
        for name, values in inputs
        if _ID_NAME.fullmatch(column_key(re.sub("(?<=[a-z])(?=I[Dd]$)", "_", name)))
        or (values.ndim == 1 and len(values) >= _ROWS_TO_TELL_A_COUNT and (np.diff(values) == 1).all())
    ]
    if settings.features or not ids:
        return []
    return [
        f"{settings.path}: the column {abridged(ids)} looks like an id or a row number, but is an input. "
        "List the inputs in data.features."
    ]
