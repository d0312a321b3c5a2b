"""Finding the classes among the labels, and refusing those that are likely to be slips."""

import math
from collections.abc import Collection
from typing import Any

import numpy as np

from mpifed.data.arrays import first_row
from mpifed.data.complaints import Complaints
from mpifed.data.labels.markers import is_alphabet, markers_among, warn_of_unlabelled
from mpifed.data.samples import UNLABELLED
from mpifed.data.spelling import without_case, without_spelling
from mpifed.formats.numbers import as_number, marks_a_gap
from mpifed.ragged import Array

FOR_REGRESSION = 'For regression set model.task = "regression".'

_MAX_CLASSES = 100_000
_MANY_CLASSES = 20
_FEW_WORDS = 3
_FEW_SAMPLES = 5


def find_classes(y: Array, is_training: Array, complaints: Complaints) -> tuple[Array, list[Any]]:
    """Return each sample's class number, or `UNLABELLED`, and the label of each class.

    `y` holds text or whole numbers. Below, `places` has each sample's place among the distinct `labels`.
    """
    distinct, places = np.unique(y, return_inverse=True)
    if len(distinct) > _MAX_CLASSES:
        raise complaints.error(0, f"there are over {_MAX_CLASSES:,} classes. {FOR_REGRESSION}")
    is_text = y.dtype.kind == "U"
    labels: list[Any] = distinct.tolist() if is_text else [int(label) for label in distinct]
    markers: set[str] = set()
    if is_text and not is_alphabet(labels):
        markers = markers_among(labels)
        _refuse_lookalikes(labels, places, markers, complaints)
        _refuse_words_among_numbers(labels, places, markers, complaints)
        labels, places = _in_one_spelling(labels, places, markers, complaints)

    values = np.array([as_number(label) for label in labels] if is_text else labels, np.float64)
    is_marker = np.array([label in markers for label in labels]) | (values == UNLABELLED)
    # Test sets whose labels are kept secret have a negative one throughout.
    is_trained = np.bincount(places[is_training], minlength=len(labels)) > 0
    is_secret = (values < 0) & ~is_trained
    is_class = ~is_marker & ~is_secret
    warn_of_unlabelled(~is_class[places], y, complaints)

    classes = [labels[place] for place in np.flatnonzero(is_class)]
    numbers = np.where(is_class, np.cumsum(is_class) - 1, UNLABELLED)[places]
    if classes[:4] == [-1, 0, 1, 2]:
        raise complaints.error(
            first_row(numbers == 0),
            f"-1 may be a class or mean no label. List the classes in data.classes, or write {UNLABELLED} for none.",
        )
    _check_held_out_labels(classes, numbers, is_training, complaints)
    return numbers, classes


def refuse_amounts(classes: list[Any], numbers: Array, complaints: Complaints) -> None:
    """Refuse labels that make many classes with few samples each, as prices and ids do."""
    if len(classes) < _MANY_CLASSES or (isinstance(classes[0], str) and is_alphabet(classes)):
        return
    counts = np.bincount(numbers[numbers >= 0])
    are_scattered = isinstance(classes[0], int) and classes[-1] - classes[0] > 2 * len(classes)
    are_thin = counts.mean() < 20 or np.mean(counts == 1) > 0.1
    are_rare = counts.mean() < 2 or (are_scattered and are_thin)
    are_balanced = counts.min() >= _FEW_SAMPLES and counts.max() <= 2 * counts.min()  # As ten photos of each person.
    if are_rare and not are_balanced:
        raise complaints.error(
            0,
            f"the {counts.sum():,} labels would make {len(classes):,} classes, from {classes[0]!r:.40} to "
            f'{classes[-1]!r:.40}. Set model.task to "regression" for amounts, or else to "classification".',
        )


def _refuse_lookalikes(labels: list[str], places: Array, markers: Collection[str], complaints: Complaints) -> None:
    """Refuse two classes that differ only in letter case."""
    classes = [label for label in labels if label not in markers]
    # Y, y, N and n are two answers, while many letters are an alphabet.
    are_few = len({label.casefold() for label in classes}) <= _FEW_WORDS
    first_spellings: dict[str, str] = {}
    for label in classes:
        plain = without_case(label).casefold() if are_few else without_case(label)
        first = first_spellings.setdefault(plain, label)
        if first != label:
            raise complaints.error(
                first_row(places == labels.index(label)),
                f"the label {label!r} looks like {first!r}. Spell them alike, or list the classes in data.classes.",
            )


def _refuse_words_among_numbers(
    labels: list[str], places: Array, markers: Collection[str], complaints: Complaints
) -> None:
    """Where most classes are numbers, refuse a word that looks like a slip or a gap."""
    classes = [label for label in labels if label not in markers]
    words = [label for label in classes if math.isnan(as_number(label))]
    if 2 * len(words) >= len(classes):
        return
    counts = dict(zip(labels, np.bincount(places).tolist(), strict=True))
    for word in words:
        is_a_slip = counts[word] == 1 and len(words) <= _FEW_WORDS
        if is_a_slip or marks_a_gap(word) or word.casefold() in ("unknown", "missing"):
            raise complaints.error(
                first_row(places == labels.index(word)),
                f"the label {word[:40]!r} is no number, as most are. Fix it, write NA for no label, or list the "
                "classes in data.classes.",
            )


def _in_one_spelling(
    labels: list[str], places: Array, markers: Collection[str], complaints: Complaints
) -> tuple[list[str], Array]:
    """Merge the spellings of each class into the one that sorts first. Return the new labels and places."""
    spellings: dict[tuple[bool, str], str] = {}
    chosen = []
    for place, label in enumerate(labels):
        spelling = spellings.setdefault((label in markers, without_spelling(label)), label)
        chosen.append(spelling)
        if spelling != label:
            problem = f"{spelling!r} and {label!r} are taken for one class. If they are two, list all in data.classes."
            complaints.warn(first_row(places == place), problem)
    new_places = {spelling: place for place, spelling in enumerate(spellings.values())}
    return list(new_places), np.array([new_places[spelling] for spelling in chosen])[places]


def _check_held_out_labels(classes: list[Any], numbers: Array, is_training: Array, complaints: Complaints) -> None:
    """Warn of a class that is only held out. If all held-out classes are new, the splits spell them differently."""
    trained = np.unique(numbers[is_training & (numbers >= 0)])
    is_held_out = ~is_training & (numbers >= 0)
    is_new = is_held_out & ~np.isin(numbers, trained)
    if not len(trained) or not is_new.any():
        return
    row = first_row(is_new)
    problem = f"no training sample has the label {classes[numbers[row]]!r}"
    if is_new.sum() == is_held_out.sum() and len(np.unique(numbers[is_new])) > 1:
        raise complaints.error(
            row, f"{problem}, nor any other held-out one. Write them alike, or list the classes in data.classes."
        )
    complaints.warn(row, f"{problem}. Check that all splits write their labels alike.")
