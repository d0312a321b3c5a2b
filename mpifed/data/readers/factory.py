"""Arrays or torch Datasets from the user's own function."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from mpifed.data.arrays import as_array
from mpifed.data.readers.base import Reader
from mpifed.data.readers.named_arrays import SUFFIXES, samples_of_arrays, samples_of_values
from mpifed.data.recipe import Recipe
from mpifed.data.samples import Samples, Source
from mpifed.data.splits import TEST, TRAIN, VALIDATION
from mpifed.errors import BadInput, abridged, blamed_on
from mpifed.experiment.data import TextDataSettings
from mpifed.experiment.fields import UserCode
from mpifed.user_code.references import resolve

_DATASET_SPLITS = {"train": TRAIN, "validation": VALIDATION, "test": TEST}
_DATASET_NAMES = (*_DATASET_SPLITS, *(f"client{suffix}" for suffix in SUFFIXES.values()))
_LABEL_NAMES = ("label", "labels", "y", "target")
_SAMPLES_AT_ONCE = 1024


class DataFactory(Reader):
    """A function that returns a mapping: of arrays as in an npz file, or of a Dataset for each split."""

    class Settings(TextDataSettings, UserCode):
        @property
        def factory_reference(self) -> str:
            return self.factory

    settings: Settings

    def source(self, recipe: Recipe) -> Source:
        return Source(self._read, is_opaque=True)

    def _read(self) -> Iterator[Samples]:
        name = self.settings.factory
        factory = resolve(name)
        with blamed_on(f"The data factory {name} failed", "Fix it, or data.args."):
            made = factory(**self.settings.args)
            if not isinstance(made, Mapping):
                raise BadInput(
                    f"The data factory {name} returned a {type(made).__name__}. "
                    "Return a mapping with x and y, or with a Dataset under train."
                )
            made = {key: value for key, value in made.items() if value is not None}
            if "train" in made:
                yield from _samples_of_datasets(made, name)
                return
            for samples in samples_of_arrays(made, name):
                # Dense floats that differ in width between the splits are a mistake, and no sequences.
                is_dense = samples.x.dtype.kind == "f" and not samples.is_padded
                yield replace(samples, may_pad=not is_dense)


def _samples_of_datasets(made: Mapping[str, Any], name: str) -> Iterator[Samples]:
    if others := [key for key in made if key not in _DATASET_NAMES]:
        raise BadInput(f"{name} returns {abridged(others)} beside train. Use only {abridged(_DATASET_NAMES)}.")
    for key, split in _DATASET_SPLITS.items():
        origin = f"{name}, {key}"
        ids_key = f"client{SUFFIXES[split]}"
        ids = as_array(made[ids_key], f"{name}, {ids_key}") if ids_key in made else None
        items = iter(_items(made.get(key, ())))
        count = 0
        while chunk := list(islice(items, _SAMPLES_AT_ONCE)):
            x, y = _collated(chunk, origin)
            client = None if ids is None else ids[count : count + len(chunk)]
            yield replace(samples_of_values(origin, x, y, split), client=client, first_row=count, may_pad=True)
            count += len(chunk)
        if ids is not None and len(ids) != count:
            raise BadInput(f"{origin} has {count} samples, but {ids_key} has {len(ids)} ids. Give one a sample.")


def _items(dataset: Any) -> Iterable[Any]:
    """A map-style Dataset need not raise IndexError at its end, so it cannot simply be iterated."""
    if isinstance(dataset, Iterable):
        return dataset
    return (dataset[row] for row in range(len(dataset)))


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
