"""CIFAR-10 and CIFAR-100. Krizhevsky (2009), "Learning Multiple Layers of Features from Tiny Images"."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from mpifed.data.readers.image_sets import DOWNLOAD_AGAIN, ImageSet
from mpifed.data.samples import Samples
from mpifed.data.splits import TEST, TRAIN
from mpifed.errors import abridged, blamed_on
from mpifed.formats.plain_pickle import read_plain_pickle


class Cifar10(ImageSet):
    """Colour images of 32 x 32 in ten classes. Its files are pickles, which are read without running any code."""

    torchvision_name = "CIFAR10"
    inner_folder = "cifar-10-batches-py"
    label_key = "labels"

    def file_names(self) -> list[str]:
        return [*(f"data_batch_{number}" for number in range(1, 6)), "test_batch"]

    def read(self, files: list[Path]) -> Iterator[Samples]:
        for file in files:
            yield self._read_batch(file, TEST if file == files[-1] else TRAIN)

    def _read_batch(self, file: Path, split: int) -> Samples:
        batch = read_plain_pickle(file)
        with blamed_on(f"{file} is not a CIFAR batch", DOWNLOAD_AGAIN):
            batch = {key.decode() if isinstance(key, bytes) else key: item for key, item in batch.items()}
            x = np.asarray(batch["data"]).reshape(-1, 3, 32, 32)
            y = np.asarray(batch[self.label_key])
        notes = []
        if not self._is_official(file):
            notes.append(f"The files in {file.parent} are not the official {self.settings.kind}.")
        if unused := [key for key in batch if key not in ("data", self.label_key)]:
            notes.append(f"Left out of the batches: {abridged(unused)}.")
        return Samples(str(file), x, y, split=split, notes=notes)

    def _is_official(self, file: Path) -> bool:
        from torchvision.datasets.utils import check_md5

        official = self.torchvision_class()
        checksums = dict(official.train_list + official.test_list)
        return bool(check_md5(str(file), checksums.get(file.name)))


class Cifar100(Cifar10):
    """Such images in a hundred classes."""

    torchvision_name = "CIFAR100"
    inner_folder = "cifar-100-python"
    label_key = "fine_labels"

    def file_names(self) -> list[str]:
        return ["train", "test"]
