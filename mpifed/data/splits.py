"""The splits (training, validation and test), and the words by which columns, files and folders name them."""

import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np

from mpifed.data.spelling import words_of
from mpifed.errors import BadInput, abridged
from mpifed.ragged import Array

# A corpus's digest covers these numbers, so they never change.
TRAIN = 0
VALIDATION = 1
TEST = 2
LEFT_OUT = 3
UNSEEN = 4
"""The samples of clients that never train. Only a hold-out makes these."""

SPLITS = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("validation", "valid", "val", "dev"), VALIDATION),
    **dict.fromkeys(("test", "testing", "eval", "evaluation"), TEST),
}
"""The words are those that Hugging Face knows."""


def splits_in_column(cells: Iterable[object], error: Callable[[int, str], BadInput]) -> Array:
    """Return the split that each cell names."""
    splits = []
    for row, cell in enumerate(cells):
        split = SPLITS.get(str(cell).strip().casefold())
        if split is None:
            raise error(row, f"the split is {str(cell)[:40]!r}. Write train, validation or test.")
        splits.append(split)
    return np.array(splits, np.int8)


def splits_of_files(files: Sequence[Path], root: Path, by_folder: bool = False) -> tuple[dict[Path, int], list[str]]:
    """Return the split of each file that is used, and notes that name the others.

    A file that names no split is for training, unless another file says that it is.
    """
    named = {file: _split_of_path(file.parent if by_folder else file, root) for file in files}
    if TRAIN not in named.values():
        return {file: TRAIN if split is None else split for file, split in named.items()}, []
    used = {file: split for file, split in named.items() if split is not None}
    unused = [file.relative_to(root) for file in named if file not in used]
    return used, left_out_notes(unused, root)


def left_out_notes(names: Sequence[object], root: Path) -> list[str]:
    """Return a note on the files or folders that are left out for naming no split, if there are any."""
    if not names:
        return []
    return [f"Left out of {root}: {abridged(names)}. To use it, put train, validation or test in its name."]


def split_in_name(name: str) -> int | None:
    """Return the split that the name of a file or a folder speaks of, if it speaks of just one."""
    splits = _splits_in(name)
    return splits.pop() if len(splits) == 1 else None


def speaks_of_several_splits(name: str) -> bool:
    return len(_splits_in(name)) > 1


def without_split(name: str) -> str:
    """Return what is left of a name without its split: `north` of `north_train`, and nothing of `split=train`."""
    if split_in_name(name) is None:
        return name
    if "=" in name:
        return ""
    pieces = re.split(r"([\W_]+|(?<=[a-z])(?=[A-Z]))", name)
    kept = [re.sub("^[A-Za-z]+", "", piece) if _splits_in(piece) else piece for piece in pieces]
    return "".join(kept).strip(" _-.")


def _split_of_path(path: Path, root: Path) -> int | None:
    """Return the split in the path's own name, or else in that of the nearest folder below `root`."""
    for name in reversed(path.relative_to(root).parts):
        splits = _splits_in(name)
        if len(splits) > 1:
            raise BadInput(f"The name of {path} speaks of several splits. Rename it.")
        if splits:
            return splits.pop()
    return None


def _splits_in(name: str) -> set[int]:
    """Return the splits that a name speaks of. `testset` speaks of one, and the folder `site=test_lab` does not."""
    _, equals_sign, value = name.partition("=")
    is_key_value_folder = equals_sign and "." not in value
    words = [value.casefold()] if is_key_value_folder else words_of(name)
    stems = (word.removesuffix("set").removesuffix("data") for word in words)
    return {SPLITS[stem] for stem in stems if stem in SPLITS}
