"""Rounding to whole numbers, where floating point may have just missed one."""

import numpy as np

from mpifed.ragged import Array


def round_down(ratio: Array | float) -> Array:
    """Round down, forgiving the error in a ratio such as 0.3 / 0.1."""
    return np.asarray(np.floor(ratio + 1e-9))


def round_up(ratio: Array | float) -> Array:
    """Round up, forgiving the error in a product such as 0.1 x 30."""
    return -round_down(-ratio)
