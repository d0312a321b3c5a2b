"""TensorFlow Federated's HDF5 files."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from mpifed.data.arrays import as_array
from mpifed.data.folders.listing import list_folder
from mpifed.data.readers.array_files import ArrayFileReader
from mpifed.data.recipe import Recipe
from mpifed.data.samples import Samples, Source
from mpifed.data.splits import TEST, TRAIN
from mpifed.errors import BadInput, abridged

_LAYOUT = "It should hold /examples/CLIENT/label, with pixels or image beside it, or snippets."


class Tff(ArrayFileReader):
    """A file NAME_train.h5, or its folder. NAME_test.h5 is read too, if it lies beside it."""

    class Settings(ArrayFileReader.Settings):
        @property
        def may_hold_text(self) -> bool:
            return True

    def source_at(self, path: Path, recipe: Recipe) -> Source:
        if not path.is_dir():
            return _source_of(path)
        listing = list_folder(path)
        candidates = [file for file in listing.files if file.parent == path and file.match("*_train.h5")]
        if len(candidates) != 1:
            raise BadInput(f"{path} holds {len(candidates)} files named *_train.h5. Set data.path to one such file.")
        source = _source_of(candidates[0])
        return replace(source, notes=listing.notes(source.files))


def _source_of(train_file: Path) -> Source:
    splits = {train_file: TRAIN}
    test_file = train_file.with_name(train_file.name.replace("_train.h5", "_test.h5"))
    if test_file != train_file and test_file.is_file():
        splits[test_file] = TEST

    def read() -> Iterator[Samples]:
        for file, split in splits.items():
            yield from _read_file(file, split)

    return Source(read, list(splits))


def _read_file(file: Path, split: int) -> Iterator[Samples]:
    from mpifed.formats.hdf5 import open_hdf5

    with open_hdf5(file, f"Cannot read {file}", _LAYOUT) as content:
        unused_groups = [name for name in content if name != "examples"]
        for client, features in content["examples"].items():
            origin = f"{file}, client {client}"
            samples, used = _snippets(features, origin) if "snippets" in features else _labelled(features, origin)
            # CIFAR-100, known by its coarse labels, has other clients for testing, and numbers them from 0 again.
            is_common = split == TEST and "coarse_label" in features
            samples = replace(samples, client=None if is_common else np.array(client), split=split)
            if unused := unused_groups + [name for name in features if name not in used]:
                samples = samples.with_notes([f"Left out of the HDF5 files: {abridged(unused)}."])
            yield samples


def _snippets(features: Any, origin: str) -> tuple[Samples, list[str]]:
    """Return a client's texts, and the features that they came from."""
    texts = np.array([text.decode() for text in features["snippets"][()]], str)
    samples = Samples(origin, texts, np.zeros(len(texts)), usual_tokenizer="characters", has_labels=False)
    return samples, ["snippets"]


def _labelled(features: Any, origin: str) -> tuple[Samples, list[str]]:
    """Return a client's labelled samples, and the features that they came from."""
    others = [name for name in features if name != "label"]
    inputs = [name for name in others if name in ("pixels", "image")] or others
    if len(inputs) != 1 or "label" not in features:
        raise BadInput(f"{origin} holds {abridged(features)}. {_LAYOUT}")
    x = features[inputs[0]][()]
    if inputs == ["image"] and x.ndim == 4:
        x = x.transpose(0, 3, 1, 2)  # TensorFlow has the channels last.
    return Samples(origin, x, as_array(features["label"][()], origin)), [*inputs, "label"]
