"""Training, validation and test samples, by the names that Hugging Face gives them."""

import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np

from mpifed.errors import BadInput, abridged
from mpifed.ragged import Array

TRAIN, VALIDATION, TEST, LEFT_OUT = 0, 1, 2, 3
PARTS = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("validation", "valid", "val", "dev"), VALIDATION),
    **dict.fromkeys(("test", "testing", "eval", "evaluation"), TEST),
}


def parts_named(words: Iterable[object], error: Callable[[int, str], BadInput]) -> Array:
    parts = []
    for row, word in enumerate(words):
        if (part := PARTS.get(str(word).strip().casefold())) is None:
            raise error(row, f"the split is {str(word)[:40]!r}. Write train, validation or test.")
        parts.append(part)
    return np.array(parts, np.int8)


def parts_of_files(files: Sequence[Path], folder: Path, by_folder: bool = False) -> tuple[dict[Path, int], list[str]]:
    """And any notes. A file that names no split is for training, unless another says that it is."""
    named = {file: _part_of(file.parent if by_folder else file, folder) for file in files}
    if TRAIN not in named.values():
        return {file: TRAIN if part is None else part for file, part in named.items()}, []
    unknown = [file.relative_to(folder) for file, part in named.items() if part is None]
    return {file: part for file, part in named.items() if part is not None}, left_out_notes(unknown, folder)


def left_out_notes(names: Sequence[object], folder: Path) -> list[str]:
    note = f"Left out of {folder}: {abridged(names, 5)}. To use it, put train, validation or test in its name."
    return [note] if names else []


def _part_of(file: Path, folder: Path) -> int | None:
    """By a word such as `test` in its name, or else in the nearest folder's."""
    for name in reversed(file.relative_to(folder).parts):
        parts = {PARTS[word] for word in re.findall("[a-z]+", name.casefold()) if word in PARTS}
        if len(parts) > 1:
            raise BadInput(f"The name of {file} speaks of several splits. Rename it.")
        if parts:
            return parts.pop()
    return None
