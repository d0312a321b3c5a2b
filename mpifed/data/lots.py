"""Samples as a reader hands them over, a lot at a time, so that no data set has to fit in memory."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from mpifed.errors import BadInput, abridged
from mpifed.ragged import Array

TRAIN, VALIDATION, TEST = 0, 1, 2
PARTS = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("validation", "valid", "val", "dev"), VALIDATION),
    **dict.fromkeys(("test", "testing"), TEST),
}
_ARRAY_NAMES = ("x", "y", "client", "x_test", "y_test", "client_test")


@dataclass(frozen=True)
class Lot:
    origin: str
    """The file, and the place in it, for messages."""
    x: Array
    y: Array
    client: Array | None = None
    part: int | Array = TRAIN
    lines: Array | None = None
    first_row: int = 0
    note: str = ""
    """Something that the user should be told about how the file was read."""

    def error(self, row: int, problem: str) -> BadInput:
        place = f"sample {self.first_row + row}" if self.lines is None else f"line {self.lines[row]}"
        return BadInput(f"{self.origin}, {place}: {problem}")


@dataclass(frozen=True)
class Source:
    read: Callable[[], Iterable[Lot]]
    files: Sequence[Path] = field(default_factory=list)
    """A change in any of these makes the cached copy stale."""
    scale: float = 1.0
    """Multiplies the inputs when they are used, so that images can be stored as bytes."""


def as_array(values: Any, origin: str) -> Array:
    if hasattr(values, "detach"):
        values = values.detach().cpu()
    try:
        array = np.asarray(values)
        return np.asarray(array.tolist()) if array.dtype == object else array
    except ValueError:
        lengths = [len(row) if hasattr(row, "__len__") else None for row in values]
        odd = next((row for row, length in enumerate(lengths) if length != lengths[0]), None)
        place = "" if odd is None else f", sample {odd}"
        raise BadInput(f"{origin}{place}: the rows differ in length. Pad them to one shape.") from None


def lots_of_arrays(arrays: Mapping[str, Any], origin: str) -> Iterable[Lot]:
    """The lots in a mapping with the names of an npz file."""
    if strays := [name for name in arrays if name not in _ARRAY_NAMES]:
        note = f"{origin} also holds {abridged(strays)}; only {abridged(_ARRAY_NAMES)} are read."
    else:
        note = ""
    for suffix, part in (("", TRAIN), ("_test", TEST)):
        names = [name + suffix for name in ("x", "y", "client")]
        if part == TEST and not any(name in arrays for name in names):
            continue
        if missing := [name for name in names[:2] if name not in arrays]:
            raise BadInput(f"{origin} lacks {abridged(missing)}. Add it; found {abridged(arrays) or 'nothing'}.")
        x, y, *client = (as_array(arrays[name], f"{origin}, {name}") for name in names if name in arrays)
        yield Lot(f"{origin}, {names[0]}", x, y, client[0] if client else None, part, note=note)


def parts_named(words: Iterable[object], error: Callable[[int, str], BadInput]) -> Array:
    parts = []
    for row, word in enumerate(words):
        if (part := PARTS.get(str(word).strip().casefold())) is None:
            raise error(row, f"the split is {str(word)[:40]!r}. Write train, validation or test.")
        parts.append(part)
    return np.array(parts, np.int8)
