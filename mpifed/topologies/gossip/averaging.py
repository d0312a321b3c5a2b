"""The inner loop of mixing. Numba compiles it at its first call, which takes about a second."""

from collections.abc import Callable

import numba
import numpy as np

from mpifed.ragged import Array


def _average_in_place(
    rows: Array,
    first_column: int,
    guests: Array,
    bounds: Array,
    sources: Array,
    weights: Array,
    last_readers: Array,
    saved: Array,
) -> None:
    """Replace each row y_i by y_i + sum_j W_ij (y_j - y_i), a form that leaves equal values exactly as they are.

    The rows are mixed in their order. So each is saved first, until the last row that reads it is done. On a ring,
    three places of `saved` serve all rows, and stay in the processor's cache.

    Args:
        rows: The models.
        first_column: The column of `rows` at which `guests` begins. Only the columns of `guests` are mixed.
        guests: Further rows to read, which are numbered after `rows`.
        bounds: The links into row i are those from `bounds[i]` to `bounds[i + 1]`.
        sources: The row j of each link.
        weights: The W_ij of each link.
        last_readers: For each row, the last one that reads it.
        saved: Room for some columns of every row.
    """
    zero = rows.dtype.type(0)
    places = np.empty(len(rows), np.int64)
    free_places = np.empty(len(rows), np.int64)
    for start in range(0, guests.shape[1], saved.shape[1]):
        width = min(saved.shape[1], guests.shape[1] - start)
        taken = 0
        for place in range(len(rows)):
            free_places[place] = place

        for row in range(len(rows)):
            places[row] = free_places[taken]
            taken += 1
            mixed = rows[row, first_column + start :]
            own = saved[places[row]]
            for k in range(width):
                own[k] = mixed[k]

            for link in range(bounds[row], bounds[row + 1]):
                source = sources[link]
                if source < row:
                    theirs = saved[places[source]]
                elif source < len(rows):
                    theirs = rows[source, first_column + start :]
                else:
                    theirs = guests[source - len(rows), start:]
                weight = weights[link]
                for k in range(width):
                    # A constant buffer may be infinite, and still differs from itself by nothing.
                    mixed[k] += weight * (zero if theirs[k] == own[k] else theirs[k] - own[k])
                if source < row and last_readers[source] == row:
                    taken -= 1
                    free_places[taken] = places[source]

            if last_readers[row] <= row:
                taken -= 1
                free_places[taken] = places[row]


average_in_place: Callable[..., None] = numba.njit(_average_in_place)
