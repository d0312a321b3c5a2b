"""Rows as a table's reader hands them over, and the samples that their columns' roles make of them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from mpifed.data.arrays import as_fields, first_row, holds_numbers
from mpifed.data.samples import Samples
from mpifed.data.splits import splits_in_column
from mpifed.data.tables.files import TableFile
from mpifed.data.tables.roles import ColumnRoles
from mpifed.data.tables.texts import is_text, texts_of
from mpifed.errors import BadInput, abridged
from mpifed.experiment.data import GivenClasses
from mpifed.formats.numbers import as_number, marks_no_answer
from mpifed.formats.sheet import column_key
from mpifed.ragged import Array

FOR_NON_NUMBERS = (
    "If that column is no input, name it as data.client or data.split, or in data.exclude. "
    "data.categorical, data.missing and data.text take words and gaps."
)


@dataclass(frozen=True)
class Rows:
    """Some rows of a file, by column."""

    blank: Samples
    """Samples without values, which say where the rows come from and carry the notes on them."""
    count: int
    values: dict[str, Array]
    """Each column that has a role. Texts of very unequal length come as Python's strings."""
    matrix: Array | None = None
    """The inputs side by side, if the reader has them so already."""


def summary_notes(origin: str, place_unit: str, places: Sequence[int]) -> list[str]:
    """Return a note on the rows that were left out as totals, if there are any."""
    if not places:
        return []
    return [f"Left out of {origin}, as a total or an average of other rows: {place_unit} {abridged(places)}."]


def with_folder_values(rows: Rows, file: TableFile, roles: ColumnRoles) -> Rows:
    """Return the rows with the columns that the file leaves to its `key=value` folders."""
    by_key = {column_key(name): text for name, text in file.folder_values.items()}
    added = {}
    for name in roles.used:
        if name not in rows.values:
            text = by_key[column_key(name)]
            number = as_number(text)
            needs_a_number = name in roles.inputs and not roles.settings.encodes_columns
            added[name] = np.full(rows.count, number if needs_a_number and not math.isnan(number) else text)
    return replace(rows, values=rows.values | added, matrix=None) if added else rows


def as_samples(rows: Rows, roles: ColumnRoles) -> Samples:
    settings = roles.settings
    for name in roles.used:
        if name not in settings.text_columns:
            _refuse_long_text(name, rows)

    samples = replace(rows.blank, x=_inputs(rows, roles), y=_labels(rows, roles))
    if settings.client:
        samples = replace(samples, client=rows.values[settings.client])
    if settings.split:
        samples = replace(samples, split=splits_in_column(rows.values[settings.split], samples.error))
    if settings.text_columns:
        samples = replace(samples, usual_tokenizer="words")
    else:
        samples = replace(samples, encoding={"inputs": roles.inputs})
    return _without_gaps_among_numbers(samples, settings.classes)


def _inputs(rows: Rows, roles: ColumnRoles) -> Array:
    settings = roles.settings
    origin = rows.blank.origin
    if settings.text_columns:
        return texts_of(rows.values, settings, rows.blank)

    def is_readable(column: Array) -> bool:
        return holds_numbers(column) or (settings.encodes_columns and column.dtype.kind == "U")

    inputs = {name: rows.values[name] for name in roles.inputs}
    if unreadable := [name for name, column in inputs.items() if not is_readable(column)]:
        raise BadInput(f"{origin}: {abridged(unreadable)} is not numeric. {FOR_NON_NUMBERS}")
    if settings.encodes_columns:
        return as_fields(inputs)
    if rows.matrix is not None:
        return rows.matrix
    if len(inputs) == 1:  # A lone input keeps its shape, as an image must.
        return inputs[roles.inputs[0]]
    return np.concatenate([column.reshape(len(column), -1) for column in inputs.values()], axis=1)


def _labels(rows: Rows, roles: ColumnRoles) -> Array:
    columns = [rows.values[name] for name in roles.labels]
    if not columns:  # The targets will be the texts' next tokens.
        return np.zeros(rows.count)
    return np.stack(columns, axis=1) if len(columns) > 1 else columns[0]


def _refuse_long_text(name: str, rows: Rows) -> None:
    column = rows.values[name]
    if column.dtype == object and len(column) and is_text(column):
        lengths = np.array([len(cell) for cell in column.tolist()])
        raise rows.blank.error(
            int(lengths.argmax()),
            f"{name} has a text of {lengths.max():,} characters. Name that column as data.text, or in data.exclude.",
        )


def _without_gaps_among_numbers(samples: Samples, classes: GivenClasses) -> Samples:
    """Leave out the rows whose label is a word such as NA, if all the other labels are numbers."""
    if samples.y.dtype.kind != "U" or samples.y.ndim > 1:
        return samples
    words = [word for word in np.unique(samples.y).tolist() if math.isnan(as_number(word))]
    listed = classes if isinstance(classes, list) else []
    if not words or any(word in listed or not marks_no_answer(word) for word in words):
        return samples
    is_gap = np.isin(samples.y, words)
    row = first_row(is_gap)
    marker = str(samples.y[row])
    problem = f"{marker!r} means that there is no label, so this sample is left out, and {is_gap.sum():,} in all."
    return replace(samples.select(~is_gap), warnings=[samples.about(row, problem)])
