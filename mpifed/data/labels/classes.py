"""Labels, from whatever they were written as to class numbers or targets."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from mpifed.data.samples import UNLABELLED
from mpifed.data.spelling import Complaints, as_text, first_lookalikes, without_case, without_spelling
from mpifed.errors import abridged
from mpifed.formats.numbers import NumberReader, as_number, marks_a_gap, marks_no_answer
from mpifed.ragged import Array

MAX_CLASSES = 100_000
_MANY_CLASSES = 20
_FEW_LETTERS = 3
_FEW_SAMPLES = 5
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
    exact = {str(label): number for number, label in enumerate(classes)}
    plain = {without_spelling(label): number for label, number in exact.items()} | {str(UNLABELLED): UNLABELLED}
    by_value = {float(label): number for number, label in enumerate(classes) if isinstance(label, int)}
    distinct, places = np.unique(y, return_inverse=True)
    words = as_text(distinct).tolist()
    gaps = _gaps_among(words, others=list(exact))
    found = []
    for place, word in enumerate(words):
        number = exact.get(word, plain.get(without_spelling(word), by_value.get(as_number(word))))
        if number is None and word not in gaps:
            problem = f"the label {word[:40]!r} is not among data.classes. Add it, or fix the sample."
            raise complaints.error(int((places == place).argmax()), problem)
        found.append(UNLABELLED if number is None else number)
    numbers = np.array(found)[places]
    _name_the_unlabelled(numbers == UNLABELLED, y, complaints)
    return numbers, classes


def _classes(y: Array, trains: Array, complaints: Complaints) -> tuple[Array, list[Any]]:
    distinct, places = np.unique(y, return_inverse=True)
    if len(distinct) > MAX_CLASSES:
        raise complaints.error(0, f"there are over {MAX_CLASSES:,} classes. {_FOR_REGRESSION}")
    is_text = y.dtype.kind == "U"
    labels: list[Any] = distinct.tolist() if is_text else [int(label) for label in distinct]
    is_gap = np.zeros(len(labels), bool)
    if is_text and not _is_alphabet(labels):
        gaps = _gaps_among(labels)
        _check_words(labels, places, gaps, complaints)
        labels, places = _in_one_spelling(labels, places, gaps, complaints)
        is_gap = np.array([label in gaps for label in labels])
    values = np.array([as_number(label) for label in labels] if is_text else labels, np.float64)
    is_trained = np.bincount(places[trains], minlength=len(labels)) > 0
    is_class = ~is_gap & (values != UNLABELLED) & (is_trained | ~(values < 0))
    _name_the_unlabelled(~is_class[places], y, complaints)
    classes = [label for label, counts in zip(labels, is_class, strict=True) if counts]
    numbers = np.where(is_class[places], (np.cumsum(is_class) - 1)[places], UNLABELLED)
    if classes[:4] == [-1, 0, 1, 2]:
        raise complaints.error(
            int((numbers == 0).argmax()),
            f"-1 may be a class or mean no label. List the classes in data.classes, or write {UNLABELLED} for none.",
        )
    _check_held_out_labels(classes, numbers, trains, complaints)
    return numbers, classes


def _is_alphabet(labels: Sequence[str]) -> bool:
    """Among the characters of a text, `?` is no gap and `A` is not `a`."""
    return all(len(label) <= 1 for label in labels) and (len(labels) >= _MANY_CLASSES or " " in labels)


def _gaps_among(labels: Sequence[str], others: Sequence[str] = ()) -> set[str]:
    """The labels that mean no label. `none` is an answer beside words, and `-` is one beside `+`."""
    every = {*labels, *others}
    if _is_alphabet(list(every)):
        return set()
    are_numbers = all(marks_a_gap(label) or not math.isnan(as_number(label)) for label in every)
    gaps = {label for label in labels if (marks_a_gap if are_numbers else marks_no_answer)(label)}
    return gaps if "+" in every else gaps | ({"-"} & set(labels))


def _name_the_unlabelled(unlabelled: Array, y: Array, complaints: Complaints) -> None:
    if unlabelled.any():
        markers = abridged(word or "''" for word in as_text(np.unique(y[unlabelled])).tolist())
        complaints.warn(
            int(unlabelled.argmax()),
            f"{markers} means that there is no label, so this sample is left out, and {unlabelled.sum():,} in all. "
            "If it is a class, list the classes in data.classes.",
        )


def _check_words(labels: list[str], places: Array, gaps: set[str], complaints: Complaints) -> None:
    def row(label: str) -> int:
        return int((places == labels.index(label)).argmax())

    classes = [label for label in labels if label not in gaps]
    # Y, y, N and n are two answers, while many letters are an alphabet.
    are_few = len({label.casefold() for label in classes}) <= _FEW_LETTERS
    pair = first_lookalikes(classes, lambda label: without_case(label).casefold() if are_few else without_case(label))
    if pair:
        first, second = classes[pair[0]], classes[pair[1]]
        problem = f"the label {second!r} looks like {first!r}. Spell them alike, or list the classes in data.classes."
        raise complaints.error(row(second), problem)
    words = [label for label in classes if math.isnan(as_number(label))]
    counts = dict(zip(labels, np.bincount(places).tolist(), strict=True))
    for word in words if 2 * len(words) < len(classes) else ():
        is_a_slip = counts[word] == 1 and len(words) <= _FEW_LETTERS
        if is_a_slip or marks_a_gap(word) or word.casefold() in ("unknown", "missing"):
            raise complaints.error(
                row(word),
                f"the label {word[:40]!r} is no number, as most are. Fix it, write NA for no label, or list the "
                "classes in data.classes.",
            )


def _in_one_spelling(
    labels: list[str], places: Array, gaps: set[str], complaints: Complaints
) -> tuple[list[str], Array]:
    """A class keeps the spelling that sorts first."""
    spellings: dict[tuple[bool, str], str] = {}
    chosen = [spellings.setdefault((label in gaps, without_spelling(label)), label) for label in labels]
    for place, (label, spelling) in enumerate(zip(labels, chosen, strict=True)):
        if label != spelling:
            problem = f"{spelling!r} and {label!r} are taken for one class. If they are two, list all in data.classes."
            complaints.warn(int((places == place).argmax()), problem)
    numbers = {label: number for number, label in enumerate(spellings.values())}
    return list(numbers), np.array([numbers[label] for label in chosen])[places]


def refuse_amounts(classes: list[Any], numbers: Array, complaints: Complaints) -> None:
    """Prices and ids make many classes with few samples each. For when `model.task` is unset."""
    if len(classes) < _MANY_CLASSES or (isinstance(classes[0], str) and _is_alphabet(classes)):
        return
    counts = np.bincount(numbers[numbers >= 0])
    are_scattered = isinstance(classes[0], int) and classes[-1] - classes[0] > 2 * len(classes)
    are_rare = counts.mean() < 2 or (are_scattered and (counts.mean() < 20 or np.mean(counts == 1) > 0.1))
    are_balanced = counts.min() >= _FEW_SAMPLES and counts.max() <= 2 * counts.min()  # as ten photos of each person
    if are_rare and not are_balanced:
        raise complaints.error(
            0,
            f"the {counts.sum():,} labels would make {len(classes):,} classes, from {classes[0]!r:.40} to "
            f'{classes[-1]!r:.40}. Set model.task to "regression" for amounts, or else to "classification".',
        )


def _check_held_out_labels(classes: list[Any], numbers: Array, trains: Array, complaints: Complaints) -> None:
    trained = np.unique(numbers[trains & (numbers >= 0)])
    held_out = ~trains & (numbers >= 0)
    is_new = held_out & ~np.isin(numbers, trained)
    if not len(trained) or not is_new.any():
        return
    row = int(is_new.argmax())
    problem = f"no training sample has the label {classes[numbers[row]]!r}"
    if is_new.sum() == held_out.sum() and len(np.unique(numbers[is_new])) > 1:
        raise complaints.error(
            row, f"{problem}, nor any other held-out one. Write them alike, or list the classes in data.classes."
        )
    complaints.warn(row, f"{problem}. Check that all splits write their labels alike.")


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
