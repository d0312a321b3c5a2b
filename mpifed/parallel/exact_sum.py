"""Sums in 64-bit fixed point. Whole numbers add alike in any order, so the rank count changes no bit."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from mpifed.parallel.reducer import Reducer
from mpifed.ragged import Array

_UNIT = 2.0**-48
_NORM_ERROR = 1.01
_VALUES_AT_ONCE = {True: 2**17, False: 2**24}  # by whether on a CPU


Adder = Callable[[Tensor, Tensor, Tensor], None]


def add_truncated(total: Tensor, rows: Tensor, scales: Tensor) -> None:
    """Add the whole part of each row times its scale."""
    width = max(_VALUES_AT_ONCE[rows.is_cpu] // len(rows), 1)
    for first in range(0, rows.shape[1], width):
        columns = slice(first, first + width)
        total[columns].add_((rows[:, columns] * scales[:, None]).long().sum(0))


class ExactSum:
    """A sum of up to `terms` weighted vectors. Large terms spill into a second word, made only if needed."""

    def __init__(self, size: int, terms: int, device: torch.device, adder: Adder = add_truncated) -> None:
        self._low, self._word = torch.zeros(size, dtype=torch.int64, device=device), 2.0 ** (62 - terms.bit_length())
        self._high: Tensor | None = None
        self._add_truncated = adder

    def add(self, rows: Tensor, weights: Array) -> Array:
        """Add the weighted rows, and return their norms. A row that is out of range gets infinity."""
        norms: Array = torch.linalg.vector_norm(rows, dim=1).cpu().numpy().astype(np.float64)
        factors = weights / _UNIT
        with np.errstate(invalid="ignore", over="ignore"):
            bounds = np.abs(factors) * norms * _NORM_ERROR
        if not (fitting := bounds < self._word**2).all():
            return np.where(fitting, norms, np.inf)
        scales = torch.from_numpy(factors).to(rows.device, rows.dtype)
        if bounds.max() < self._word:
            self._add_truncated(self._low, rows, scales)
        else:
            terms, ones = rows * scales[:, None], torch.ones_like(scales)
            high = (terms / self._word).trunc_()
            self._add_truncated(self._spill(), high, ones)
            self._add_truncated(self._low, terms.sub_(high * self._word), ones)
        return norms

    @staticmethod
    def reduce(sums: Sequence["ExactSum"], reducer: Reducer, beside: Sequence[Tensor] = ()) -> None:
        """Add each sum up over the ranks, and in the same message the whole numbers `beside` them."""
        spills = torch.tensor([total._high is not None for total in sums], dtype=torch.int64)
        reducer.add_up([*(total._low for total in sums), spills, *beside])
        reducer.add_up([total._spill() for total, spilled in zip(sums, spills.tolist(), strict=True) if spilled])

    def value(self) -> Tensor:
        total = self._low.double()
        if self._high is not None:
            total += self._high.double() * self._word
        return total.mul_(_UNIT)

    def _spill(self) -> Tensor:
        if self._high is None:
            self._high = torch.zeros_like(self._low)
        return self._high
