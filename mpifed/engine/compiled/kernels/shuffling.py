"""`randomness.derive` and `randomness.shuffles` once more, for the kernels. Their results are the same."""

from typing import Any

from numpy import uint32, uint64

from mpifed.engine.compiled.kernels.vectors import Pointer, at, inlined, kernel

_PLACE_BITS = 31
_PLACE_MASK = 2**_PLACE_BITS - 1


@inlined
def derive(key: Any, part: int) -> Any:
    """Fold a whole number into a key, with SplitMix64's mixer."""
    state = uint64(key) + uint64(part + 1) * uint64(0x9E3779B97F4A7C15)
    state = (state ^ (state >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> uint64(27))) * uint64(0x94D049BB133111EB)
    return state ^ (state >> uint64(31))


@kernel
def shuffle(order: Pointer, rows: Pointer, size: int, key: Any) -> None:
    """Write `rows` to `order`, sorted by a hash of their place and the key. `order` has room for four times as many.

    The hashes are evenly spread. So a counting sort into `size` buckets leaves an insertion sort almost nothing to do.
    """
    hashes = at(order, size)
    entries = at(order, 2 * size)
    bucket_ends = at(order, 3 * size)
    low_word = uint32(key)
    high_word = uint32(key >> uint64(32))
    for place in range(size):
        hashes[place] = _scrambled(_scrambled(uint32(place), low_word), high_word)
        bucket_ends[place] = 0

    # The counting sort. An entry holds a hash in its high bits, and its place in the low ones.
    for place in range(size):
        bucket = (hashes[place] * size) >> 32
        bucket_ends[bucket] += 1
    for bucket in range(1, size):
        bucket_ends[bucket] += bucket_ends[bucket - 1]
    for place in range(size):
        bucket = (hashes[place] * size) >> 32
        bucket_ends[bucket] -= 1
        entries[bucket_ends[bucket]] = hashes[place] << _PLACE_BITS | place

    # The insertion sort.
    for done in range(1, size):
        entry = entries[done]
        gap = done
        while gap and entries[gap - 1] > entry:
            entries[gap] = entries[gap - 1]
            gap -= 1
        entries[gap] = entry

    for i in range(size):
        order[i] = rows[entries[i] & _PLACE_MASK]


@inlined
def _scrambled(value: Any, word: Any) -> Any:
    """Return MurmurHash3's finalizer of value + word, which is one-to-one on 32 bits."""
    value = uint32(value + word)
    value = uint32((value ^ (value >> uint32(16))) * uint32(0x85EBCA6B))
    value = uint32((value ^ (value >> uint32(13))) * uint32(0xC2B2AE35))
    return uint32(value ^ (value >> uint32(16)))
