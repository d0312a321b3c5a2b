"""Tables with one row a sample: what CSV, JSON Lines and Parquet share."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from mpifed.data.samples import Samples, Source, as_fields
from mpifed.data.splits import parts_named
from mpifed.data.tables.encoding import encoded
from mpifed.data.tables.files import TableFile, table_files
from mpifed.data.tables.roles import Columns
from mpifed.errors import BadInput, abridged
from mpifed.experiment.data import Tabular
from mpifed.formats.numbers import as_number, marks_no_answer
from mpifed.formats.sheet import column_key
from mpifed.ragged import Array

NO_INPUT = (
    "If that column is no input, name it as data.client or data.split, or in data.exclude. "
    "data.categorical, data.missing and data.text take words and gaps."
)
_ROWS_TO_JUDGE_BY = 20_000


@dataclass(frozen=True)
class Rows:
    """Some rows of a file, by column."""

    blank: Samples
    """Says where they come from."""
    count: int
    values: dict[str, Array]
    """Text of very unequal length comes as Python's strings."""
    matrix: Array | None = None
    """The stored inputs side by side, if the reader has them so already."""


Reader = Callable[[TableFile, Columns, Samples], Iterable[Rows]]
"""Gets a file, and blank samples with the split and the client that its path gives."""


def table_source(settings: Tabular, predicts_next: bool, reader: Reader) -> Source:
    files, notes = table_files(settings)

    def read() -> Iterator[Samples]:
        columns = Columns(settings, predicts_next)
        rest = _rows_of(files, columns, reader)
        first = _first_rows(rest)
        if columns.settle([rows.values for rows in first]):
            first = []
            rest = _rows_of(files, columns, reader)
        common_notes = columns.notes()
        named = set[str]()
        for rows in chain(first, rest):
            unused = [name for name in columns.unused() if name not in named]
            named.update(unused)
            unused_notes = [f"Left out of {settings.path}: the column {abridged(unused)}."] * bool(unused)
            samples = _samples(rows, columns)
            yield replace(samples, notes=[*common_notes, *unused_notes, *samples.notes])

    source = Source(read, [file.path for file in files], notes)
    return encoded(source, settings) if settings.encodes else source


def summary_notes(origin: str, word: str, places: Sequence[int]) -> list[str]:
    """Names the rows that were found to be totals."""
    return [f"Left out of {origin}, as a total or an average of other rows: {word} {abridged(places)}."] * bool(places)


def _rows_of(files: Sequence[TableFile], columns: Columns, reader: Reader) -> Iterator[Rows]:
    for file in files:
        client = None if file.client is None else np.array(file.client)
        blank = Samples(str(file.path), np.zeros(0), np.zeros(0), client, file.part)
        for rows in reader(file, columns, blank):
            yield _with_folder_values(rows, file, columns)


def _first_rows(portions: Iterator[Rows]) -> list[Rows]:
    first = []
    count = 0
    for rows in portions:
        first.append(rows)
        count += rows.count
        if count >= _ROWS_TO_JUDGE_BY:
            break
    return first


def _with_folder_values(rows: Rows, file: TableFile, columns: Columns) -> Rows:
    by_key = {column_key(key): value for key, value in file.folder_values.items()}
    for name in (*columns.roles, *columns.inputs):
        if name in rows.values:
            continue
        text = by_key[column_key(name)]
        needs_a_number = name in columns.inputs and not columns.settings.encodes
        value = as_number(text) if needs_a_number and not math.isnan(as_number(text)) else text
        rows = replace(rows, values=rows.values | {name: np.full(rows.count, value)}, matrix=None)
    return rows


def _samples(rows: Rows, columns: Columns) -> Samples:
    settings, values, blank = columns.settings, rows.values, rows.blank
    for name in (*columns.roles, *columns.inputs):
        if name != settings.text:
            _refuse_long_text(name, values[name], blank)
    labels = [values[name] for name in columns.labels] or [np.zeros(rows.count)]
    samples = replace(
        blank,
        x=_inputs(rows, columns),
        y=np.stack(labels, axis=1) if len(labels) > 1 else labels[0],
        client=values[settings.client] if settings.client else blank.client,
        part=parts_named(values[settings.split], blank.error) if settings.split else blank.part,
        usual_tokenizer="words" if settings.text else "",
        encoding={} if settings.text else {"inputs": columns.inputs},
    )
    return _without_gaps_among_numbers(samples, settings)


def _inputs(rows: Rows, columns: Columns) -> Array:
    settings, origin = columns.settings, rows.blank.origin
    inputs = {name: rows.values[name] for name in columns.inputs}
    if settings.text:
        if not _is_text(inputs[settings.text]):
            raise BadInput(f"{origin}: {settings.text} holds no text. Name another data.text.")
        return inputs[settings.text]
    unreadable = [name for name, column in inputs.items() if column.dtype.kind not in "biuf" + "U" * settings.encodes]
    if unreadable:
        raise BadInput(f"{origin}: {abridged(unreadable)} is not numeric. {NO_INPUT}")
    if settings.encodes:
        return as_fields(inputs)
    if rows.matrix is not None:
        return rows.matrix
    if len(inputs) == 1:
        return inputs[columns.inputs[0]]
    return np.concatenate([column.reshape(len(column), -1) for column in inputs.values()], axis=1)


def _is_text(column: Array) -> bool:
    are_strings = column.dtype == object and all(isinstance(cell, str) for cell in column.tolist())
    return column.ndim == 1 and (column.dtype.kind == "U" or are_strings)


def _refuse_long_text(name: str, column: Array, blank: Samples) -> None:
    if column.dtype == object and len(column) and _is_text(column):
        lengths = np.array([len(cell) for cell in column.tolist()])
        raise blank.error(
            int(lengths.argmax()),
            f"{name} has a text of {lengths.max():,} characters. Name that column as data.text, or in data.exclude.",
        )


def _without_gaps_among_numbers(samples: Samples, settings: Tabular) -> Samples:
    """Leaves out the rows with a word such as NA where the other labels are numbers."""
    if samples.y.dtype.kind != "U" or samples.y.ndim > 1:
        return samples
    words = [word for word in np.unique(samples.y).tolist() if math.isnan(as_number(word))]
    classes = settings.classes if isinstance(settings.classes, list) else []
    if not words or any(word in classes or not marks_no_answer(word) for word in words):
        return samples
    is_gap = np.isin(samples.y, words)
    row = int(is_gap.argmax())
    problem = f"{str(samples.y[row])!r} means that there is no label, so this sample is left out, and {is_gap.sum():,} "
    return replace(samples.only(~is_gap), warnings=[samples.about(row, f"{problem}in all.")])
