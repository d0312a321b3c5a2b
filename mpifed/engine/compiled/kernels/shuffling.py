"""`randomness.derive` and `randomness.shuffles`, with the same results."""

from typing import Any

import numpy as np

from mpifed.engine.compiled.kernels.vectors import Pointer, at, inlined, kernel

_WORD, _HALF = np.uint64, np.uint32


@inlined
def derive(key: Any, part: int) -> Any:
    state = _WORD(key) + _WORD(part + 1) * _WORD(0x9E3779B97F4A7C15)
    state = (state ^ (state >> _WORD(30))) * _WORD(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> _WORD(27))) * _WORD(0x94D049BB133111EB)
    return state ^ (state >> _WORD(31))


@kernel
def shuffle(order: Pointer, rows: Pointer, size: int, key: Any) -> None:
    """Writes `rows` in that key's order. `order` has room for four times as many.

    The ranks are evenly spread, so a bucket for each leaves an insertion sort almost nothing to do.
    """
    ranks, entries, ends = at(order, size), at(order, 2 * size), at(order, 3 * size)
    for place in range(size):
        ranks[place], ends[place] = _scrambled(_scrambled(_HALF(place), _HALF(key)), _HALF(key >> _WORD(32))), 0
    for place in range(size):
        ends[(ranks[place] * size) >> 32] += 1
    for bucket in range(1, size):
        ends[bucket] += ends[bucket - 1]
    for place in range(size):
        bucket = (ranks[place] * size) >> 32
        ends[bucket] -= 1
        entries[ends[bucket]] = ranks[place] << 31 | place
    for done in range(1, size):
        entry, place = entries[done], done
        while place and entries[place - 1] > entry:
            entries[place] = entries[place - 1]
            place -= 1
        entries[place] = entry
    for place in range(size):
        order[place] = rows[entries[place] & (2**31 - 1)]


@inlined
def _scrambled(value: Any, word: Any) -> Any:
    value = _HALF(value + word)
    value = _HALF((value ^ (value >> _HALF(16))) * _HALF(0x85EBCA6B))
    value = _HALF((value ^ (value >> _HALF(13))) * _HALF(0xC2B2AE35))
    return _HALF(value ^ (value >> _HALF(16)))
