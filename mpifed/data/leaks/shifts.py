"""Finding the shift by which each sliding window follows from the one before it.

The shift is sought in a sample's values laid flat. It need not hold for all of them, so it is found along any axis,
and beside columns that are no part of the window. `before` and `after` hold pairs of samples, row by row.
"""

from dataclasses import dataclass

import numpy as np

from mpifed.ragged import Array

ANCHORS = 12
"""How many of a sample's values are sought in other samples."""
SMALLEST_SHARE = 0.04
"""The share of all samples that must belong to series of windows."""
_TIMES_CHANCE = 5
_MOST_CYCLING_CATEGORIES = 3


@dataclass(frozen=True)
class Shift:
    """A sample has at `positions` what the one before it has `stride` further on."""

    stride: int
    positions: Array

    def holds(self, before: Array, after: Array) -> Array:
        return np.asarray((after[:, self.positions] == before[:, self.positions + self.stride]).all(axis=1))

    def moves(self, before: Array, after: Array) -> Array:
        """Mark the pairs that differ at `positions`. A sample that only repeats the one before tells nothing."""
        return np.asarray((after[:, self.positions] != before[:, self.positions]).any(axis=1))

    def multiples(self) -> list["Shift"]:
        """Return the shifts over one stride, two and so on, for as long as two samples still share a value."""
        shifts = [self]
        while True:
            last = shifts[-1]
            shared = self.positions[np.isin(self.positions + self.stride, last.positions)]
            if not len(shared):
                return shifts
            shifts.append(Shift(last.stride + self.stride, shared))


def likely_shift(before: Array, after: Array) -> Shift | None:
    """Return the shift that the pairs show, if any.

    Sparse or coarse values also match by chance, so each rate of matches is set against that of unrelated samples.
    """
    unrelated = np.roll(before, 1, axis=0)
    width = before.shape[1]
    stride = _likeliest_stride(before, unrelated, after)
    positions = np.arange(max(-stride, 0), min(width - stride, width))

    rate = (after[:, positions] == before[:, positions + stride]).mean(axis=0)
    chance = (after[:, positions] == unrelated[:, positions + stride]).mean(axis=0)
    agreement = (rate - chance) / np.where(chance < 1, 1 - chance, 1)  # Cohen's kappa
    shift = Shift(stride, positions[agreement > agreement.max() / 2])
    fewest_positions = max(2, min(len(positions) / 2, width / 5))
    if not stride or len(shift.positions) < fewest_positions:
        return None
    if _is_a_cycling_category(after[:, shift.positions]):
        return _likely_shift_without_flags(before, after)

    sliding = _sliding_share(shift, before, after)
    sliding_by_chance = _sliding_share(shift, unrelated, after)
    return shift if sliding > max(SMALLEST_SHARE, _TIMES_CHANCE * sliding_by_chance) else None


def _likeliest_stride(before: Array, unrelated: Array, after: Array) -> int:
    """Let a few positions vote for where their values stood before. The stride is negative if the newest come first."""
    width = before.shape[1]
    ends = np.r_[0:4, width - 4 : width].clip(0, width - 1)
    anchors = np.union1d(ends, np.linspace(0, width - 1, ANCHORS).astype(int))
    # The votes are for the strides from 1 - width to width - 1.
    no_stride = width - 1
    votes = np.zeros(2 * width - 1)
    for anchor in anchors.tolist():
        value = after[:, [anchor]]
        first = no_stride - anchor
        votes[first : first + width] += (before == value).sum(axis=0) - (unrelated == value).sum(axis=0)
    votes[no_stride] = 0
    return int(votes.argmax()) - no_stride if votes.max() > 0 else 0


def _is_a_cycling_category(values: Array) -> bool:
    """A category that cycles down the file, such as the hour, moves its 1 along its one-hot columns like a window."""
    return bool(_are_flags(values).all() and np.median(np.count_nonzero(values, axis=1)) <= _MOST_CYCLING_CATEGORIES)


def _are_flags(values: Array) -> Array:
    """Mark the columns that hold only 0 and one other value, which is 1 unless they have been scaled."""
    return np.asarray(((values == 0) | (values == values.max(axis=0))).all(axis=0))


def _likely_shift_without_flags(before: Array, after: Array) -> Shift | None:
    is_flag = _are_flags(np.concatenate([before, after]))
    if not after[:, is_flag].any():
        return None
    return likely_shift(np.where(is_flag, 0, before), np.where(is_flag, 0, after))


def _sliding_share(shift: Shift, before: Array, after: Array) -> float:
    return float((shift.holds(before, after) & shift.moves(before, after)).mean())
