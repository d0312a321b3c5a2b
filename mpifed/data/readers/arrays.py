"""Arrays from an npz file, and arrays or torch Datasets from the user's factory."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import count, islice
from pathlib import Path
from typing import Any

import numpy as np

from mpifed.data.samples import Samples, as_array, samples_of_arrays
from mpifed.data.splits import TEST, TRAIN
from mpifed.errors import BadInput, abridged, blamed_on, reading_file

_DATASET_NAMES = ("train", "test", "client", "client_test")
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
        yield from _dataset_samples(made, name) if "train" in made else samples_of_arrays(made, name)


def _dataset_samples(made: Mapping[str, Any], name: str) -> Iterator[Samples]:
    if strays := [key for key in made if key not in _DATASET_NAMES]:
        raise BadInput(f"{name} returns {abridged(strays)} beside train. Use only {abridged(_DATASET_NAMES)}.")
    for split, ids, part in (("train", "client", TRAIN), ("test", "client_test", TEST)):
        origin, seen = f"{name}, {split}", 0
        client = as_array(made[ids], f"{name}, {ids}") if ids in made else None
        pairs = iter(_samples(made.get(split, ())))
        for first in count(0, _SAMPLES_AT_ONCE):
            if not (chunk := list(islice(pairs, _SAMPLES_AT_ONCE))):
                break
            x, y = (as_array([as_array(pair[side], origin) for pair in chunk], origin) for side in (0, 1))
            seen = first + len(chunk)
            yield Samples(origin, x, y, None if client is None else client[first:seen], part, first_row=first)
        if client is not None and len(client) != seen:
            raise BadInput(f"{origin} has {seen} samples, but {ids} has {len(client)} ids. Give one a sample.")


def _samples(dataset: Any) -> Iterable[Any]:
    """A map-style Dataset need not raise IndexError at its end, so it cannot simply be iterated."""
    if isinstance(dataset, Iterable):
        return dataset
    return (dataset[row] for row in range(len(dataset)))
