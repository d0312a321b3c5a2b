"""Folders of pictures."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from table_files import read, said, write

from mpifed import BadInput
from mpifed.data.splits import VALIDATION

RANDOM = np.random.default_rng(1)


def picture(path, value=0):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.new("L", (4, 4), value).save(path, "png")


def test_photos_are_turned_upright():
    upright = RANDOM.integers(256, size=(4, 6), dtype=np.uint8)
    for label, orientation, turns in (("a", 1, 0), ("b", 6, 1), ("c", 3, 2)):
        exif = Image.Exif()
        exif[0x0112] = orientation
        Path("photos", label).mkdir(parents=True)
        Image.fromarray(np.rot90(upright, turns)).save(f"photos/{label}/0.png", exif=exif)
    assert (read("photos", "image_folder").x == upright).all()


def test_tiny_imagenet():
    for name in ("train/n1/images/0", "train/n2/images/0", "val/images/0", "val/images/1", "test/images/0"):
        picture(f"tiny/{name}.JPEG")
    write("0.JPEG\tn2\t0\t0\t3\t3\n1.JPEG\tn1\t0\t0\t3\t3\n", "tiny/val/val_annotations.txt")
    corpus = read("tiny", "image_folder")
    assert corpus.classes == ["n1", "n2"]
    assert corpus.y[corpus.split == VALIDATION].tolist() == [1, 0]
    assert len(corpus.y) == 4
    assert "tiny/test/images" in said(corpus)


def test_image_folders_that_would_lose_or_mislabel_images():
    for name in ("cat/0", "dog/0", "__MACOSX/cat/0"):
        picture(f"pets/{name}.png")
    assert read("pets", "image_folder").classes == ["cat", "dog"]
    for site in ("north", "south"):
        shutil.copytree("pets", f"sites/{site}/train")
        shutil.copytree("pets", f"sites/{site}/test")
    with pytest.raises(BadInput, match="test, train within others"):
        read("sites", "image_folder")
    picture("pets/cat/1.heic")
    with pytest.raises(BadInput, match=r"1\.heic"):
        read("pets", "image_folder")
