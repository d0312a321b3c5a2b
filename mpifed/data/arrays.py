"""Making NumPy arrays of users' values, which may be tensors, lists, rows of unequal length or several inputs."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mpifed.errors import BadInput
from mpifed.ragged import Array


def as_array(values: Any, origin: str) -> Array:
    """Return the values as one array. `origin` names them in a message."""
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        if values.is_floating_point() and values.itemsize < 4:  # NumPy has no bfloat16.
            values = values.float()
    try:
        array = np.asarray(values)
        return np.asarray(array.tolist()) if array.dtype == object else array
    except (TypeError, RuntimeError):  # They are a list of tensors that NumPy cannot take as they are.
        return as_array([as_array(row, origin) for row in values], origin)
    except ValueError:
        lengths = [len(row) if hasattr(row, "__len__") else None for row in values]
        odd_row = next((row for row, length in enumerate(lengths) if length != lengths[0]), None)
        place = "" if odd_row is None else f", sample {odd_row}"
        raise BadInput(f"{origin}{place}: the rows differ in length. Pad them to one shape.") from None


def as_rows(values: Any, origin: str, filler: int) -> tuple[Array, bool]:
    """Return the rows as one array, and whether they had to be padded.

    Sequences of numbers or of vectors are padded. Images of unequal size are refused.
    """
    try:
        return as_array(values, origin), False
    except BadInput:
        rows = [as_array(row, origin) for row in values]
        are_sequences = all(row.ndim in (1, 2) and holds_numbers(row) for row in rows)
        if not are_sequences or len({row.shape[1:] for row in rows if len(row)}) > 1:
            raise
    return padded_rows(rows, filler), True


def padded_rows(rows: Sequence[Any], filler: int) -> Array:
    """Return the rows as one array that is as wide as the longest, and at least one place wide."""
    filled = [np.asarray(row) for row in rows if len(row)] or [np.zeros(1, np.int64)]
    dtype = np.result_type(*{row.dtype for row in filled}, np.min_scalar_type(filler))
    shape = (len(rows), max(map(len, filled)), *filled[0].shape[1:])
    padded = np.full(shape, filler, dtype)
    for target, row in zip(padded, rows, strict=True):
        if len(row):
            target[: len(row)] = row
    return padded


def padded_to(rows: Array, length: int, filler: int) -> Array:
    """Return the array with its second axis padded to at least `length`."""
    if length <= rows.shape[1]:
        return rows
    widths = [(0, 0)] * rows.ndim
    widths[1] = (0, length - rows.shape[1])
    return np.pad(rows, widths, constant_values=filler)


def has_colours_last(shape: tuple[int, ...]) -> bool:
    """Tell whether a sample's shape is plainly an image's height, width and colours, as Keras and Pillow have it."""
    return len(shape) == 3 and shape[2] in (1, 3) and min(shape[:2]) > 4


def as_fields(fields: Mapping[str, Array]) -> Array:
    """Return a structured array with a field for each of a sample's inputs."""
    count = len(next(iter(fields.values())))
    joined = np.empty(count, [(name, values.dtype, values.shape[1:]) for name, values in fields.items()])
    for name, values in fields.items():
        joined[name] = values
    return joined


def fields_of(x: Array) -> dict[str, Array]:
    """Return a sample's inputs by name. A plain array is one input with an empty name."""
    return {name: x[name] for name in x.dtype.names} if x.dtype.names else {"": x}


def holds_numbers(values: Array) -> bool:
    return values.dtype.kind in "biuf"


def holds_text(values: Array) -> bool:
    return values.dtype.kind in "US"


def as_text(values: Array) -> Array:
    """Return the values as strings. Floats that are all whole are written without their `.0`."""
    if values.dtype.kind == "S":
        return np.char.decode(values, "utf-8", "backslashreplace")
    if values.dtype.kind == "f" and (np.abs(values) < 2**53).all() and (values % 1 == 0).all():
        values = values.astype(np.int64)
    return values.astype(str)


def joined(pieces: Sequence[Array]) -> Array:
    """Concatenate the pieces, as text if any of them is text."""
    if any(map(holds_text, pieces)):
        pieces = [as_text(piece) for piece in pieces]
    return np.concatenate(pieces)


def mapped(file: Path) -> Array:
    """Map an npy file into memory."""
    # The kernel would set memory aside for a writable map, and refuse one that is larger than all it has.
    return np.asarray(np.load(file, mmap_mode="r"))


def first_row(marks: Array) -> int:
    """Return the first row in which any value is true."""
    return int(marks.reshape(len(marks), -1).any(axis=1).argmax())
