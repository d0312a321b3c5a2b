"""MNIST, Fashion-MNIST and EMNIST, which all come as IDX files."""

import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

import numpy as np

from mpifed.data.readers.image_sets import DOWNLOAD_AGAIN, ImageSet
from mpifed.data.samples import Samples
from mpifed.data.splits import TEST, TRAIN
from mpifed.errors import BadInput
from mpifed.formats.compression import unpacked
from mpifed.ragged import Array

_DEBIAN_FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")
_UNSIGNED_BYTES = 8
"""IDX's code for that type."""


class Mnist(ImageSet):
    """Handwritten digits. LeCun et al. (1998), "Gradient-Based Learning Applied to Document Recognition"."""

    torchvision_name = "MNIST"
    inner_folder = "MNIST/raw"

    def file_names(self) -> list[str]:
        return _idx_names("train", "t10k")

    def read(self, files: list[Path]) -> Iterator[Samples]:
        for split, (images, labels) in ((TRAIN, files[:2]), (TEST, files[2:])):
            x = read_idx(images, dimensions=3)
            yield Samples(str(images), x[:, None], read_idx(labels, dimensions=1), split=split)


class FashionMnist(Mnist):
    """Pictures of clothes, from Debian's package if that is installed.

    Xiao, Rasul and Vollgraf (2017), "Fashion-MNIST: a Novel Image Dataset for Benchmarking Machine Learning
    Algorithms".
    """

    torchvision_name = "FashionMNIST"
    inner_folder = "FashionMNIST/raw"

    def default_folder(self) -> Path:
        return _DEBIAN_FASHION_MNIST if _DEBIAN_FASHION_MNIST.is_dir() else super().default_folder()


class Emnist(Mnist):
    """Handwritten digits and letters. Cohen et al. (2017), "EMNIST: an extension of MNIST to handwritten letters"."""

    class Settings(ImageSet.Settings):
        has_variants: ClassVar[bool] = True

    torchvision_name = "EMNIST"
    inner_folder = "EMNIST/raw"

    @property
    def _variant(self) -> str:
        return self.settings.split or "balanced"

    def file_names(self) -> list[str]:
        return _idx_names(f"emnist-{self._variant}-train", f"emnist-{self._variant}-test")

    def download_options(self) -> dict[str, str]:
        return {"split": self._variant}

    def read(self, files: list[Path]) -> Iterator[Samples]:
        for samples in super().read(files):
            yield replace(samples, x=samples.x.swapaxes(2, 3))  # Its files hold the images on their sides.


def read_idx(file: Path, dimensions: int) -> Array:
    """Return the array of bytes in an IDX file, which may be gzipped."""
    with unpacked(file, DOWNLOAD_AGAIN) as stream:
        content = stream.read()
    header_size = 4 + 4 * dimensions
    if len(content) < header_size or content[:4] != bytes([0, 0, _UNSIGNED_BYTES, dimensions]):
        raise BadInput(f"{file} is not an IDX file of bytes in {dimensions} dimensions. {DOWNLOAD_AGAIN}")
    shape = np.frombuffer(content, ">u4", dimensions, offset=4).tolist()
    size = len(content) - header_size
    if size != math.prod(shape):
        raise BadInput(f"{file} holds {size:,} of its {math.prod(shape):,} bytes. {DOWNLOAD_AGAIN}")
    return np.frombuffer(content, np.uint8, offset=header_size).reshape(shape)


def _idx_names(train_stem: str, test_stem: str) -> list[str]:
    return [f"{stem}-{content}-ubyte" for stem in (train_stem, test_stem) for content in ("images-idx3", "labels-idx1")]
