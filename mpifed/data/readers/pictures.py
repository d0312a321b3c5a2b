"""Encoded images, and folders of them with one folder for each class."""

from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np

from mpifed.data.samples import Samples, Source, as_array
from mpifed.data.splits import PARTS, TRAIN, left_out_notes
from mpifed.errors import BadInput, blamed_on
from mpifed.experiment.data import ImageFolder
from mpifed.files.text import existing
from mpifed.ragged import Array

_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm")


def decoded(file: Path | IO[bytes], origin: str, size: tuple[int, int] | None = None) -> Array:
    """With the channels first. `size` is the height and the width."""
    from PIL import Image

    with (
        blamed_on(f"{origin} is no image", "Store each image's encoded bytes, or remove it."),
        Image.open(file) as image,
    ):
        is_deep = image.mode.startswith(("I", "F"))  # 16 bits or more, which a conversion would clip to 255
        plain = image if is_deep else image.convert("L" if image.mode in ("1", "L", "LA") else "RGB")
        pixels = np.asarray(plain.resize(size[::-1], Image.Resampling.BILINEAR) if size else plain)
    return np.atleast_3d(pixels).transpose(2, 0, 1)


def stacked(images: list[Array], origin: str) -> Array:
    channels = max(map(len, images))
    return as_array([np.broadcast_to(image, (channels, *image.shape[1:])) for image in images], origin)


def folder_source(settings: ImageFolder) -> Source:
    root = existing(settings.path)
    folders = sorted(root.glob("[!.]*/"))
    splits = {folder: PARTS[folder.name.casefold()] for folder in folders if folder.name.casefold() in PARTS}
    notes = left_out_notes([folder.name for folder in folders if folder not in splits], root) if splits else []
    files = {
        file: (part, file.relative_to(split).parts)
        for split, part in (splits or {root: TRAIN}).items()
        for file in sorted(split.rglob("[!.]*"))
        if file.suffix.lower() in _SUFFIXES and not any(name[0] == "." for name in file.relative_to(split).parts)
    }
    if not files:
        raise BadInput(f"{root} holds no images. Lay them out as train/CLASS/IMAGE and test/CLASS/IMAGE.")
    if strays := [file for file, (_, names) in files.items() if len(names) < 2]:
        raise BadInput(f"{strays[0]} is in no class's folder. Move it into one, or away.")
    side = settings.image_size
    size = (side, side) if isinstance(side, int) else side and (side[0], side[1])

    def read() -> Iterator[Samples]:
        first = None
        for file, (part, names) in files.items():
            image = decoded(file, str(file), size or None)
            if image.dtype != np.uint8:
                if image.dtype.kind != "u":
                    raise BadInput(
                        f"{file} has pixels of {image.dtype}, with no known range. Save it with 8 or 16 bits."
                    )
                image = (image / 257).astype(np.float32)
            if image.shape[1:] != (first := first or (file, image.shape[1:]))[1]:
                raise BadInput(f"{file} is {image.shape[1:]}, but {first[0]} is {first[1]}. Set data.image_size.")
            yield Samples(str(file), image[None], np.array([names[0]]), part=part, may_be_grey=True)

    return Source(read, list(files), notes, scale=1 / 255)
