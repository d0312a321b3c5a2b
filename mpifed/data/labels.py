"""Labels, from whatever they were written as to class numbers or targets."""

import math
from typing import Any

import numpy as np

from mpifed.data.words import Complaints, as_text, first_lookalikes, marks_a_gap, without_case, without_spelling
from mpifed.errors import abridged
from mpifed.files.numbers import NumberReader, as_number
from mpifed.ragged import Array

MAX_CLASSES = 100_000
UNLABELLED = -100
"""As in torch's losses."""
_MANY_CLASSES = 20
_FOR_REGRESSION = 'For regression set model.task = "regression".'


def encode_labels(y: Array, trains: Array, task: str | None, complaints: Complaints) -> tuple[Array, list[Any] | None]:
    """Class numbers with the label of each, or for regression a matrix of targets and None.

    `trains` marks the training samples. A sample without a label gets the number `UNLABELLED`.
    """
    y, is_regression = y.reshape(len(y), -1), task not in (None, "classification")
    if y.dtype.kind in "US":
        y = _numbers_if_all_are(as_text(y), is_regression, complaints)
    is_text = y.dtype.kind == "U"
    if not is_text and not np.isfinite(y).all():
        raise complaints.error(
            _first_row(~np.isfinite(y)), "the label is not a finite number. Fix or remove the sample."
        )
    fractional = y % 1 != 0 if y.dtype.kind == "f" else np.zeros(y.shape, bool)
    if is_regression or (task is None and not is_text and (fractional.any() or y.shape[1] > 1)):
        return y.astype(np.float64), None
    if y.shape[1] != 1:
        raise complaints.error(0, _several_values(y))
    if fractional.any():
        row = _first_row(fractional)
        raise complaints.error(row, f"the label {y[row, 0]:g} is no class. {_FOR_REGRESSION}")
    return _classes(y[:, 0], trains, complaints)


def given_classes(y: Array, given: int | list[int] | list[str], complaints: Complaints) -> tuple[Array, list[Any]]:
    """Each label's place among `given`, or among 0 .. given - 1. Case and the spelling of numbers do not matter."""
    classes: list[Any] = list(range(given)) if isinstance(given, int) else given
    numbers = {without_spelling(str(label)): number for number, label in enumerate(classes)} | {UNLABELLED: UNLABELLED}
    exact = {str(label): number for number, label in enumerate(classes)}
    distinct, places = np.unique(y, return_inverse=True)
    words = as_text(distinct).tolist()
    found = [exact.get(word, numbers.get(without_spelling(word))) for word in words]
    if None in found:
        problem = f"the label {words[found.index(None)][:40]!r} is not among data.classes. Add it, or fix the sample."
        raise complaints.error(int((places == found.index(None)).argmax()), problem)
    return np.array(found)[places], classes


def _classes(y: Array, trains: Array, complaints: Complaints) -> tuple[Array, list[Any]]:
    distinct, places = np.unique(y, return_inverse=True)
    if len(distinct) > MAX_CLASSES:
        raise complaints.error(0, f"there are over {MAX_CLASSES:,} classes. {_FOR_REGRESSION}")
    is_text = y.dtype.kind == "U"
    labels: list[Any] = distinct.tolist() if is_text else [int(label) for label in distinct]
    values = np.array([as_number(label) for label in labels] if is_text else labels, np.float64)
    is_trained = np.bincount(places[trains], minlength=len(labels)) > 0
    is_class = (values != UNLABELLED) & (is_trained | ~(values < 0))
    if (unlabelled := ~is_class[places]).any():
        complaints.warn(
            row := int(unlabelled.argmax()),
            f"{labels[places[row]]} means that there is no label, so this sample is left out, and {unlabelled.sum():,} "
            "in all. If it is a class, number the classes from 0.",
        )
    classes = [label for label, counts in zip(labels, is_class, strict=True) if counts]
    numbers = np.where(unlabelled, UNLABELLED, (np.cumsum(is_class) - 1)[places])
    if is_text and (len(classes) < _MANY_CLASSES or max(map(len, classes)) > 1):  # or else they are an alphabet
        _check_words(classes, numbers, complaints)
    _warn_of_odd_classes(classes, numbers, is_trained[is_class], complaints)
    return numbers, classes


