"""The clients' buffers, merged: floats by their weighted mean, and integers by their maximum."""

import torch
from torch import Tensor

from mpifed.models.model import Buffers
from mpifed.parallel.exact_sum import ExactSum
from mpifed.parallel.reducer import Reducer
from mpifed.ragged import Array

_MARKER = 2.0**60
"""Values past this, such as the -inf of an attention mask, are markers and not statistics."""


class BufferMerge:
    def __init__(self, like: Buffers, updates: int) -> None:
        self.sum = ExactSum(len(like.floats), updates, like.floats.device)
        self._extremes = like.floats.new_full((2, len(like.floats)), -torch.inf)
        """The least values, negated so that one maximum serves both, and the greatest."""
        self._integers = torch.full_like(like.integers, torch.iinfo(torch.int64).min)

    def add(self, downloaded: Tensor, trained: Buffers, weights: Array) -> Array:
        """Returns the norms of the floats, with infinity for a client whose statistics overflowed."""
        floats = trained.floats
        torch.maximum(self._extremes, torch.stack([-floats.amin(0), floats.amax(0)]), out=self._extremes)
        torch.maximum(self._integers, trained.integers.amax(0), out=self._integers)
        markers = (floats == downloaded) & (floats.abs() > _MARKER)
        return self.sum.add(floats.double().masked_fill(markers, 0), weights)

    def result(self, reducer: Reducer) -> Buffers:
        """Held within the returned values, so that rounding keeps a variance positive and a constant the same."""
        both = torch.cat([_in_order(self._extremes.double().flatten().view(torch.int64)), self._integers])
        reducer.keep_largest(both)
        extremes, integers = both.split([self._extremes.numel(), len(self._integers)])
        negated_least, greatest = _in_order(extremes).view(torch.float64).view_as(self._extremes).to(self._extremes)
        mean = self.sum.value().to(greatest.dtype).clamp_(-negated_least, greatest)
        return Buffers(mean + 0.0, integers)  # which of -0 and 0 is the greater depends on the ranks' order


def _in_order(bits: Tensor) -> Tensor:
    """Floats' bits as integers that sort as the floats do, so that one maximum takes both. It is its own inverse."""
    return bits ^ ((bits >> 63) & torch.iinfo(torch.int64).max)
