"""Data arranged for a model that other data has trained: its columns and its classes go by their names."""

import dataclasses
import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mpifed.data.corpus import Corpus
from mpifed.errors import BadInput, abridged
from mpifed.formats.sheet import column_key

log = logging.getLogger(__name__)


def with_columns_of(corpus: Corpus, encoding: Mapping[str, Any]) -> Corpus:
    """`encoding` is that of the data which trained `model.init`. Only its categories may differ."""
    if "inputs" not in encoding or "inputs" not in corpus.encoding:
        return corpus
    names, wanted = (one.get("columns", one["inputs"]) for one in (corpus.encoding, encoding))
    ours, theirs = _keys(names), _keys(wanted)
    if ours == theirs:
        return corpus
    if corpus.x.shape[1:] != (len(ours),):
        raise BadInput("model.init encodes its columns otherwise. Use its data.categorical and data.missing.")
    places = {key: place for place, key in enumerate(ours)}
    if unmatched := {name for name, _ in places.keys() ^ theirs} & set(map(column_key, encoding["inputs"])):
        raise BadInput(f"model.init encodes {abridged(sorted(unmatched))} otherwise. Use its data.categorical.")
    if new := sorted(names[places[key]] for key in places.keys() - theirs):
        log.info(f"model.init has no input for {abridged(new)}. Such a category is all zeros.")

    def arranged(values: Any) -> Any:
        with_zeros = np.pad(values, [(0, 0), (0, 1)])
        return np.ascontiguousarray(with_zeros[:, [places.get(key, -1) for key in theirs]])

    found = {"inputs": encoding["inputs"]}
    if "columns" in corpus.encoding:
        found |= {"columns": wanted, "means": arranged([corpus.encoding["means"]])[0].tolist()}
    return dataclasses.replace(corpus, x=arranged(corpus.x), encoding=corpus.encoding | found)


def with_classes_of(corpus: Corpus, classes: list[Any] | None, are_listed: bool) -> Corpus:
    """Classes that `data.classes` lists under other names are taken in its order."""
    if classes is None or corpus.classes is None or classes == corpus.classes:
        return corpus
    numbers = {str(label).casefold(): number for number, label in enumerate(classes)}
    if strangers := [label for label in corpus.classes if str(label).casefold() not in numbers]:
        if are_listed:
            return corpus
        raise BadInput(
            f"model.init has the classes {abridged(classes)}, and none for {abridged(strangers)}. Name the labels as "
            "there, or list them in data.classes in the order of its outputs."
        )
    renumbered = np.array([numbers[str(label).casefold()] for label in corpus.classes])
    y = np.where(corpus.y < 0, corpus.y, renumbered[corpus.y.clip(min=0)])
    return dataclasses.replace(corpus, y=y, classes=classes, outputs=len(classes))


def _keys(names: Sequence[str]) -> list[tuple[str, int]]:
    """A column of lists gives several inputs under one name."""
    seen, keys = Counter[str](), []
    for name in map(column_key, names):
        keys.append((name, seen[name]))
        seen[name] += 1
    return keys