def _check_words(classes: list[str], numbers: Array, complaints: Complaints) -> None:
    def row(number: int) -> int:
        return int((numbers == number).argmax())

    if pair := first_lookalikes(classes, without_case):
        problem = f"the label {classes[pair[1]]!r} looks like {classes[pair[0]]!r}. Spell them alike, or clearly apart."
        raise complaints.error(row(pair[1]), problem)
    words = [number for number, label in enumerate(classes) if math.isnan(as_number(label))]
    if gaps := [number for number in words if marks_a_gap(classes[number])]:
        named = abridged(repr(classes[number]) for number in gaps)
        complaints.warn(min(map(row, gaps)), f"{named} is taken for a class. If it marks a gap, remove those samples.")
    elif 2 * len(words) < len(classes):
        complaints.warn(
            row(words[0]),
            f"the label {classes[words[0]]!r} is no number, so all labels are read as text, and each spelling is a "
            "class. If it marks a gap, remove those samples.",
        )
    elif pair := first_lookalikes(classes, without_spelling):
        complaints.warn(
            row(pair[1]),
            f"{classes[pair[0]]!r} and {classes[pair[1]]!r} are taken for two classes. "
            "If they are one, spell them alike.",
        )


def _warn_of_odd_classes(classes: list[Any], numbers: Array, is_trained: Array, complaints: Complaints) -> None:
    are_numbers = bool(classes) and isinstance(classes[0], int)
    are_scattered = are_numbers and classes[-1] - classes[0] > 2 * len(classes)
    if len(classes) >= _MANY_CLASSES and len(numbers) < (20 if are_scattered else 2) * len(classes):
        complaints.warn(
            0,
            f"the {len(numbers):,} labels are read as {len(classes):,} classes, from {classes[0]!r} to "
            f"{classes[-1]!r}. Check that they are no ids or amounts. {_FOR_REGRESSION}",
        )
    elif not is_trained.all():
        untrained = int(is_trained.argmin())
        complaints.warn(
            int((numbers == untrained).argmax()),
            f"no training sample has the label {classes[untrained]!r}. Check that all splits write their labels alike.",
        )
    elif are_numbers and classes[:4] == [-1, 0, 1, 2]:
        complaints.warn(
            int((numbers == 0).argmax()), f"-1 is taken for a class. If it means no label, write {UNLABELLED}."
        )


def _several_values(y: Array) -> str:
    if y.dtype.kind == "U" or not np.isin(y, (0, 1)).all():
        return f"the label has {y.shape[1]} values. Give one class a sample, or set model.task. {_FOR_REGRESSION}"
    if (y.sum(axis=1) == 1).all():
        return "the labels are one-hot. Give each sample's class instead, as y.argmax(1) does."
    return 'a sample may have several labels here. Give one class a sample, or set model.task = "multilabel".'


def _numbers_if_all_are(y: Array, is_regression: bool, complaints: Complaints) -> Array:
    words, firsts, places = np.unique(y, return_index=True, return_inverse=True)
    places, reader = places.reshape(y.shape), NumberReader(complaints.error)
    values = reader.read(words[:, None], firsts // y.shape[1])[:, 0]
    if not (is_word := np.isnan(values)).any():
        reader.check_decimal_marks()
        return np.asarray(values[places])
    if is_regression or all(map(marks_a_gap, words[is_word].tolist())):
        word = str(y[is_word[places]][0])
        problem = f"the label {word[:40]!r} is not a number. Fix or remove the sample."
        raise complaints.error(_first_row(is_word[places]), problem)
    return y


def _first_row(wrong: Array) -> int:
    return int(wrong.any(axis=1).argmax())
