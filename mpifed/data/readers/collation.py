"""The items of a torch Dataset, as inputs and labels."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from mpifed.data.arrays import as_array
from mpifed.data.readers.named_arrays import samples_of_values
from mpifed.data.samples import Samples
from mpifed.data.splits import TRAIN
from mpifed.errors import BadInput, abridged

_LABEL_NAMES = ("label", "labels", "y", "target")


def samples_of_items(items: list[Any], origin: str, split: int = TRAIN) -> Samples:
    x, y = _collated(items, origin)
    return samples_of_values(origin, x, y, split)


def _collated(items: list[Any], origin: str) -> tuple[Any, list[Any]]:
    """Return the items' inputs, as a list or as a mapping of lists, and their labels."""
    pairs = _as_pairs(items, origin)
    inputs = [pair[0] for pair in pairs]
    labels = [as_array(pair[1], origin) for pair in pairs]
    first = inputs[0]
    if isinstance(first, Mapping):
        return {name: [as_array(x[name], origin) for x in inputs] for name in first}, labels
    if isinstance(first, tuple) and not all(map(np.isscalar, first)):
        return {str(place): [as_array(x[place], origin) for x in inputs] for place in range(len(first))}, labels
    return [as_array(x, origin) for x in inputs], labels


def _as_pairs(items: list[Any], origin: str) -> list[Any]:
    """Return each item as (x, y). It may also be a mapping with its label among its inputs."""
    first = items[0]
    if isinstance(first, Mapping):
        label_names = [name for name in _LABEL_NAMES if name in first]
        if len(label_names) != 1:
            raise BadInput(f"{origin} has samples with {abridged(first)}. Name one of them label, as the target.")
        label = label_names[0]
        return [({name: x for name, x in item.items() if name != label}, item[label]) for item in items]
    if isinstance(first, tuple | list) and len(first) != 2:
        raise BadInput(
            f"{origin} has samples of {len(first)} values. Return (x, y), or ((a, b), y) for several inputs."
        )
    return items
