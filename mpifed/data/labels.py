"""Labels and client ids, from whatever they were written as to numbers from 0."""

import re
import unicodedata
from collections.abc import Callable
from typing import Any

import numpy as np

from mpifed.errors import BadInput
from mpifed.experiment.fields import MAX_CLIENTS
from mpifed.files.sheet import as_number
from mpifed.ragged import Array

MAX_CLASSES = 100_000
RowError = Callable[[int, str], BadInput]

_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none", "?", "-", "inf", "-inf"}
_INTEGER = re.compile(r"-?[0-9]{1,30}")


def as_text(values: Array) -> Array:
    if values.dtype.kind == "S":
        return np.char.decode(values, "utf-8", "backslashreplace")
    if values.dtype.kind == "f" and (np.abs(values) < 2**53).all() and (values % 1 == 0).all():
        values = values.astype(np.int64)
    return values.astype(str)


def number_clients(ids: Array) -> tuple[Array, Array]:
    """The sorted names, and each id's place among them. Ids that are all integers sort as numbers."""
    distinct, numbers = np.unique(ids, return_inverse=True)
    if len(distinct) > MAX_CLIENTS:
        raise BadInput(f"The data has {len(distinct):,} clients, and the limit is {MAX_CLIENTS:,}. Merge some.")
    names = as_text(distinct)
    if distinct.dtype.kind in "US" and all(map(_INTEGER.fullmatch, names)):
        order = np.array(sorted(range(len(names)), key=lambda place: int(names[place])))
        names, numbers = names[order], np.argsort(order)[numbers]
    return np.array([name.encode(errors="backslashreplace") for name in names.tolist()]), numbers


def encode_labels(y: Array, task: str | None, error: RowError) -> tuple[Array, list[Any] | None]:
    """Class numbers with the label of each, or for regression a matrix of targets and None."""
    y = y.reshape(len(y), -1)
    if y.dtype.kind in "US":
        y = _numbers_if_all_are(as_text(y), task, error)
    is_text = y.dtype.kind == "U"
    if not is_text and not np.isfinite(y).all():
        raise error(_first_row(~np.isfinite(y)), "the label is not a finite number. Fix or remove the sample.")
    fractional = y % 1 != 0 if y.dtype.kind == "f" else np.zeros(y.shape, bool)
    if task == "regression" or (task is None and not is_text and (fractional.any() or y.shape[1] > 1)):
        return y.astype(np.float64), None
    if y.shape[1] != 1:
        raise error(0, f'the label has {y.shape[1]} values. Give one class a sample, or set model.loss = "mse".')
    if fractional.any():
        row = _first_row(fractional)
        raise error(row, f'the label {y[row, 0]:g} is no class. For regression set model.loss = "mse".')
    classes, numbers = np.unique(y[:, 0], return_inverse=True)
    if len(classes) > MAX_CLASSES:
        raise error(0, f'there are over {MAX_CLASSES:,} classes. For regression set model.loss = "mse".')
    if is_text:
        _refuse_lookalikes(classes.tolist(), numbers, error)
    return numbers, classes.tolist() if is_text else [int(label) for label in classes]


def _refuse_lookalikes(classes: list[str], numbers: Array, error: RowError) -> None:
    """A label that differs only in letter case is most likely a slip, unless it is a single character."""
    seen: dict[str, str] = {}
    for number, label in enumerate(classes):
        plain = unicodedata.normalize("NFKC", label).casefold().strip(" .")
        if len(plain) > 1 and seen.setdefault(plain, label) != label:
            problem = f"the label {label!r} looks like {seen[plain]!r}. Spell them alike, or clearly apart."
            raise error(int((numbers == number).argmax()), problem)


def _numbers_if_all_are(y: Array, task: str | None, error: RowError) -> Array:
    words, places = np.unique(y, return_inverse=True)
    places = places.reshape(y.shape)
    values = np.array([as_number(word) for word in words.tolist()], np.float64)
    is_word = np.isnan(values)
    if not is_word.any():
        return np.asarray(values[places])
    only_gaps = all(word.strip().casefold() in _MISSING for word in words[is_word].tolist())
    if task == "regression" or only_gaps:
        word = str(y[is_word[places]][0])
        raise error(_first_row(is_word[places]), f"the label {word[:40]!r} is not a number. Fix or remove the sample.")
    return y


def _first_row(wrong: Array) -> int:
    return int(wrong.any(axis=1).argmax())
