"""Arrays or torch Datasets from the user's own function."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import islice
from typing import Any

from mpifed.data.arrays import as_array
from mpifed.data.readers.base import Reader
from mpifed.data.readers.collation import samples_of_items
from mpifed.data.readers.named_arrays import SUFFIXES, samples_of_arrays
from mpifed.data.readers.random_reads import DrawWatch, items_of
from mpifed.data.recipe import Recipe
from mpifed.data.samples import Samples, Source
from mpifed.data.splits import TEST, TRAIN, VALIDATION
from mpifed.errors import BadInput, abridged
from mpifed.experiment.data import TextDataSettings
from mpifed.experiment.fields import UserCode
from mpifed.user_code.references import blamed_on_factory, resolve

_DATASET_SPLITS = {"train": TRAIN, "validation": VALIDATION, "test": TEST}
_DATASET_NAMES = (*_DATASET_SPLITS, *(f"client{suffix}" for suffix in SUFFIXES.values()))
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

    def training_set(self) -> Any:
        """Call the factory, and return its Dataset for training."""
        factory = resolve(self.settings.factory)
        with blamed_on_factory("data", self.settings.factory):
            return factory(**self.settings.args)["train"]

    def _read(self) -> Iterator[Samples]:
        name = self.settings.factory
        factory = resolve(name)
        with blamed_on_factory("data", name):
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
        count = 0
        for samples in _portions(made.get(key, ()), origin, split):
            count += len(samples.y)
            yield replace(samples, client=None if ids is None else ids[samples.first_row : count])
        if ids is not None and len(ids) != count:
            raise BadInput(f"{origin} has {count} samples, but {ids_key} has {len(ids)} ids. Give one a sample.")


def _portions(dataset: Any, origin: str, split: int) -> Iterator[Samples]:
    """Yield a Dataset's samples. Those for training say whether another read would give others."""
    watch = DrawWatch(dataset, origin) if split == TRAIN else None
    items = iter(items_of(dataset))
    count = 0
    while chunk := list(islice(items, _SAMPLES_AT_ONCE)):
        samples = replace(samples_of_items(chunk, origin, split), first_row=count, may_pad=True)
        yield watch.marked(samples) if watch else samples
        count += len(chunk)
    if watch:
        watch.refuse_random_stream()
