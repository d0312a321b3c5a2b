"""The inner loops of mixing. Numba compiles them at their first call, which takes about two seconds.

They are bound by memory. So each model is read once, and all that is wanted of it is done while it is in the cache.
"""

from collections.abc import Callable
from typing import NamedTuple

import numba
import numpy as np

from mpifed.engine.compiled.kernels.arrays import copy
from mpifed.engine.compiled.kernels.vectors import (
    Pointer,
    at,
    fma,
    inlined,
    lanes,
    load,
    pointer,
    prefetch,
    store,
    where,
)
from mpifed.parallel.exact_sum import Tally
from mpifed.ragged import Array

# The processor foresees no step to another page or row, so it is asked for what lies this far on.
_VALUES_AHEAD = 1024
_ROWS_AHEAD = 2


class IncomingLinks(NamedTuple):
    """The links into a rank's rows, sorted by the row that they lead to."""

    bounds: Array
    """The links into row i are those from `bounds[i]` to `bounds[i + 1]`."""
    sources: Array
    """The row j of each link. The guests' rows are numbered after the rank's own."""
    weights: Array
    """The W_ij of each link."""
    last_readers: Array
    """For each row, the last one that reads it."""


def _write_trained(matrix: Array, rows: Array, starts: Array, deltas: Array, scales: Array) -> None:
    """Set matrix[rows[r]] to starts[r] + scales[r] deltas[r]."""
    size = matrix.shape[1]
    for r in range(len(rows)):
        trained = pointer(matrix[rows[r]])
        start = pointer(starts[r])
        delta = pointer(deltas[r])
        for i in range(0, size, lanes(trained)):
            prefetch(at(trained, i + _VALUES_AHEAD))
            store(trained, i, size, fma(scales[r], load(delta, i, size), load(start, i, size)))


def _average_in_place(
    rows: Array, first_column: int, guests: Array, links: IncomingLinks, saved: Array, tally: Tally | None
) -> None:
    """Replace each row y_i by y_i + sum_j W_ij (y_j - y_i), a form that leaves equal values exactly as they are.

    The rows are mixed in their order. So each is saved first, until the last row that reads it is done. On a ring,
    three places of `saved` serve all rows, and stay in the processor's cache.

    Args:
        rows: The models.
        first_column: The column of `rows` at which `guests` begins. Only the columns of `guests` are mixed.
        guests: The rows of other ranks that some link comes from.
        links: Which rows each one is mixed with.
        saved: Room for some columns of every row.
        tally: The mixed rows are added to it, if there is one.
    """
    places = np.empty(len(rows), np.int64)
    free_places = np.empty(len(rows), np.int64)
    for start in range(0, guests.shape[1], saved.shape[1]):
        width = min(saved.shape[1], guests.shape[1] - start)
        column = first_column + start
        taken = 0
        for place in range(len(rows)):
            free_places[place] = place

        for row in range(len(rows)):
            places[row] = free_places[taken]
            taken += 1
            mixed = _element(rows, row, column)
            own = _element(saved, places[row], 0)
            copy(own, mixed, width)
            coming = _element(rows, min(row + _ROWS_AHEAD, len(rows) - 1), column)

            for link in range(links.bounds[row], links.bounds[row + 1]):
                source = links.sources[link]
                if source < row:
                    theirs = _element(saved, places[source], 0)
                elif source < len(rows):
                    theirs = _element(rows, source, column)
                else:
                    theirs = _element(guests, source - len(rows), start)
                _draw_towards(theirs, own, links.weights[link], mixed, width, coming)
                if source < row and links.last_readers[source] == row:
                    taken -= 1
                    free_places[taken] = places[source]

            if tally is not None:
                _add_to(tally, column, mixed, width)
            if links.last_readers[row] <= row:
                taken -= 1
                free_places[taken] = places[row]


@inlined
def _element(matrix: Array, row: int, column: int) -> Pointer:
    return at(pointer(matrix), row * matrix.shape[1] + column)


@inlined
def _draw_towards(theirs: Pointer, own: Pointer, weight: float, mixed: Pointer, size: int, coming: Pointer) -> None:
    """Add weight (theirs - own) to `mixed`, and meanwhile fetch the row that is `coming`."""
    for i in range(0, size, lanes(mixed)):
        prefetch(at(coming, i))
        their_values = load(theirs, i, size)
        own_values = load(own, i, size)
        # A constant buffer may be infinite, and still differs from itself by nothing.
        difference = where(their_values == own_values, 0.0, their_values - own_values)
        store(mixed, i, size, load(mixed, i, size) + weight * difference)


@inlined
def _add_to(tally: Tally, column: int, values: Pointer, size: int) -> None:
    units = at(pointer(tally.units), column)
    misfits = np.int32(0)
    for i in range(size):
        term = values[i] * tally.scale
        units[i] += np.int64(term)
        misfits = np.int32(misfits | (not abs(term) < tally.limit))
    tally.overflows[0] |= misfits != 0


write_trained: Callable[..., None] = numba.njit(_write_trained)
average_in_place: Callable[..., None] = numba.njit(_average_in_place)
