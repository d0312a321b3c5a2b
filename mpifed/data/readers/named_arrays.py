"""Samples from arrays named x, y and client, x_test and so on, as an npz file or a factory gives them."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from mpifed.data.arrays import as_array, as_fields, as_rows
from mpifed.data.samples import UNLABELLED, Samples
from mpifed.data.splits import TEST, TRAIN, VALIDATION
from mpifed.errors import BadInput, abridged
from mpifed.ragged import Array

SUFFIXES = {TRAIN: "", VALIDATION: "_validation", TEST: "_test"}
_NAMES = tuple(stem + suffix for suffix in SUFFIXES.values() for stem in ("x", "y", "client"))


def samples_of_arrays(arrays: Mapping[str, Any], origin: str) -> Iterator[Samples]:
    """Yield the samples of each split. Only the training split is required."""
    notes = []
    if others := [name for name in arrays if name not in _NAMES]:
        notes.append(f"{origin} also holds {abridged(others)}, left out as none of {abridged(_NAMES)}.")
    for split, suffix in SUFFIXES.items():
        x_name = f"x{suffix}"
        y_name = f"y{suffix}"
        client_name = f"client{suffix}"
        if split != TRAIN and not any(name in arrays for name in (x_name, y_name, client_name)):
            continue
        if missing := [name for name in (x_name, y_name) if name not in arrays]:
            raise BadInput(f"{origin} lacks {abridged(missing)}. Add it; found {abridged(arrays) or 'nothing'}.")
        x = arrays[x_name]
        y = arrays[y_name]
        if isinstance(x, tuple) and len(x) != len(y):  # Otherwise the tuple holds the rows of one input.
            x = {str(place): values for place, values in enumerate(x)}
        client = as_array(arrays[client_name], f"{origin}, {client_name}") if client_name in arrays else None
        yield replace(samples_of_values(f"{origin}, {x_name}", x, y, split), client=client, notes=notes)


def samples_of_values(origin: str, x: Any, y: Any, split: int) -> Samples:
    """Return samples of a user's own objects. `x` is one input of all samples, or a mapping of several."""
    labels, labels_are_padded = as_rows(y, f"{origin}'s labels", UNLABELLED)
    inputs, is_padded = _inputs(x, origin)
    label_lengths = np.array([len(row) for row in y]) if labels_are_padded else None
    return Samples(origin, inputs, labels, split=split, is_padded=is_padded, label_lengths=label_lengths)


def _inputs(x: Any, origin: str) -> tuple[Array, bool]:
    """Return the inputs as one array, and whether any had to be padded."""
    has_fields = isinstance(x, Mapping)
    given = x if has_fields else {"": x}
    if not given or not all(isinstance(name, str) for name in given):
        raise BadInput(f"{origin} needs inputs that are named by words. Give it some.")
    fields = {}
    any_is_padded = False
    for name, values in given.items():
        fields[name], is_padded = as_rows(values, f"{origin} {name}".strip(), 0)
        any_is_padded |= is_padded
    row_counts = {values.shape[:1] for values in fields.values()}
    if len(row_counts) > 1 or () in row_counts:
        raise BadInput(f"{origin}: each of the inputs {abridged(fields)} needs one row a sample. Give them as many.")
    inputs = as_fields(fields) if has_fields else fields[""]
    return inputs, any_is_padded
