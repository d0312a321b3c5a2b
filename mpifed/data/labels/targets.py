"""What the labels mean under each task."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mpifed.data.labels.classes import encode_labels, given_classes
from mpifed.data.samples import UNLABELLED
from mpifed.data.spelling import Complaints
from mpifed.ragged import Array

Classes = int | list[int] | list[str] | None
"""As `data.classes` fixes them."""
_MOST_CLASSES = 10**6


@dataclass(frozen=True)
class Targets:
    y: Array
    task: str
    outputs: int
    classes: list[Any] | None = None
    """The label of each class number, under classification."""


def encode_targets(y: Array, trains: Array, task: str | None, fixed: Classes, complaints: Complaints) -> Targets:
    if task in ("tokens", "segmentation"):
        return _by_position(y, task, fixed, complaints)
    if task == "multilabel":
        return _multilabel(y, fixed, complaints)
    if fixed:
        if task not in (None, "classification") or y.size != len(y):
            raise complaints.error(0, "data.classes is set, but the label is not one class. Set model.task.")
        numbers, classes = given_classes(y.ravel(), fixed, complaints)
        return Targets(numbers, "classification", len(classes), classes)
    y, found = encode_labels(y, trains, task, complaints)
    return Targets(y, "regression", y.shape[1]) if found is None else Targets(y, "classification", len(found), found)


def _by_position(y: Array, task: str, fixed: Classes, complaints: Complaints) -> Targets:
    form = "[samples, positions]" if task == "tokens" else "[samples, height, width]"
    y = y[:, 0] if task == "segmentation" and y.ndim == 4 and y.shape[1] == 1 else y
    if y.ndim != 2 + (task == "segmentation"):
        raise complaints.error(0, f"the labels have shape {y.shape}, and model.task = {task} needs {form}.")
    if isinstance(fixed, list):
        by_value = Complaints(lambda place, problem: complaints.about(place // y[0].size, problem))
        return Targets(given_classes(y.ravel(), fixed, by_value)[0].reshape(y.shape), task, len(fixed))
    limit = fixed or _MOST_CLASSES
    if y.dtype.kind in "US":
        raise complaints.error(0, "the labels are text. List them in data.classes, or number them from 0.")
    with np.errstate(invalid="ignore"):
        numbers = y.astype(np.int64)
    if (wrong := (numbers != y) | (numbers >= limit) | ((numbers < 0) & (numbers != UNLABELLED))).any():
        raise complaints.error(
            int(np.argwhere(wrong)[0, 0]),
            f"the label {y[wrong][0]} is no class. Use 0 to {limit - 1:,}, and {UNLABELLED} for what does not count.",
        )
    return Targets(numbers, task, fixed or int(numbers.max()) + 1)


def _multilabel(y: Array, fixed: Classes, complaints: Complaints) -> Targets:
    flags, _ = encode_labels(y, np.ones(len(y), bool), "regression", complaints)
    if (wrong := ~np.isin(flags, (0, 1, UNLABELLED))).any():
        row = int(wrong.any(axis=1).argmax())
        raise complaints.error(row, f"the label {flags[wrong][0]:g} is neither 0 nor 1. Give a flag for each label.")
    if fixed and (count := fixed if isinstance(fixed, int) else len(fixed)) != flags.shape[1]:
        raise complaints.error(0, f"there are {flags.shape[1]} labels, and data.classes has {count}. Remove it.")
    return Targets(flags, "multilabel", flags.shape[1])


def leading_classes(y: Array, task: str) -> Array:
    """One class a sample, for partitions by class: its rarest label, or the class that most of its positions have."""
    if task == "multilabel":
        holders = (y == 1).sum(axis=0)
        return np.asarray(np.where(y == 1, holders, len(y) + 1).argmin(axis=1))
    return np.array([np.bincount(row[row >= 0], minlength=1).argmax() for row in y])
