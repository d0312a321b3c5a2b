"""Labels that mean that there is no label, such as NA."""

import math
from collections.abc import Collection, Sequence

import numpy as np

from mpifed.data.arrays import as_text, first_row
from mpifed.data.complaints import Complaints
from mpifed.errors import abridged
from mpifed.formats.numbers import as_number, marks_a_gap, marks_no_answer
from mpifed.ragged import Array

_LETTERS_OF_AN_ALPHABET = 20


def is_alphabet(labels: Collection[str]) -> bool:
    """Tell whether the labels are the characters of a text, among which `?` is no gap and `A` is not `a`."""
    are_characters = all(len(label) <= 1 for label in labels)
    return are_characters and (len(labels) >= _LETTERS_OF_AN_ALPHABET or " " in labels)


def markers_among(labels: Sequence[str], known_classes: Collection[str] = ()) -> set[str]:
    """Return the labels that mean no label. `none` is an answer beside words, and `-` is one beside `+`."""
    every_label = {*labels, *known_classes}
    if is_alphabet(every_label):
        return set()
    are_numbers = all(marks_a_gap(label) or not math.isnan(as_number(label)) for label in every_label)
    is_marker = marks_a_gap if are_numbers else marks_no_answer
    markers = set(filter(is_marker, labels))
    if "-" in labels and "+" not in every_label:
        markers.add("-")
    return markers


def warn_of_unlabelled(is_unlabelled: Array, y: Array, complaints: Complaints, may_be_classes: bool = True) -> None:
    """Name the markers that leave samples out, and count those samples."""
    if not is_unlabelled.any():
        return
    markers = abridged(word or "''" for word in as_text(np.unique(y[is_unlabelled])).tolist())
    problem = f"{markers} means that there is no label, so this sample is left out, and {is_unlabelled.sum():,} in all."
    if may_be_classes:
        problem += " If it is a class, list the classes in data.classes."
    complaints.warn(first_row(is_unlabelled), problem)
