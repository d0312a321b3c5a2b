"""Decoding pictures, for the readers whose samples are encoded images."""

from collections.abc import Sequence
from pathlib import Path
from typing import IO

import numpy as np

from mpifed.data.arrays import as_array
from mpifed.errors import abridged, blamed_on
from mpifed.ragged import Array


class PictureDecoder:
    """Decodes pictures, and remembers of which it took only the first frame."""

    def __init__(self, size: tuple[int, int] | None = None) -> None:
        """`size` is the height and the width to resize to."""
        self._size = size
        self._animated: list[str] = []

    def decode(self, file: Path | IO[bytes], origin: str) -> Array:
        """Return the pixels upright, and with the channels first."""
        from PIL import Image, ImageOps

        cure = "Store each image's encoded bytes, or remove it."
        with blamed_on(f"{origin} is no image", cure), Image.open(file) as opened:
            # The second frame of a camera's MPO file is only a preview.
            if getattr(opened, "is_animated", False) and opened.format != "MPO":
                self._animated.append(origin)
            ImageOps.exif_transpose(opened, in_place=True)
            image: Image.Image = opened
            is_deep = image.mode.startswith(("I", "F"))  # A conversion would clip 16 bits or more to 255.
            if not is_deep:
                image = image.convert("L" if image.mode in ("1", "L", "LA") else "RGB")
            if self._size:
                height, width = self._size
                image = image.resize((width, height), Image.Resampling.BILINEAR)
            pixels = np.asarray(image)
        return np.atleast_3d(pixels).transpose(2, 0, 1)

    def notes(self) -> list[str]:
        if not self._animated:
            return []
        return [f"Left out: all frames but the first of {abridged(self._animated, 5)}."]


def stacked(images: Sequence[Array], origin: str) -> Array:
    """Return the images as one array, with the grey ones in colour if any other is."""
    channels = max(map(len, images))
    return as_array([np.broadcast_to(image, (channels, *image.shape[1:])) for image in images], origin)
