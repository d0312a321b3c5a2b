"""Training, validation and test samples, by the names that Hugging Face gives them."""

import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np

from mpifed.data.spelling import words_of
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
    note = f"Left out of {folder}: {abridged(names)}. To use it, put train, validation or test in its name."
    return [note] if names else []


def part_in_name(name: str) -> int | None:
    """The split that the name of a file or a folder speaks of, if it speaks of just one."""
    parts = _parts_in(name)
    return parts.pop() if len(parts) == 1 else None


def speaks_of_several_splits(name: str) -> bool:
    return len(_parts_in(name)) > 1


def without_split(name: str) -> str:
    """What is left of a name without its split: `north` of `north_train`, and nothing of `split=train`."""
    if part_in_name(name) is None:
        return name
    if "=" in name:
        return ""
    pieces = re.split(r"([\W_]+|(?<=[a-z])(?=[A-Z]))", name)
    return "".join(re.sub("^[A-Za-z]+", "", piece) if _parts_in(piece) else piece for piece in pieces).strip(" _-.")


def _part_of(file: Path, folder: Path) -> int | None:
    """By a word such as `test` in its name, or else in the nearest folder's."""
    for name in reversed(file.relative_to(folder).parts):
        parts = _parts_in(name)
        if len(parts) > 1:
            raise BadInput(f"The name of {file} speaks of several splits. Rename it.")
        if parts:
            return parts.pop()
    return None


def _parts_in(name: str) -> set[int]:
    """`testset` speaks of a split, and the folder `site=test_lab` does not."""
    _, sign, value = name.partition("=")
    words = [value.casefold()] if sign and "." not in value else words_of(name)
    plain = (word.removesuffix("set").removesuffix("data") for word in words)
    return {PARTS[word] for word in plain if word in PARTS}
