"""Arrays from an npz file, and arrays or torch Datasets from the user's factory."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import count, islice
from pathlib import Path
from typing import Any

import numpy as np

from mpifed.data.samples import SUFFIXES, Samples, as_array, given_samples, samples_of_arrays
from mpifed.data.splits import TEST, TRAIN, VALIDATION
from mpifed.errors import BadInput, abridged, blamed_on, reading_file

_SPLITS = {"train": TRAIN, "validation": VALIDATION, "test": TEST}
_DATASET_NAMES = (*_SPLITS, *(f"client{suffix}" for suffix in SUFFIXES.values()))
_LABEL_NAMES = ("label", "labels", "y", "target")
_SAMPLES_AT_ONCE = 1024


def npz_samples(file: Path) -> Iterator[Samples]:
    cure = "Save it again with numpy.savez, from arrays of numbers or text and not of objects."
    with reading_file(file, f"Cannot read {file}", cure), file.open("rb") as stream:
        yield from samples_of_arrays(np.lib.npyio.NpzFile(stream, allow_pickle=False), str(file))


def factory_samples(factory: Callable[..., Any], args: Mapping[str, Any], name: str) -> Iterator[Samples]:
    with blamed_on(f"The data factory {name} failed", "Fix it, or data.args."):
        made = factory(**args)
        if not isinstance(made, Mapping):
            raise BadInput(
                f"The data factory {name} returned a {type(made).__name__}. "
                "Return a mapping with x and y, or with a Dataset under train."
            )
        made = {key: value for key, value in made.items() if value is not None}
        portions = _dataset_samples(made, name) if "train" in made else samples_of_arrays(made, name)
        for samples in portions:
            # Dense floats that differ in width between the splits are a mistake, and no sequences.
            is_dense = "train" not in made and samples.x.dtype.kind == "f" and not samples.is_padded
            yield replace(samples, may_pad=not is_dense)


def _dataset_samples(made: Mapping[str, Any], name: str) -> Iterator[Samples]:
    if strays := [key for key in made if key not in _DATASET_NAMES]:
        raise BadInput(f"{name} returns {abridged(strays)} beside train. Use only {abridged(_DATASET_NAMES)}.")
    for split, part in _SPLITS.items():
        origin, ids, seen = f"{name}, {split}", f"client{SUFFIXES[part]}", 0
        client = as_array(made[ids], f"{name}, {ids}") if ids in made else None
        pairs = iter(_samples(made.get(split, ())))
        for first in count(0, _SAMPLES_AT_ONCE):
            if not (chunk := list(islice(pairs, _SAMPLES_AT_ONCE))):
                break
            samples = given_samples(origin, *_collated(chunk, origin), part)
            seen = first + len(chunk)
            yield replace(samples, client=None if client is None else client[first:seen], first_row=first)
        if client is not None and len(client) != seen:
            raise BadInput(f"{origin} has {seen} samples, but {ids} has {len(client)} ids. Give one a sample.")


def _collated(chunk: list[Any], origin: str) -> tuple[Any, list[Any]]:
    """A sample is (x, y), or a mapping with its label among its inputs."""
    if isinstance(chunk[0], Mapping):
        if len(labels := [name for name in _LABEL_NAMES if name in chunk[0]]) != 1:
            raise BadInput(f"{origin} has samples with {abridged(chunk[0])}. Name one of them label, as the target.")
        chunk = [({name: x for name, x in sample.items() if name != labels[0]}, sample[labels[0]]) for sample in chunk]
    if isinstance(chunk[0], tuple | list) and len(chunk[0]) != 2:
        raise BadInput(
            f"{origin} has samples of {len(chunk[0])} values. Return (x, y), or ((a, b), y) for several inputs."
        )
    inputs, first = [pair[0] for pair in chunk], chunk[0][0]
    y = [as_array(pair[1], origin) for pair in chunk]
    if isinstance(first, Mapping):
        return {name: [as_array(x[name], origin) for x in inputs] for name in first}, y
    if isinstance(first, tuple) and not all(map(np.isscalar, first)):
        return {str(place): [as_array(x[place], origin) for x in inputs] for place in range(len(first))}, y
    return [as_array(x, origin) for x in inputs], y


def _samples(dataset: Any) -> Iterable[Any]:
    """A map-style Dataset need not raise IndexError at its end, so it cannot simply be iterated."""
    if isinstance(dataset, Iterable):
        return dataset
    return (dataset[row] for row in range(len(dataset)))
