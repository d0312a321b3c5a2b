"""Merging the clients' buffers, such as BatchNorm's statistics: floats by their weighted mean, integers by maximum."""

import torch
from torch import Tensor

from mpifed.models.model import Buffers
from mpifed.parallel.exact_sum import ExactSum
from mpifed.parallel.reducer import Reducer
from mpifed.ragged import Array

_LARGEST_STATISTIC = 2.0**60
"""A larger value that training leaves alone, such as the -inf of an attention mask, is a constant. No sum holds it."""
_INT64 = torch.iinfo(torch.int64)


class BufferMerge:
    """One round's merge of one model's buffers.

    The mean is held between the least and the greatest value that any client returned. So rounding keeps a variance
    positive, and a constant exactly the same.
    """

    def __init__(self, like: Buffers, updates: int, has_masks: bool = False) -> None:
        """With `has_masks`, each float is averaged over the clients that hold it, and stays if none does."""
        self.sum = ExactSum(len(like.floats), updates, like.floats.device)
        """The weighted sum of the floats."""
        self._holders = ExactSum(len(like.floats), updates, like.floats.device) if has_masks else None
        self.sums = [self.sum, self._holders] if self._holders else [self.sum]
        """The round's Allreduce adds these up before `result`."""
        self._old_floats = like.floats
        self._extremes = like.floats.new_full((2, len(like.floats)), -torch.inf)
        """The least floats, negated so that one maximum serves both rows, and the greatest."""
        self._integers = torch.full_like(like.integers, _INT64.min)

    def add(self, downloaded: Tensor, trained: Buffers, weights: Array, masks: Tensor | None = None) -> Array:
        """Add some clients' buffers. Return the norms of their floats, with infinity where statistics overflowed."""
        floats = trained.floats
        extremes = torch.stack([-floats.amin(0), floats.amax(0)])
        torch.maximum(self._extremes, extremes, out=self._extremes)
        torch.maximum(self._integers, trained.integers.amax(0), out=self._integers)
        is_constant = (floats == downloaded) & (floats.abs() > _LARGEST_STATISTIC)
        terms = floats.double().masked_fill(is_constant, 0)
        if self._holders:
            is_held = torch.ones_like(is_constant) if masks is None else masks
            self._holders.add(is_held.double(), weights)
            terms.masked_fill_(~is_held, 0)
        return self.sum.add(terms, weights)

    def result(self, reducer: Reducer) -> Buffers:
        """Return the merged buffers. All ranks call this together, and it costs them one more Allreduce."""
        own_bits = self._extremes.double().flatten().view(torch.int64)
        maxima = torch.cat([_sortable(own_bits), self._integers])
        reducer.keep_largest(maxima)
        sortable_bits, integers = maxima.split([len(own_bits), len(self._integers)])

        extremes = _sortable(sortable_bits).view(torch.float64)
        negated_least, greatest = extremes.view_as(self._extremes).to(self._extremes)
        holders = self._holders.value() if self._holders else torch.ones_like(greatest)
        mean = (self.sum.value() / holders).to(greatest.dtype).clamp_(-negated_least, greatest)
        mean = torch.where(holders > 0, mean, self._old_floats)
        # Adding 0 turns -0 into 0. Which of the two is the greater would depend on the order of the ranks.
        return Buffers(mean + 0.0, integers)


def mixed(old: Buffers, new: Buffers, share: float) -> Buffers:
    """Return floats that lie that share of the way to the new ones, and never past them, with the new integers."""
    between = old.floats + min(max(share, 0), 1) * (new.floats - old.floats)
    return Buffers(torch.where(old.floats.isfinite(), between, new.floats), new.integers)  # a mask may be -inf


def _sortable(bits: Tensor) -> Tensor:
    """Return the bits of floats as integers that sort as the floats do. The function is its own inverse."""
    return bits ^ ((bits >> 63) & _INT64.max)
