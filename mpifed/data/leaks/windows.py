"""Sliding windows: samples that are the one before them, shifted by one fixed stride.

Neighbouring windows share most of their values, so a random hold-out of them would be scored on what it trains on.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from mpifed.data.corpus import Windows
from mpifed.data.leaks.shifts import ANCHORS, SMALLEST_SHARE, Shift, likely_shift
from mpifed.ragged import Array
from mpifed.randomness import generator

NO_WINDOWS = Windows(np.zeros(0, np.int64), 0)

_FEWEST_PAIRS = 8
_MOST_PAIRS = 256
_MOST_INTERLEAVED_SERIES = 512
_VALUES_AT_ONCE = 2**22


def find_windows(x: Array, rows: Array, owner: Array) -> Windows:
    """Return the windows among `rows`, which are in the order of the file."""
    x = x.reshape(len(x), -1)
    for series in _ways_into_series(x, rows, owner):
        windows = _windows_within(x, _sorted_by(series, rows), series)
        if windows.reach:
            return windows
    return NO_WINDOWS


def overlapping(windows: Windows, rows: Array, others: Array) -> Array:
    """Return those of `rows` that overlap one of `others`."""
    places = windows.places[rows]
    other_places = np.sort(windows.places[others])
    first = np.searchsorted(other_places, places - windows.reach)
    end = np.searchsorted(other_places, places + windows.reach, "right")
    return np.asarray(rows[first < end])


def _ways_into_series(x: Array, rows: Array, owner: Array) -> Iterator[Array]:
    """Yield guesses at each sample's series: one for all, its client's, or one of several that take turns in a log."""
    groupings = [np.zeros_like(owner)]
    if np.ptp(owner):
        groupings.append(owner)
    yield from groupings
    for group in groupings:
        ordered = _sorted_by(group, rows)
        lag = _likeliest_lag(x, ordered)
        if lag > 1:
            series = np.zeros_like(owner)
            series[ordered] = group[ordered] * lag + np.arange(len(ordered)) % lag
            yield series


def _sorted_by(group: Array, rows: Array) -> Array:
    return rows[np.argsort(group[rows], kind="stable")]


def _likeliest_lag(x: Array, rows: Array) -> int:
    """Return how far back the sample lies that shares most values with a given one."""
    width = x.shape[1]
    longest = min(_MOST_INTERLEAVED_SERIES, len(rows) // _FEWEST_PAIRS, _VALUES_AT_ONCE // width // _FEWEST_PAIRS)
    if longest <= 1:
        return 0
    shared_values = np.zeros(longest + 1)
    for place in np.linspace(longest, len(rows) - 1, _FEWEST_PAIRS).astype(int).tolist():
        anchors = x[rows[place], :: max(width // ANCHORS, 1)]
        earlier_rows = rows[place - longest : place][::-1]
        shared_values[1:] += np.isin(x[earlier_rows], anchors).sum(axis=1)
    return int(shared_values.argmax())


def _windows_within(x: Array, rows: Array, series: Array) -> Windows:
    """Return the windows among `rows`, which go series after series."""
    successors = np.flatnonzero(series[rows[1:]] == series[rows[:-1]]) + 1
    if len(successors) < _FEWEST_PAIRS:
        return NO_WINDOWS
    count = int(np.clip(_VALUES_AT_ONCE // x.shape[1], _FEWEST_PAIRS, _MOST_PAIRS))
    probed = generator(0).permutation(successors)[:count]
    shift = likely_shift(*_pairs(x, rows, probed))
    if shift is None:
        return NO_WINDOWS

    multiples = shift.multiples()
    reach = len(multiples)
    strides = np.full(len(rows), reach + 1)  # The first window of a series is out of the last one's reach.
    moves = np.zeros(len(rows), bool)
    for piece in np.array_split(successors, math.ceil(len(successors) * x.shape[1] / _VALUES_AT_ONCE)):
        before, after = _pairs(x, rows, piece)
        strides[piece] = _strides_between(before, after, multiples)
        moves[piece] = shift.moves(before, after)
    if not _some_series_slide(series[rows], moves, follows=strides == 1):
        return NO_WINDOWS
    places = np.zeros(len(x), np.int64)
    places[rows] = strides.cumsum()
    return Windows(places, reach)


def _pairs(x: Array, rows: Array, successors: Array) -> tuple[Array, Array]:
    """Return the samples before those places of `rows`, and those at them. Gaps become infinite, to compare equal."""
    before = np.nan_to_num(x[rows[successors - 1]], nan=np.inf)
    after = np.nan_to_num(x[rows[successors]], nan=np.inf)
    return before, after


def _strides_between(before: Array, after: Array, multiples: Sequence[Shift]) -> Array:
    """Return how many strides apart each pair is. A pair that shares nothing gets one more than the reach."""
    strides = np.full(len(after), len(multiples) + 1)
    unsettled = np.arange(len(after))
    for count, shift in enumerate(multiples, 1):
        holds = shift.holds(before[unsettled], after[unsettled])
        strides[unsettled[holds]] = count
        unsettled = unsettled[~holds]
    return strides


def _some_series_slide(series: Array, moves: Array, follows: Array) -> bool:
    """Tell whether enough samples are in series that slide, which means that most of their moves are by one stride."""
    _, series = np.unique(series, return_inverse=True)
    slides = 2 * np.bincount(series, moves & follows) > np.bincount(series, moves)
    return bool(slides[series].mean() > SMALLEST_SHARE)
