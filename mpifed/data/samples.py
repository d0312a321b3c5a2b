"""Samples as a reader hands them over, some at a time, so that no data set has to fit in memory."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from mpifed.data.splits import TEST, TRAIN
from mpifed.errors import BadInput, abridged
from mpifed.ragged import Array

_ARRAY_NAMES = ("x", "y", "client", "x_test", "y_test", "client_test")


@dataclass(frozen=True)
class Samples:
    origin: str
    """The file, and the place in it, for messages."""
    x: Array
    y: Array
    client: Array | None = None
    part: int | Array = TRAIN
    lines: Array | None = None
    first_row: int = 0
    notes: Sequence[str] = ()
    """What the user should be told about how the file was read."""
    warnings: Sequence[str] = ()
    may_be_grey: bool = False
    """Whether these are decoded images, so that one channel can stand for three."""

    def about(self, row: int, problem: str) -> str:
        place = f"sample {self.first_row + row}" if self.lines is None else f"line {self.lines[row]}"
        return f"{self.origin}, {place}: {problem}"

    def error(self, row: int, problem: str) -> BadInput:
        return BadInput(self.about(row, problem))


@dataclass(frozen=True)
class Source:
    read: Callable[[], Iterable[Samples]]
    files: Sequence[Path] = field(default_factory=list)
    """A change in any of these makes the cached copy stale."""
    notes: Sequence[str] = ()
    scale: float = 1.0
    """Multiplies the inputs when they are used, so that images can be stored as bytes."""
    classes: list[int] | None = None
    """Set if the labels are class numbers already, of which some may not occur."""


def as_array(values: Any, origin: str) -> Array:
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        if values.is_floating_point() and values.itemsize < 4:  # NumPy has no bfloat16
            values = values.float()
    try:
        array = np.asarray(values)
        return np.asarray(array.tolist()) if array.dtype == object else array
    except (TypeError, RuntimeError):  # a list of tensors that NumPy cannot take as they are
        return as_array([as_array(row, origin) for row in values], origin)
    except ValueError:
        lengths = [len(row) if hasattr(row, "__len__") else None for row in values]
        odd = next((row for row, length in enumerate(lengths) if length != lengths[0]), None)
        place = "" if odd is None else f", sample {odd}"
        raise BadInput(f"{origin}{place}: the rows differ in length. Pad them to one shape.") from None


def samples_of_arrays(arrays: Mapping[str, Any], origin: str) -> Iterable[Samples]:
    """The samples in a mapping with the names of an npz file."""
    strays = [name for name in arrays if name not in _ARRAY_NAMES]
    notes = [f"{origin} also holds {abridged(strays)}; only {abridged(_ARRAY_NAMES)} are read."] if strays else []
    for suffix, part in (("", TRAIN), ("_test", TEST)):
        names = [name + suffix for name in ("x", "y", "client")]
        if part == TEST and not any(name in arrays for name in names):
            continue
        if missing := [name for name in names[:2] if name not in arrays]:
            raise BadInput(f"{origin} lacks {abridged(missing)}. Add it; found {abridged(arrays) or 'nothing'}.")
        x, y, *client = (as_array(arrays[name], f"{origin}, {name}") for name in names if name in arrays)
        yield Samples(f"{origin}, {names[0]}", x, y, client[0] if client else None, part, notes=notes)
