"""A random crop and flip of one image, with the same draws as `SampleStore` makes."""

from typing import Any

import numpy as np

from mpifed.engine.compiled.kernels.arrays import fill
from mpifed.engine.compiled.kernels.constants import CROP_PADDING
from mpifed.engine.compiled.kernels.shuffling import derive
from mpifed.engine.compiled.kernels.stored_values import read_value, read_values
from mpifed.engine.compiled.kernels.vectors import Pointer, at, inlined, kernel, lanes, load, reverse, store
from mpifed.engine.compiled.program import SampleArrays


@kernel
def crop_and_flip(out: Pointer, samples: SampleArrays, start: int, size: int, key: Any) -> None:
    """Set out[c, row, column] = image[c, row + down, column + across], and mirror it with a chance of one half.

    The image is the `size` stored values from `start` on. Beyond its edges lie zeros, or its reflection.
    """
    rows = samples.image_rows
    columns = samples.image_columns
    shifts = np.uint64(2 * CROP_PADDING + 1)
    down: Any = np.int64(derive(key, 0) % shifts) - CROP_PADDING
    across: Any = np.int64(derive(key, 1) % shifts) - CROP_PADDING
    flips = derive(key, 2) & np.uint64(1)
    # These columns of the result show the image itself.
    first = max(-across, 0)
    end = min(columns - across, columns)

    if not samples.reflects:
        fill(out, size, 0.0)
    for plane in range(0, size, rows * columns):
        for row in range(rows):
            if samples.reflects or 0 <= row + down < rows:
                out_row = at(out, plane + row * columns)
                image_row = start + plane + _reflected(row + down, rows) * columns
                read_values(at(out_row, first), samples, image_row + first + across, end - first)
                if samples.reflects:
                    for i in range(abs(across)):
                        column = i if across < 0 else end + i
                        out_row[column] = read_value(samples, image_row + _reflected(column + across, columns))
    if flips:
        for row_start in range(0, size, columns):
            _reverse_row(at(out, row_start), columns)


@inlined
def _reverse_row(row: Pointer, size: int) -> None:
    """Swap a vector from each end and work inward. What is left in the middle goes value by value."""
    width = lanes(row)
    left = 0
    right = size
    while right - left >= width:
        from_left = load(row, left, size)
        from_right = load(row, right - width, size)
        store(row, left, size, reverse(from_right))
        store(row, right - width, size, reverse(from_left))
        left += width
        right -= width
    for i in range((right - left) // 2):
        row[left + i], row[right - 1 - i] = row[right - 1 - i], row[left + i]


@inlined
def _reflected(index: Any, size: int) -> Any:
    """Return the index within range(size): -1 becomes 1, and `size` becomes size - 2."""
    last = size - 1
    return last - abs(last - abs(index))
