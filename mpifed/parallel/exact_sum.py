"""Sums in fixed point. Whole numbers add up alike in any order, so the number of ranks changes no bit.

Each term w x is rounded towards 0 to a whole number of units of 2^-48, and these are added in 64-bit integers:

    sum = (low + high * word) * unit

Nearly all terms fit the `low` integers. The `high` ones are made only if a term is too large for them.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mpifed.parallel.reducer import Reducer
from mpifed.ragged import Array

_UNIT = 2.0**-48
_NORM_MARGIN = 1.01
"""A row's norm bounds its entries, but is itself rounded."""
_VALUES_AT_ONCE_ON_A_CPU = 2**17
_VALUES_AT_ONCE_ON_A_GPU = 2**24

Adder = Callable[[Tensor, Tensor, Tensor], None]
"""A function that does what `add_truncated` does. An engine may bring a quicker one."""


def add_truncated(total: Tensor, rows: Tensor, scales: Tensor) -> None:
    """Add the whole part of each row times its scale to `total`."""
    values_at_once = _VALUES_AT_ONCE_ON_A_CPU if rows.is_cpu else _VALUES_AT_ONCE_ON_A_GPU
    width = max(values_at_once // len(rows), 1)
    for first in range(0, rows.shape[1], width):
        columns = slice(first, first + width)
        terms = rows[:, columns] * scales[:, None]
        whole_parts = terms.long()
        total[columns].add_(whole_parts.sum(0) if len(rows) > 1 else whole_parts[0])  # Even one row is slow to sum.


class Tally(NamedTuple):
    """Terms of an `ExactSum`, which a kernel adds up while it passes over their rows for another purpose."""

    units: Array
    """For each column, the sum of the terms' whole parts."""
    scale: np.floating
    """A term is a value times this."""
    limit: np.floating
    overflows: Array
    """One flag, which the kernel sets if the size of some term is not below `limit`. The tally is then of no use."""


class ExactSum:
    """A sum of weighted vectors of `size` values, which has at most `terms` terms on all ranks together."""

    def __init__(self, size: int, terms: int, device: torch.device, adder: Adder = add_truncated) -> None:
        self._word = 2.0 ** (62 - terms.bit_length())
        """That many terms cannot overflow an integer, if each is below this."""
        self._low = _zeros(size, device)
        self._high: Tensor | None = None
        self._add_truncated = adder

    def add(self, rows: Tensor, weights: Array) -> Array:
        """Add the weighted rows, and return their norms.

        A row that is not finite, or is beyond the sum's range, gets infinity. Then none of the rows is added.
        """
        norms: Array = torch.linalg.vector_norm(rows, dim=1).cpu().numpy().astype(np.float64)
        weights_in_units = weights / _UNIT
        with np.errstate(invalid="ignore", over="ignore"):
            bounds = np.abs(weights_in_units) * norms * _NORM_MARGIN
        is_in_range = bounds < self._word**2
        if not is_in_range.all():
            return np.where(is_in_range, norms, np.inf)

        scales = torch.from_numpy(weights_in_units).to(rows.device, rows.dtype)
        if bounds.max() < self._word:
            self._add_truncated(self._low, rows, scales)
        else:
            self._add_large(rows * scales[:, None])
        return norms

    def begin_tally(self, weight: float, dtype: np.dtype[np.floating]) -> Tally:
        """Return an empty tally for rows in host memory, which all have that weight."""
        units = np.zeros(len(self._low), np.int64)
        return Tally(units, dtype.type(weight / _UNIT), dtype.type(self._word), overflows=np.zeros(1, bool))

    def add_tally(self, tally: Tally) -> bool:
        """Add the tally's rows, and return whether that could be done. If not, `add` must take them."""
        if tally.overflows[0]:
            return False
        self._low += torch.from_numpy(tally.units)
        return True

    @staticmethod
    def reduce(sums: Sequence["ExactSum"], reducer: Reducer, beside: Sequence[Tensor] = ()) -> None:
        """Add each sum up over the ranks, and in the same message the whole numbers `beside` them."""
        has_high = torch.tensor([total._high is not None for total in sums], dtype=torch.int64)
        reducer.add_up([*(total._low for total in sums), has_high, *beside])
        # If any rank has needed the high integers of a sum, all send theirs in a second message.
        reducer.add_up([total._high_words() for total, ranks in zip(sums, has_high.tolist(), strict=True) if ranks])

    def value(self, dtype: torch.dtype = torch.float64) -> Tensor:
        """Return the sum in that type."""
        if self._high is None and dtype == torch.float32:
            return self._low.float().mul_(_UNIT)  # This spares a large model a copy in float64.
        total = self._low.double()
        if self._high is not None:
            total += self._high.double() * self._word
        return total.mul_(_UNIT).to(dtype)

    def _add_large(self, terms: Tensor) -> None:
        """Add rows that are given in units, each split into a multiple of the word and the rest."""
        ones = terms.new_ones(len(terms))
        high = (terms / self._word).trunc_()
        self._add_truncated(self._high_words(), high, ones)
        self._add_truncated(self._low, terms.sub_(high * self._word), ones)

    def _high_words(self) -> Tensor:
        if self._high is None:
            self._high = torch.zeros_like(self._low)
        return self._high


def _zeros(size: int, device: torch.device) -> Tensor:
    if device.type != "cpu":
        return torch.zeros(size, dtype=torch.int64, device=device)
    # NumPy's array fits the hole that the last round's has left. torch's aligned one does not, and grows the heap.
    return torch.from_numpy(np.zeros(size, np.int64))
