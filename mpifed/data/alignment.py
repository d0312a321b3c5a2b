"""Arranging data for a model that other data has trained. Its columns and its classes are matched by name."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mpifed.data.corpus import Corpus
from mpifed.data.labels.targets import renumbered
from mpifed.errors import BadInput, abridged
from mpifed.formats.sheet import column_key
from mpifed.ragged import Array

log = logging.getLogger(__name__)


def with_columns_of(corpus: Corpus, encoding: Mapping[str, Any]) -> Corpus:
    """Return the corpus with the columns of `encoding`, which is that of `model.init`. Only categories may differ."""
    if "inputs" not in encoding or "inputs" not in corpus.encoding:
        return corpus
    our_columns = corpus.encoding.get("columns", corpus.encoding["inputs"])
    their_columns = encoding.get("columns", encoding["inputs"])
    ours = _column_keys(our_columns)
    theirs = _column_keys(their_columns)
    if ours == theirs:
        return corpus
    if corpus.x.shape[1:] != (len(ours),):
        raise BadInput("model.init encodes its columns otherwise. Use its data.categorical and data.missing.")

    places = {key: place for place, key in enumerate(ours)}
    unshared = {name for name, _ in places.keys() ^ theirs}
    if whole_inputs := unshared.intersection(map(column_key, encoding["inputs"])):
        raise BadInput(f"model.init encodes {abridged(sorted(whole_inputs))} otherwise. Use its data.categorical.")
    if new_categories := sorted(our_columns[places[key]] for key in places.keys() - theirs):
        log.info(f"model.init has no input for {abridged(new_categories)}. Such a category is all zeros.")

    order = [places.get(key, -1) for key in theirs]
    changes = {"inputs": encoding["inputs"]}
    if "columns" in corpus.encoding:
        means = np.array([corpus.encoding["means"]])
        changes["columns"] = their_columns
        changes["means"] = _arranged(means, order)[0].tolist()
    return replace(corpus, x=_arranged(corpus.x, order), encoding=corpus.encoding | changes)


def with_classes_of(corpus: Corpus, classes: list[Any] | None, are_listed: bool) -> Corpus:
    """Return the corpus with its classes numbered as `classes`, which are those of `model.init`.

    If they `are_listed` in `data.classes` under other names, that list gives the order of the model's outputs.
    """
    if classes is None or corpus.classes is None or classes == corpus.classes:
        return corpus
    numbers = {str(label).casefold(): number for number, label in enumerate(classes)}
    if unknown := [label for label in corpus.classes if str(label).casefold() not in numbers]:
        if are_listed:
            return corpus
        raise BadInput(
            f"model.init has the classes {abridged(classes)}, and none for {abridged(unknown)}. Name the labels as "
            "there, or list them in data.classes in the order of its outputs."
        )
    new_numbers = np.array([numbers[str(label).casefold()] for label in corpus.classes])
    return replace(corpus, y=renumbered(corpus.y, new_numbers), classes=classes, outputs=len(classes))


def _column_keys(names: Sequence[str]) -> list[tuple[str, int]]:
    """Return each name with the count of its earlier uses, since a column of lists gives several inputs one name."""
    uses = Counter[str]()
    keys = []
    for name in map(column_key, names):
        keys.append((name, uses[name]))
        uses[name] += 1
    return keys


def _arranged(matrix: Array, order: Sequence[int]) -> Array:
    """Return the matrix's columns in that order, with zeros where the order has -1."""
    with_zeros = np.pad(matrix, [(0, 0), (0, 1)])
    return np.ascontiguousarray(with_zeros[:, order])
