"""Folders of pictures, with one folder for each class."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field

from mpifed.data.folders.listing import list_folder
from mpifed.data.readers.base import Reader
from mpifed.data.readers.pictures import PictureDecoder
from mpifed.data.recipe import Recipe
from mpifed.data.samples import Samples, Source
from mpifed.data.splits import SPLITS, TRAIN, left_out_notes
from mpifed.errors import BadInput, abridged
from mpifed.experiment.data import NORMALIZE, PATH, Normalize, UserDataSettings
from mpifed.experiment.fields import FilePath, setting
from mpifed.formats.text import existing, read_text
from mpifed.ragged import Array

_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm")
_OTHER_IMAGES = (".jfif", ".jpe", ".jp2", ".jxl", ".heic", ".heif", ".avif", ".pbm", ".pnm", ".tga", ".dcm", ".nii")
_ANNOTATIONS = "_annotations.txt"

_Side = Annotated[int, Field(ge=1, le=4096)]


@dataclass
class _Catalogue:
    """The pictures of a folder that are to be read."""

    labels: dict[Path, str] = field(default_factory=dict)
    splits: dict[Path, int] = field(default_factory=dict)
    annotation_files: list[Path] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


class ImageFolder(Reader):
    """CLASS/IMAGE, or train/CLASS/IMAGE and test/CLASS/IMAGE, as torchvision's ImageFolder has them."""

    class Settings(UserDataSettings):
        normalize: Normalize = setting(NORMALIZE, "channel")
        path: FilePath = setting(PATH)
        image_size: _Side | Annotated[list[_Side], Field(min_length=2, max_length=2)] | None = setting(
            "Resize to this side, or to `[height, width]`", None
        )

        is_picture_folder: ClassVar[bool] = True

    settings: Settings

    def source(self, recipe: Recipe) -> Source:
        root = existing(self.settings.path)
        listing = list_folder(root)
        catalogue = _catalogue(listing.files, root)
        files = [*catalogue.labels, *catalogue.annotation_files]
        return Source(lambda: self._read(catalogue), files, [*catalogue.notes, *listing.notes(files)], scale=1 / 255)

    def _read(self, catalogue: _Catalogue) -> Iterator[Samples]:
        decoder = PictureDecoder(self._height_and_width())
        files = list(catalogue.labels)
        first_size = None
        for file in files:
            image = _on_the_scale_of_bytes(decoder.decode(file, str(file)), file)
            size = image.shape[1:]
            first_size = first_size or size
            if size != first_size:
                raise BadInput(f"{file} is {size}, but {files[0]} is {first_size}. Set data.image_size.")
            label = np.array([catalogue.labels[file]])
            notes = decoder.notes() if file == files[-1] else []
            yield Samples(str(file), image[None], label, split=catalogue.splits[file], may_be_grey=True, notes=notes)

    def _height_and_width(self) -> tuple[int, int] | None:
        size = self.settings.image_size
        if size is None:
            return None
        return (size, size) if isinstance(size, int) else (size[0], size[1])


def _on_the_scale_of_bytes(image: Array, file: Path) -> Array:
    if image.dtype == np.uint8:
        return image
    if image.dtype.kind != "u":
        raise BadInput(f"{file} has pixels of {image.dtype}, with no known range. Save it with 8 or 16 bits.")
    return (image / 257).astype(np.float32)  # 65,535 becomes 255.


def _catalogue(files: Sequence[Path], root: Path) -> _Catalogue:
    catalogue = _Catalogue()
    folder_splits, catalogue.notes = _split_folders(files, root)
    labels_in: dict[Path, dict[Path, str]] = {}
    for folder in folder_splits:
        inside = [file for file in files if file.is_relative_to(folder)]
        images = _images_among(inside)
        annotations = [file for file in inside if file.parent == folder and file.name.endswith(_ANNOTATIONS)]
        if annotations:
            labels_in[folder] = _labels_by_annotations(images, annotations[0])
            catalogue.annotation_files.append(annotations[0])
        else:
            labels_in[folder] = _labels_by_folder(images, folder)

    training_folders = [folder for folder, split in folder_splits.items() if split == TRAIN]
    trained = {label for folder in training_folders for label in labels_in[folder].values()}
    for folder, labels in labels_in.items():
        classes = set(labels.values())
        # Competitions put their unlabelled pictures into one folder, such as test/images.
        if trained and len(classes) == 1 and not classes & trained:
            catalogue.notes.append(f"Left out, as images without labels: {folder / classes.pop()}.")
        else:
            catalogue.labels |= labels
            catalogue.splits |= dict.fromkeys(labels, folder_splits[folder])
    if not catalogue.labels:
        raise BadInput(f"{root} holds no images. Lay them out as train/CLASS/IMAGE and test/CLASS/IMAGE.")
    return catalogue


def _split_folders(files: Sequence[Path], root: Path) -> tuple[Mapping[Path, int], list[str]]:
    """Return the folders that hold the classes of each split, and notes that name the others."""
    paths = [file.relative_to(root).parts for file in files]
    top_folders = sorted({path[0] for path in paths if len(path) > 1})
    splits = {root / name: SPLITS[name.casefold()] for name in top_folders if name.casefold() in SPLITS}
    if splits:
        return splits, left_out_notes([name for name in top_folders if root / name not in splits], root)

    inner_splits = {name.casefold() for path in paths for name in path[1:-1]} & set(SPLITS)
    if len({SPLITS[name] for name in inner_splits}) > 1:
        raise BadInput(
            f"{root} has the folders {abridged(sorted(inner_splits))} within others, which would be taken for classes. "
            "Set data.path to a folder with train/CLASS/IMAGE and test/CLASS/IMAGE."
        )
    return {root: TRAIN}, []


def _images_among(files: Sequence[Path]) -> list[Path]:
    if unread := [file for file in files if file.suffix.lower() in _OTHER_IMAGES]:
        raise BadInput(f"Images of this type are not read: {abridged(unread, 5)}. Save them as PNG or JPEG.")
    return [existing(file) for file in files if file.suffix.lower() in _SUFFIXES]


def _labels_by_folder(images: Sequence[Path], folder: Path) -> dict[Path, str]:
    if strays := [file for file in images if file.parent == folder]:
        raise BadInput(f"{strays[0]} is in no class's folder. Move it into one, or away.")
    return {file: file.relative_to(folder).parts[0] for file in images}


def _labels_by_annotations(images: Sequence[Path], annotations: Path) -> dict[Path, str]:
    """Tiny ImageNet has a line for each validation image, which starts with its name and its class."""
    rows = [line.split("\t") if "\t" in line else line.split() for line in read_text(annotations).splitlines()]
    classes = {row[0]: row[1].strip() for row in rows if len(row) > 1}
    if missing := [file for file in images if file.name not in classes]:
        raise BadInput(f"{annotations} gives no class for {missing[0].name}. Add a line with its name and class.")
    return {file: classes[file.name] for file in images}
