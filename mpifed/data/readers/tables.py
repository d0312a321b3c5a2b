"""Tables with one row a sample: what CSV, JSON Lines and Parquet share."""

import dataclasses
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from mpifed.data.columns import encoded
from mpifed.data.samples import Samples, Source, as_fields
from mpifed.data.splits import TRAIN, parts_named, parts_of_files
from mpifed.errors import BadInput, MissingColumns, abridged, suggestion
from mpifed.experiment.data import Tabular
from mpifed.files.sheet import column_key
from mpifed.files.text import existing
from mpifed.ragged import Array

NO_INPUT = (
    "If that column is no input, name it as data.client or data.split, or in data.exclude. "
    "data.categorical, data.missing and data.text take words and gaps."
)
_ID_NAME = re.compile(r"(.*_)?(id|idx|uid|uuid)|index|row(_?(number|num|no))?|unnamed:_\d+")
_ROWS_TO_TELL_A_COUNT = 10
_SUFFIXES = {"csv": (".csv", ".tsv"), "jsonl": (".jsonl", ".ndjson", ".json"), "parquet": (".parquet",)}


class Columns:
    """The role of each column. The inputs are the first file's, by name, since others may order theirs otherwise."""

    def __init__(self, settings: Tabular, predicts_next: bool) -> None:
        self.settings, self.inputs = settings, list[str]()
        self.labels = [] if predicts_next and settings.text else settings.labels
        self.roles = [*self.labels, *filter(None, (settings.client, settings.split))]
        self.required = [*self.roles, *([settings.text] if settings.text else settings.features or ())]
        self._notes: list[str] = []
        self._is_new = True

    def meet(self, file: Path, names: Sequence[str]) -> None:
        settings, keys = self.settings, set(map(column_key, names))
        if missing := [name for name in (*self.required, *self.inputs) if column_key(name) not in keys]:
            raise MissingColumns(f"{file} has no column {abridged(missing)}. Name one of {abridged(names)}.", missing)
        if self.inputs:
            return
        if strays := [name for name in settings.exclude if column_key(name) not in keys]:
            raise BadInput(f"data.exclude has {strays[0]}, which {file} lacks. {suggestion(strays[0], names)}")
        self.inputs = self.required[len(self.roles) :]
        if labels := [name for name in self.labels if column_key(name) in map(column_key, self.inputs)]:
            raise BadInput(
                f"data.{'text is' if settings.text else 'features includes'} the label, {labels[0]}. Remove it there."
            )
        if not self.inputs:
            self._choose_inputs(file, names)

    def samples(self, blank: Samples, values: Mapping[str, Array], x: Array | None = None) -> Samples:
        """`blank` says where they come from. Without `x`, the inputs are among `values` too."""
        settings, inputs = self.settings, {name: values[name] for name in self.inputs}
        labels = [values[name] for name in self.labels] or [np.zeros(len(values[self.inputs[0]]))]
        samples = dataclasses.replace(
            blank,
            y=np.stack(labels, axis=1) if len(labels) > 1 else labels[0],
            client=values[settings.client] if settings.client else blank.client,
            part=parts_named(values[settings.split], blank.error) if settings.split else blank.part,
            notes=self._notes,
            encoding={} if settings.text else {"inputs": self.inputs},
            warnings=self._id_warnings(inputs.items()) if self._is_new and not settings.text else (),
        )
        self._is_new = False
        if settings.text:
            if inputs[settings.text].dtype.kind != "U" or inputs[settings.text].ndim > 1:
                raise BadInput(f"{blank.origin}: {settings.text} holds no text. Name another data.text.")
            return dataclasses.replace(samples, x=inputs[settings.text], usual_tokenizer="words")
        if settings.encodes:
            return dataclasses.replace(samples, x=as_fields(inputs))
        if text := [name for name, column in inputs.items() if column.dtype.kind not in "biuf"]:
            raise BadInput(f"{blank.origin}: {abridged(text)} is not numeric. {NO_INPUT}")
        return dataclasses.replace(samples, x=_side_by_side(list(inputs.values())) if x is None else x)

    def _choose_inputs(self, file: Path, names: Sequence[str]) -> None:
        taken = set(map(column_key, (*self.roles, *self.settings.exclude)))
        self.inputs = [name for name in names if column_key(name) not in taken]
        if not self.inputs:
            raise BadInput(f"{file} has no columns besides {abridged(self.roles)}. Add the inputs.")
        note = f"The inputs are the columns {abridged(self.inputs)}. data.features chooses others."
        for name in self.inputs:
            if not self.settings.client and column_key(name) in ("client", "client_id"):
                note += f' To take the clients from the column {name}, set data.client = "{name}".'
        self._notes = [note]

    def _id_warnings(self, inputs: Iterable[tuple[str, Array]]) -> list[str]:
        """A model can learn an id, and in a table that is sorted by label it gives the label away."""
        ids = [
            name
            for name, values in inputs
            if _ID_NAME.fullmatch(column_key(re.sub("(?<=[a-z])(?=I[Dd]$)", "_", name))) or _counts_up(values)
        ]
        if self.settings.features or not ids:
            return []
        return [
            f"{self.settings.path}: the column {abridged(ids)} looks like an id or a row number, but is an input. "
            "Name it in data.exclude."
        ]


Reader = Callable[[Path, Columns, Samples], Iterable[Samples]]
"""Gets a file, and blank samples with the split and the client that its name gives."""


def table_source(settings: Tabular, predicts_next: bool, reader: Reader) -> Source:
    path, suffixes = existing(settings.path), _SUFFIXES[settings.kind]
    if settings.client_per_file and not path.is_dir():
        raise BadInput(f"data.client_per_file needs a folder of tables, and {path} is a file. Name its folder.")
    files = [file for file in sorted(path.rglob("[!.~]*")) if file.suffix.lower() in suffixes] if path.is_dir() else []
    parts, notes = parts_of_files(files, path, settings.client_per_file) if path.is_dir() else ({path: TRAIN}, [])
    if not parts:
        raise BadInput(f"{path} holds no *{suffixes[0]} files. Check data.path.")

    def read() -> Iterator[Samples]:
        columns = Columns(settings, predicts_next)
        for file, part in parts.items():
            client = np.array(file.stem) if settings.client_per_file else None
            yield from reader(file, columns, Samples(str(file), np.zeros(0), np.zeros(0), client, part))

    source = Source(read, list(parts), notes)
    return encoded(source, settings) if settings.encodes else source


def _counts_up(values: Array) -> bool:
    if values.ndim > 1 or len(values) < _ROWS_TO_TELL_A_COUNT:
        return False
    if values.dtype.kind == "U" and np.strings.isdigit(values).all():
        values = values.astype(np.float64)
    return values.dtype.kind != "U" and bool((np.diff(values) == 1).all())


def _side_by_side(columns: list[Array]) -> Array:
    if len(columns) == 1:
        return columns[0]
    return np.concatenate([column.reshape(len(column), -1) for column in columns], axis=1)
