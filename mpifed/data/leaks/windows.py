"""Sliding windows: samples that are the one before them, shifted by one fixed stride.

The shift is sought in a sample's values laid flat. It need not hold for all of them, so it is found along any axis,
and beside columns that are no part of the window.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mpifed.ragged import Array
from mpifed.randomness import generator

_FEWEST_PAIRS, _MOST_PAIRS = 8, 256
_VALUES_AT_ONCE = 2**22
_ANCHORS = 12
_MOST_TURNS = 512
_MOST_CYCLING = 3
_TIMES_CHANCE = 5
_SMALLEST_SHARE = 0.04
"""Of all samples, that must belong to series of windows."""


class Windows(NamedTuple):
    """Two samples overlap if their places are at most `reach` apart."""

    places: Array
    reach: int


NO_WINDOWS = Windows(np.zeros(0, np.int64), 0)


@dataclass(frozen=True)
class _Shift:
    """A sample has at `positions` what the one before it has `stride` further on."""

    stride: int
    positions: Array

    def holds(self, before: Array, after: Array) -> Array:
        return np.asarray((after[:, self.positions] == before[:, self.positions + self.stride]).all(axis=1))

    def moves(self, before: Array, after: Array) -> Array:
        """A sample that only repeats the one before tells nothing."""
        return np.asarray((after[:, self.positions] != before[:, self.positions]).any(axis=1))

    def multiples(self) -> list["_Shift"]:
        """Over one stride, two and so on, for as long as the samples still share a value."""
        found = [self]
        while len(shared := self.positions[np.isin(self.positions + self.stride, found[-1].positions)]):
            found.append(_Shift(found[-1].stride + self.stride, shared))
        return found


def find_windows(x: Array, rows: Array, owner: Array) -> Windows:
    """Among `rows`, which are in the order of the file."""
    x = x.reshape(len(x), -1)
    for series in _ways_into_series(x, rows, owner):
        windows = _windows_within(x, rows[np.argsort(series[rows], kind="stable")], series)
        if windows.reach:
            return windows
    return NO_WINDOWS


def _ways_into_series(x: Array, rows: Array, owner: Array) -> Iterator[Array]:
    """Each sample's series: one for all, its client's, or one of several that take turns, as in a log of machines."""
    groupings = [np.zeros_like(owner), *[owner] * bool(np.ptp(owner))]
    yield from groupings
    for group in groupings:
        ordered = rows[np.argsort(group[rows], kind="stable")]
        if (turns := _likeliest_lag(x, ordered)) > 1:
            series = np.zeros_like(owner)
            series[ordered] = group[ordered] * turns + np.arange(len(ordered)) % turns
            yield series


def _likeliest_lag(x: Array, rows: Array) -> int:
    """How far back the sample lies that shares most values with a given one."""
    longest = min(_MOST_TURNS, len(rows) // _FEWEST_PAIRS, _VALUES_AT_ONCE // x.shape[1] // _FEWEST_PAIRS)
    shared = np.zeros(longest + 1)
    for place in np.linspace(longest, len(rows) - 1, _FEWEST_PAIRS).astype(int).tolist() if longest > 1 else ():
        values = x[rows[place], :: max(x.shape[1] // _ANCHORS, 1)]
        shared[1:] += np.isin(x[rows[place - longest : place][::-1]], values).sum(axis=1)
    return int(shared.argmax())


def _windows_within(x: Array, rows: Array, owner: Array) -> Windows:
    """`rows` go series after series, and `owner` tells each sample's."""
    later = np.flatnonzero(owner[rows[1:]] == owner[rows[:-1]]) + 1
    if len(later) < _FEWEST_PAIRS:
        return NO_WINDOWS
    count = int(np.clip(_VALUES_AT_ONCE // x.shape[1], _FEWEST_PAIRS, _MOST_PAIRS))
    probed = generator(0).permutation(later)[:count]
    if (shift := _likely_shift(*_pairs(x, rows, probed))) is None:
        return NO_WINDOWS

    multiples = shift.multiples()
    strides, moves = np.full(len(rows), len(multiples) + 1), np.zeros(len(rows), bool)
    for piece in np.array_split(later, -(-len(later) * x.shape[1] // _VALUES_AT_ONCE)):
        before, after = _pairs(x, rows, piece)
        strides[piece], moves[piece] = _strides_between(before, after, multiples), shift.moves(before, after)
    if not _some_series_slide(owner[rows], moves, strides == 1):
        return NO_WINDOWS
    places = np.zeros(len(x), np.int64)
    places[rows] = strides.cumsum()
    return Windows(places, len(multiples))


def overlapping(windows: Windows, rows: Array, others: Array) -> Array:
    """Those of `rows` that overlap one of `others`."""
    ours, theirs = windows.places[rows], np.sort(windows.places[others])
    first, end = np.searchsorted(theirs, ours - windows.reach), np.searchsorted(theirs, ours + windows.reach, "right")
    return np.asarray(rows[first < end])


def _pairs(x: Array, rows: Array, later: Array) -> tuple[Array, Array]:
    return np.nan_to_num(x[rows[later - 1]], nan=np.inf), np.nan_to_num(x[rows[later]], nan=np.inf)


def _likely_shift(before: Array, after: Array) -> _Shift | None:
    """Sparse or coarse values also match by chance, so each rate is set against that of unrelated samples."""
    unrelated, width = np.roll(before, 1, axis=0), before.shape[1]
    stride = _likeliest_stride(before, unrelated, after)
    positions = np.arange(max(-stride, 0), min(width - stride, width))
    rate, chance = ((after[:, positions] == one[:, positions + stride]).mean(axis=0) for one in (before, unrelated))
    agreement = (rate - chance) / np.where(chance < 1, 1 - chance, 1)
    shift = _Shift(stride, positions[agreement > agreement.max() / 2])
    if not stride or len(shift.positions) < max(2, min(len(positions) / 2, width / 5)):
        return None
    if _is_a_category(after[:, shift.positions]):
        is_flag = np.isin(before, (0, 1)).all(axis=0) & np.isin(after, (0, 1)).all(axis=0)
        return (
            _likely_shift(np.where(is_flag, 0, before), np.where(is_flag, 0, after))
            if after[:, is_flag].any()
            else None
        )
    rate, chance = ((shift.holds(one, after) & shift.moves(one, after)).mean() for one in (before, unrelated))
    return shift if rate > max(_SMALLEST_SHARE, _TIMES_CHANCE * chance) else None


def _is_a_category(values: Array) -> bool:
    """One that cycles down the file, such as the hour, moves its 1 along its one-hot columns."""
    return bool(np.isin(values, (0, 1)).all() and np.median(values.sum(axis=1)) <= _MOST_CYCLING)


def _likeliest_stride(before: Array, unrelated: Array, after: Array) -> int:
    """A few positions of a sample vote for where their values stood before. It is negative if the newest come first."""
    width = before.shape[1]
    ends = np.r_[0:4, width - 4 : width].clip(0, width - 1)
    votes = np.zeros(2 * width - 1)
    for anchor in np.union1d(ends, np.linspace(0, width - 1, _ANCHORS).astype(int)).tolist():
        value, first = after[:, [anchor]], width - 1 - anchor
        votes[first : first + width] += (before == value).sum(axis=0) - (unrelated == value).sum(axis=0)
    votes[width - 1] = 0
    return int(votes.argmax()) - (width - 1) if votes.max() > 0 else 0


def _strides_between(before: Array, after: Array, multiples: list[_Shift]) -> Array:
    """More than one where windows have been left out. One more than there are multiples if the two share nothing."""
    strides, unsettled = np.full(len(after), len(multiples) + 1), np.arange(len(after))
    for count, shift in enumerate(multiples, 1):
        holds = shift.holds(before[unsettled], after[unsettled])
        strides[unsettled[holds]] = count
        unsettled = unsettled[~holds]
    return strides


def _some_series_slide(owner: Array, moves: Array, follows: Array) -> bool:
    series = np.unique(owner, return_inverse=True)[1]
    slides = 2 * np.bincount(series, moves & follows) > np.bincount(series, moves)
    return bool(slides[series].mean() > _SMALLEST_SHARE)
