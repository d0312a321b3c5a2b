"""The built-in image sets. torchvision downloads them, and is imported only when needed: it is slow."""

import contextlib
import gzip
import math
import socket
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from mpifed.cache_folder import one_at_a_time
from mpifed.data.folders.listing import list_folder
from mpifed.data.samples import Samples, Source
from mpifed.data.splits import TEST, TRAIN
from mpifed.errors import BadInput, abridged, blamed_on, reading_file
from mpifed.experiment.data import Images
from mpifed.formats.plain_pickle import read_plain_pickle
from mpifed.ragged import Array

_TORCHVISION_NAMES = {
    "mnist": "MNIST",
    "fashion_mnist": "FashionMNIST",
    "emnist": "EMNIST",
    "cifar10": "CIFAR10",
    "cifar100": "CIFAR100",
}
_CIFAR_FOLDERS = {"cifar10": "cifar-10-batches-py", "cifar100": "cifar-100-python"}
_CIFAR_FILES = {
    "cifar10": [*(f"data_batch_{number}" for number in range(1, 6)), "test_batch"],
    "cifar100": ["train", "test"],
}
_DEBIAN_FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")
_NETWORK_PATIENCE_SECONDS = 30


def image_source(settings: Images, downloads: Path) -> Source:
    folder = Path(settings.path or downloads)
    if settings.kind == "fashion_mnist" and not settings.path and _DEBIAN_FASHION_MNIST.is_dir():
        folder = _DEBIAN_FASHION_MNIST
    found = _find(settings, folder)
    if None in found.values() and settings.download:
        with one_at_a_time(downloads.with_name(f"{settings.kind}.lock")):
            if None in _find(settings, folder).values():
                _download(settings, folder)
        found = _find(settings, folder)
    if missing := [name for name, file in found.items() if file is None]:
        raise BadInput(f"{folder} lacks {missing[0]}. Check data.path, or set data.download = true.")
    files = [file for file in found.values() if file]
    read = _cifar_samples if settings.kind in _CIFAR_FILES else _idx_samples
    notes = list_folder(files[0].parent, deep=False).notes(files) if settings.path else []
    return Source(lambda: read(settings, files), files, notes, scale=1 / 255)


def _find(settings: Images, folder: Path) -> dict[str, Path | None]:
    if settings.kind in _CIFAR_FILES:
        names, inner = _CIFAR_FILES[settings.kind], _CIFAR_FOLDERS[settings.kind]
    else:
        emnist = f"emnist-{settings.split or 'balanced'}"
        stems = (f"{emnist}-train", f"{emnist}-test") if settings.kind == "emnist" else ("train", "t10k")
        names = [f"{stem}-{kind}-ubyte" for stem in stems for kind in ("images-idx3", "labels-idx1")]
        inner = f"{_TORCHVISION_NAMES[settings.kind]}/raw"
    places = (folder / inner, folder, folder / "raw")
    candidates = {name: [place / (name + end) for place in places for end in ("", ".gz")] for name in names}
    return {name: next(filter(Path.is_file, paths), None) for name, paths in candidates.items()}


def _torchvision_class(settings: Images) -> Any:
    from torchvision import datasets

    return getattr(datasets, _TORCHVISION_NAMES[settings.kind])


def _download(settings: Images, folder: Path) -> None:
    options = {"split": settings.split or "balanced"} if settings.kind == "emnist" else {}
    cure = "Run `mpifed prepare` on a machine with a network, or set data.path to the files' folder."
    patience = socket.getdefaulttimeout()
    socket.setdefaulttimeout(_NETWORK_PATIENCE_SECONDS)  # a compute node may drop packets silently
    try:
        with (
            blamed_on(f"{settings.kind} is not in {folder} and cannot be downloaded", cure),
            contextlib.redirect_stdout(sys.stderr),
        ):
            _torchvision_class(settings)(str(folder), download=True, **options)
    finally:
        socket.setdefaulttimeout(patience)


def _idx_samples(settings: Images, files: list[Path]) -> Iterator[Samples]:
    for part, (images, labels) in ((TRAIN, files[:2]), (TEST, files[2:])):
        x = read_idx(images, dimensions=3)
        if settings.kind == "emnist":
            x = x.transpose(0, 2, 1)  # its files hold the images on their sides
        yield Samples(str(images), x[:, None], read_idx(labels, dimensions=1), part=part)


def read_idx(file: Path, dimensions: int) -> Array:
    cure = "Delete it, and download it again."
    with reading_file(file, f"Cannot read {file}", cure):
        content = file.read_bytes()
        if content.startswith(b"\x1f\x8b"):
            content = gzip.decompress(content)
    header = 4 + 4 * dimensions
    if len(content) < header or content[:4] != bytes([0, 0, 8, dimensions]):
        raise BadInput(f"{file} is not an IDX file of bytes in {dimensions} dimensions. {cure}")
    shape = np.frombuffer(content, ">u4", dimensions, offset=4).tolist()
    if len(content) - header != math.prod(shape):
        raise BadInput(f"{file} holds {len(content) - header:,} of its {math.prod(shape):,} bytes. {cure}")
    return np.frombuffer(content, np.uint8, offset=header).reshape(shape)


def _cifar_samples(settings: Images, files: list[Path]) -> Iterator[Samples]:
    from torchvision.datasets.utils import check_md5

    official = _torchvision_class(settings)
    checksums = dict(official.train_list + official.test_list)
    for file in files:
        batch = read_plain_pickle(file)
        with blamed_on(f"{file} is not a CIFAR batch", "Delete it, and download it again."):
            batch = {key.decode() if isinstance(key, bytes) else key: item for key, item in batch.items()}
            x = np.asarray(batch["data"]).reshape(-1, 3, 32, 32)
            label = "labels" if settings.kind == "cifar10" else "fine_labels"
            y = np.asarray(batch[label])
        genuine = check_md5(str(file), checksums.get(file.name))
        notes = [] if genuine else [f"The files in {file.parent} are not the official {settings.kind}."]
        if unused := [key for key in batch if key not in ("data", label)]:
            notes.append(f"Left out of the batches: {abridged(unused)}.")
        yield Samples(str(file), x, y, part=TEST if file == files[-1] else TRAIN, notes=notes)
