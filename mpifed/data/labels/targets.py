"""What the labels mean under each task."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mpifed.data.arrays import as_text, first_row, holds_text
from mpifed.data.complaints import Complaints
from mpifed.data.labels.classes import FOR_REGRESSION, find_classes
from mpifed.data.labels.fixed_classes import FixedClasses
from mpifed.data.samples import UNLABELLED
from mpifed.formats.numbers import NumberReader, marks_a_gap
from mpifed.ragged import Array

_MAX_CLASSES_BY_POSITION = 10**6


@dataclass(frozen=True)
class Targets:
    """The labels as a loss takes them."""

    y: Array
    task: str
    outputs: int
    classes: list[Any] | None = None
    """The label of each class number, under classification."""


def encode_targets(
    y: Array, is_training: Array, task: str | None, fixed: FixedClasses | None, complaints: Complaints
) -> Targets:
    """Return the targets of a task. Without one, fractions or several numbers mean regression, and the rest classes."""
    if task in ("tokens", "segmentation"):
        return _classes_by_position(y, task, fixed, complaints)
    if task == "multilabel":
        return _flags(y, fixed, complaints)

    is_regression = task not in (None, "classification")
    if fixed:
        if is_regression or y.size != len(y):
            raise complaints.error(0, "data.classes is set, but the label is not one class. Set model.task.")
        return Targets(fixed.numbers_of(y.ravel(), complaints), "classification", fixed.count, fixed.labels)

    y = _as_matrix(y, is_regression, complaints)
    look_like_amounts = not holds_text(y) and (_fractions(y).any() or y.shape[1] > 1)
    if is_regression or (task is None and look_like_amounts):
        return Targets(y.astype(np.float64), "regression", y.shape[1])
    return _one_class_each(y, is_training, complaints)


def renumbered(y: Array, new_numbers: Array) -> Array:
    """Return the class numbers `y` in a new numbering. What has no label stays so."""
    return np.where(y < 0, y, new_numbers[y.clip(min=0)])


def _one_class_each(y: Array, is_training: Array, complaints: Complaints) -> Targets:
    if y.shape[1] != 1:
        raise complaints.error(0, _why_not_one_class(y))
    is_fraction = _fractions(y)
    if is_fraction.any():
        row = first_row(is_fraction)
        raise complaints.error(row, f"the label {y[row, 0]:g} is no class. {FOR_REGRESSION}")
    numbers, classes = find_classes(y[:, 0], is_training, complaints)
    return Targets(numbers, "classification", len(classes), classes)


def _why_not_one_class(y: Array) -> str:
    if holds_text(y) or not np.isin(y, (0, 1)).all():
        return f"the label has {y.shape[1]} values. Give one class a sample, or set model.task. {FOR_REGRESSION}"
    if (y.sum(axis=1) == 1).all():
        return "the labels are one-hot. Give each sample's class instead, as y.argmax(1) does."
    return 'a sample may have several labels here. Give one class a sample, or set model.task = "multilabel".'


def _classes_by_position(y: Array, task: str, fixed: FixedClasses | None, complaints: Complaints) -> Targets:
    """Return a class for each token or pixel."""
    axes = ["samples", "positions"] if task == "tokens" else ["samples", "height", "width"]
    if task == "segmentation" and y.ndim == 4 and y.shape[1] == 1:
        y = y[:, 0]
    if y.ndim != len(axes):
        needed = ", ".join(axes)
        raise complaints.error(0, f"the labels have shape {y.shape}, and model.task = {task} needs [{needed}].")

    if fixed and isinstance(fixed.given, list):
        # Their warnings are dropped, since a position without a label leaves no sample out.
        by_position = Complaints(lambda position, problem: complaints.about(position // y[0].size, problem))
        return Targets(fixed.numbers_of(y.ravel(), by_position).reshape(y.shape), task, fixed.count)

    if holds_text(y):
        raise complaints.error(0, "the labels are text. List them in data.classes, or number them from 0.")
    limit = fixed.count if fixed else _MAX_CLASSES_BY_POSITION
    with np.errstate(invalid="ignore"):
        numbers = y.astype(np.int64)
    is_wrong = (numbers != y) | (numbers >= limit) | ((numbers < 0) & (numbers != UNLABELLED))
    if is_wrong.any():
        cure = f"Use 0 to {limit - 1:,}, and {UNLABELLED} for what does not count."
        raise complaints.error(first_row(is_wrong), f"the label {y[is_wrong][0]} is no class. {cure}")
    return Targets(numbers, task, fixed.count if fixed else int(numbers.max()) + 1)


def _flags(y: Array, fixed: FixedClasses | None, complaints: Complaints) -> Targets:
    """Return a 0 or a 1 for each of a sample's labels."""
    flags = _as_matrix(y, needs_numbers=True, complaints=complaints).astype(np.float64)
    is_wrong = ~np.isin(flags, (0, 1, UNLABELLED))
    if is_wrong.any():
        problem = f"the label {flags[is_wrong][0]:g} is neither 0 nor 1. Give a flag for each label."
        raise complaints.error(first_row(is_wrong), problem)
    count = flags.shape[1]
    if fixed and fixed.count != count:
        raise complaints.error(0, f"there are {count} labels, and data.classes has {fixed.count}. Remove it.")
    return Targets(flags, "multilabel", count)


def _as_matrix(y: Array, needs_numbers: bool, complaints: Complaints) -> Array:
    """Return a row of labels for each sample: finite numbers if all are numbers, and else text."""
    y = y.reshape(len(y), -1)
    if holds_text(y):
        return _numbers_if_all_are(as_text(y), needs_numbers, complaints)
    if not np.isfinite(y).all():
        problem = "the label is not a finite number. Fix or remove the sample."
        raise complaints.error(first_row(~np.isfinite(y)), problem)
    return y


def _numbers_if_all_are(y: Array, needs_numbers: bool, complaints: Complaints) -> Array:
    words, firsts, places = np.unique(y, return_index=True, return_inverse=True)
    places = places.reshape(y.shape)
    reader = NumberReader(complaints.error)
    values = reader.read(words[:, None], firsts // y.shape[1])[:, 0]
    is_word = np.isnan(values)
    if not is_word.any():
        reader.check_decimal_marks()
        return np.asarray(values[places])
    if needs_numbers or all(map(marks_a_gap, words[is_word].tolist())):
        is_wrong = is_word[places]
        problem = f"the label {str(y[is_wrong][0])[:40]!r} is not a number. Fix or remove the sample."
        raise complaints.error(first_row(is_wrong), problem)
    return y


def _fractions(y: Array) -> Array:
    return np.asarray(np.floor(y) != y) if y.dtype.kind == "f" else np.zeros(y.shape, bool)
