"""Small stand-ins for the files of the built-in image sets."""

import gzip
import pickle
from pathlib import Path

import numpy as np
from helpers import layered

from mpifed.data.cache import prepare
from mpifed.data.corpus import open_corpus
from mpifed.data.recipe import Recipe


def cache_entry(*layers):
    return prepare(Recipe.of(layered(*layers)))


def corpus(model=None, **data):
    return open_corpus(cache_entry({"data": data, "model": model or {}}))


def idx(values):
    return bytes([0, 0, 8, values.ndim]) + np.array(values.shape, ">u4").tobytes() + values.astype(np.uint8).tobytes()


def write_idx_set(folder, stems, count=6, classes=3):
    Path(folder).mkdir(parents=True)
    images = np.random.default_rng(0).integers(256, size=(count, 28, 28))
    for stem in stems:
        Path(folder, f"{stem}-images-idx3-ubyte.gz").write_bytes(gzip.compress(idx(images)))
        Path(folder, f"{stem}-labels-idx1-ubyte.gz").write_bytes(gzip.compress(idx(1 + np.arange(count) % classes)))
    return images


def write_cifar(folder, kind="cifar10", rows=10, protocol=2):
    """Stand-ins with the layout of the real files: rows of red, green and blue planes."""
    inner, names, key = {
        "cifar10": ("cifar-10-batches-py", [*(f"data_batch_{n}" for n in range(1, 6)), "test_batch"], "labels"),
        "cifar100": ("cifar-100-python", ["train", "test"], "fine_labels"),
    }[kind]
    Path(folder, inner).mkdir(parents=True)
    pixels = np.random.default_rng(0).integers(256, size=(rows, 3072), dtype=np.uint8)
    for name in names:
        Path(folder, inner, name).write_bytes(
            pickle.dumps({"data": pixels, key: [row % 10 for row in range(rows)]}, protocol)
        )
    return pixels
