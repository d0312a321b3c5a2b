"""MNIST as 1,200 clients of 50 images. Each quarter of them sees its digits turned by another multiple of 90 degrees.

python rotate_mnist.py FOLDER OUT.npz

FOLDER holds MNIST's four gzipped IDX files. Clients 0 to 299 have upright digits.
"""

import gzip
import sys
from pathlib import Path

import numpy as np

CLIENTS = 1200
ROTATIONS = 4


def read_idx(file: Path, header_bytes: int) -> np.ndarray:
    return np.frombuffer(gzip.decompress(file.read_bytes()), np.uint8, offset=header_bytes)


folder, target = map(Path, sys.argv[1:])
random = np.random.RandomState(0)
arrays = {}
for stem, suffix in (("train", ""), ("t10k", "_test")):
    images = read_idx(folder / f"{stem}-images-idx3-ubyte.gz", 16).reshape(-1, 1, 28, 28).copy()
    clients = random.permutation(len(images)) % CLIENTS
    for turns in range(ROTATIONS):
        is_turned = clients * ROTATIONS // CLIENTS == turns
        images[is_turned] = np.rot90(images[is_turned], turns, axes=(2, 3))
    arrays[f"x{suffix}"] = images
    arrays[f"y{suffix}"] = read_idx(folder / f"{stem}-labels-idx1-ubyte.gz", 8)
    arrays[f"client{suffix}"] = clients
target.parent.mkdir(parents=True, exist_ok=True)
np.savez(target, **arrays)
