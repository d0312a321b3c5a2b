"""NumPy's npz files, also as MedMNIST, Keras and PFLlib lay them out."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from mpifed.data.arrays import has_colours_last
from mpifed.data.folders.file_sets import DataFile, as_clients, visible_files
from mpifed.data.readers.array_files import ArrayFileReader
from mpifed.data.readers.named_arrays import SUFFIXES, samples_of_arrays
from mpifed.data.recipe import Recipe
from mpifed.data.samples import Samples, Source
from mpifed.data.splits import SPLITS, TRAIN
from mpifed.errors import BadInput
from mpifed.formats.npz_files import opened_npz, types_in_npz

_IMAGES = "train_images"
_OTHER_NAMES = {
    pattern.format(word): stem + SUFFIXES[split]
    for word, split in SPLITS.items()
    for stem, pattern in (("x", "{}_images"), ("y", "{}_labels"), ("x", "x_{}"), ("y", "y_{}"))
}
"""The usual name for each of MedMNIST's, such as `val_images`, and of Keras's, such as `x_train`."""


class Npz(ArrayFileReader):
    """A file with the arrays x and y, and perhaps client, x_test and so on. In a folder, each file is a client."""

    def source_at(self, path: Path, recipe: Recipe) -> Source:
        if path.is_dir():
            paths, left_out = visible_files(path, self.settings.kind, [".npz"])
            files, notes = as_clients(paths, path)
            return Source(lambda: _samples_of_folder(files), [file.path for file in files], [*notes, *left_out])
        types = types_in_npz(path)
        if _IMAGES not in types or "x" in types:
            return Source(lambda: _samples(path), [path])

        def read() -> Iterator[Samples]:
            return (_as_images(samples, recipe.is_task_named) for samples in _samples(path))

        return Source(read, [path], scale=1 / 255 if types[_IMAGES] == np.uint8 else 1.0)


def _samples(path: Path) -> Iterator[Samples]:
    with opened_npz(path) as arrays:
        is_of_keras = "x" not in arrays and "x_train" in map(str.lower, arrays)
        for samples in samples_of_arrays(arrays if "x" in arrays else _with_usual_names(arrays), str(path)):
            is_turned = is_of_keras and has_colours_last(samples.x.shape[1:])
            yield replace(samples, x=np.moveaxis(samples.x, -1, 1)) if is_turned else samples


def _with_usual_names(arrays: Mapping[str, Any]) -> dict[str, Any]:
    renamed: dict[str, Any] = {}
    for name, values in arrays.items():
        usual = _OTHER_NAMES.get(name.lower(), name)
        renamed[name if usual in renamed or usual in arrays else usual] = values
    return renamed


def _samples_of_folder(files: Sequence[DataFile]) -> Iterator[Samples]:
    """A file's path gives its samples whatever split and client they do not have themselves."""
    for file in files:
        if _IMAGES in types_in_npz(file.path):
            raise BadInput(
                f"{file.path} is a whole set of MedMNIST's. Name that file as data.path, and not its folder."
            )
        for samples in _samples(file.path):
            client = file.client_id if samples.client is None else samples.client
            yield replace(samples, client=client, split=samples.split if file.split == TRAIN else file.split)


def _as_images(samples: Samples, is_task_named: bool) -> Samples:
    """MedMNIST has its colours last, and no axis for the one channel of a grey image or a volume."""
    if samples.y[:1].size > 1 and not is_task_named:
        raise samples.error(0, 'an image has several labels. Set model.task = "multilabel", or to "regression".')
    x = samples.x
    if x.ndim < 3:
        return samples
    has_channels = x.ndim > 3 and x.shape[-1] in (1, 3)
    has_them_first = x.ndim > 3 and x.shape[1] in (1, 3)
    return replace(samples, x=np.moveaxis(x, -1, 1) if has_channels else x if has_them_first else x[:, None])
