"""Encoded images, and folders of them with one folder for each class."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO

import numpy as np

from mpifed.data.folders.listing import list_folder
from mpifed.data.samples import Samples, Source, as_array
from mpifed.data.splits import PARTS, TRAIN, left_out_notes
from mpifed.errors import BadInput, abridged, blamed_on
from mpifed.experiment.data import ImageFolder
from mpifed.formats.text import existing, read_text
from mpifed.ragged import Array

_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm")
_OTHER_IMAGES = (".jfif", ".jpe", ".jp2", ".jxl", ".heic", ".heif", ".avif", ".pbm", ".pnm", ".tga", ".dcm", ".nii")
_ANNOTATIONS = "_annotations.txt"


def decoded(file: Path | IO[bytes], origin: str, animated: list[str], size: tuple[int, int] | None = None) -> Array:
    """Upright, and with the channels first. `size` is the height and the width.

    Of several frames it gives the first, and adds `origin` to `animated`.
    """
    from PIL import Image, ImageOps

    with (
        blamed_on(f"{origin} is no image", "Store each image's encoded bytes, or remove it."),
        Image.open(file) as image,
    ):
        if getattr(image, "is_animated", False) and image.format != "MPO":  # a camera's second frame is a preview
            animated.append(origin)
        ImageOps.exif_transpose(image, in_place=True)
        is_deep = image.mode.startswith(("I", "F"))  # 16 bits or more, which a conversion would clip to 255
        plain = image if is_deep else image.convert("L" if image.mode in ("1", "L", "LA") else "RGB")
        pixels = np.asarray(plain.resize(size[::-1], Image.Resampling.BILINEAR) if size else plain)
    return np.atleast_3d(pixels).transpose(2, 0, 1)


def frame_notes(animated: Sequence[str]) -> list[str]:
    return [f"Left out: all frames but the first of {abridged(animated, 5)}."] * bool(animated)


def stacked(images: list[Array], origin: str) -> Array:
    channels = max(map(len, images))
    return as_array([np.broadcast_to(image, (channels, *image.shape[1:])) for image in images], origin)


def folder_source(settings: ImageFolder) -> Source:
    root = existing(settings.path)
    listing = list_folder(root)
    files, annotations, notes = _labelled_images(listing.files, root)
    notes += listing.notes([*files, *annotations])
    side = settings.image_size
    size = (side, side) if isinstance(side, int) else side and (side[0], side[1])

    def read() -> Iterator[Samples]:
        first = None
        animated: list[str] = []
        last = next(reversed(files))
        for file, (part, label) in files.items():
            image = decoded(file, str(file), animated, size or None)
            if image.dtype != np.uint8:
                if image.dtype.kind != "u":
                    raise BadInput(
                        f"{file} has pixels of {image.dtype}, with no known range. Save it with 8 or 16 bits."
                    )
                image = (image / 257).astype(np.float32)
            if image.shape[1:] != (first := first or (file, image.shape[1:]))[1]:
                raise BadInput(f"{file} is {image.shape[1:]}, but {first[0]} is {first[1]}. Set data.image_size.")
            frames = frame_notes(animated) if file == last else []
            yield Samples(str(file), image[None], np.array([label]), part=part, may_be_grey=True, notes=frames)

    return Source(read, [*files, *annotations], notes, scale=1 / 255)


def _labelled_images(files: Sequence[Path], root: Path) -> tuple[dict[Path, tuple[int, str]], list[Path], list[str]]:
    """Each image's split and class, the files of annotations that gave classes, and notes."""
    names = {file: file.relative_to(root).parts for file in files}
    folders = sorted({parts[0] for parts in names.values() if len(parts) > 1})
    splits = {root / folder: PARTS[folder.casefold()] for folder in folders if folder.casefold() in PARTS}
    notes = left_out_notes([folder for folder in folders if root / folder not in splits], root) if splits else []
    if not splits:
        _refuse_inner_splits(names, root)

    found: dict[Path, dict[Path, str]] = {}
    annotations: list[Path] = []
    for split in splits or [root]:
        inside = [file for file in files if split == root or names[file][0] == split.name]
        lists = [file for file in inside if file.parent == split and file.name.endswith(_ANNOTATIONS)]
        images = _images_among(inside)
        found[split] = _annotated(images, lists[0]) if lists else _by_folder(images, split)
        annotations += lists[:1]

    trained = {label for split in found if splits.get(split, TRAIN) == TRAIN for label in found[split].values()}
    labelled: dict[Path, tuple[int, str]] = {}
    for split, labels in found.items():
        classes = set(labels.values())
        if trained and len(classes) == 1 and not classes & trained:
            notes.append(f"Left out, as images without labels: {split / classes.pop()}.")
        else:
            labelled |= {file: (splits.get(split, TRAIN), label) for file, label in labels.items()}
    if not labelled:
        raise BadInput(f"{root} holds no images. Lay them out as train/CLASS/IMAGE and test/CLASS/IMAGE.")
    return labelled, annotations, notes


def _refuse_inner_splits(names: Mapping[Path, tuple[str, ...]], root: Path) -> None:
    inner = {name.casefold() for parts in names.values() for name in parts[1:-1]} & set(PARTS)
    if len({PARTS[name] for name in inner}) > 1:
        raise BadInput(
            f"{root} has the folders {abridged(sorted(inner))} within others, which would be taken for classes. "
            "Set data.path to a folder with train/CLASS/IMAGE and test/CLASS/IMAGE."
        )


def _images_among(files: Sequence[Path]) -> list[Path]:
    if unread := [file for file in files if file.suffix.lower() in _OTHER_IMAGES]:
        raise BadInput(f"Images of this type are not read: {abridged(unread, 5)}. Save them as PNG or JPEG.")
    return [existing(file) for file in files if file.suffix.lower() in _SUFFIXES]


def _by_folder(images: Sequence[Path], split: Path) -> dict[Path, str]:
    if strays := [file for file in images if file.parent == split]:
        raise BadInput(f"{strays[0]} is in no class's folder. Move it into one, or away.")
    return {file: file.relative_to(split).parts[0] for file in images}


def _annotated(images: Sequence[Path], annotations: Path) -> dict[Path, str]:
    """Tiny ImageNet has a line for each validation image, which starts with its name and its class."""
    rows = [line.split("\t") if "\t" in line else line.split() for line in read_text(annotations).splitlines()]
    classes = {row[0]: row[1].strip() for row in rows if len(row) > 1}
    if missing := [file for file in images if file.name not in classes]:
        raise BadInput(f"{annotations} gives no class for {missing[0].name}. Add a line with its name and class.")
    return {file: classes[file.name] for file in images}
