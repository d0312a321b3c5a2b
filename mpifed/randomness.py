"""Keyed randomness: a draw is a hash of what it is for, never of what was drawn before.

So there is no generator to checkpoint, ranks agree without messages, and two algorithms
run with one seed meet the same clients, delays and batches.
"""

import pickle
import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import Any

import numpy as np

from mpifed import ragged
from mpifed.ragged import Array

_WORD = 2**64 - 1


class Purpose(IntEnum):
    """Stored runs resume with these numbers, so they never change."""

    PARTITION = 1
    HOLD_OUT = 2
    MODEL = 3
    STEP_SECONDS = 4
    UPLINK = 5
    DOWNLINK = 6
    LATENCY = 7
    COHORT = 8
    JOB = 9
    AMOUNT = 10
    JITTER = 11
    DROPOUT = 12
    SHUFFLE = 13
    BATCH = 14
    AUGMENT = 15
    PERSONAL = 16
    OPTIMA = 17
    ALGORITHM = 18
    NOISE = 19
    COMPRESSION = 20
    BYZANTINE = 21
    RULE = 22
    COMPUTE_WATTS = 23
    RADIO_WATTS = 24
    UNSEEN = 25


def derive(key: int | Array, *parts: int | Array) -> Any:
    """Fold whole numbers into a 64-bit key with SplitMix64's mixer. Arrays broadcast."""
    state: Any = key
    for part in parts:
        word = part.astype(np.uint64) if isinstance(part, np.ndarray) else int(part)
        state = (state + (((word + 1) * 0x9E3779B97F4A7C15) & _WORD)) & _WORD
        state = ((state ^ (state >> 30)) * 0xBF58476D1CE4E5B9) & _WORD
        state = ((state ^ (state >> 27)) * 0x94D049BB133111EB) & _WORD
        state = state ^ (state >> 31)
    return state


def uniform(keys: Array) -> Array:
    """One value a key, strictly between 0 and 1."""
    return ((keys >> 12) + 0.5) * 2.0**-52


def normal(keys: Array) -> Array:
    radius = np.sqrt(-2 * np.log(uniform(keys)))
    return np.asarray(radius * np.cos(2 * np.pi * uniform(derive(keys, 0))))


def integers(keys: Array, count: int) -> Array:
    """One of 0 .. count - 1 a key."""
    return (keys % count).astype(np.int64)


def generator(key: int) -> np.random.RandomState:
    """For draws that every rank makes whole. NumPy promises that this class's streams never change."""
    return np.random.RandomState(np.random.PCG64(key))


def shuffles(keys: Array, sizes: Array) -> Array:
    """A permutation of range(size) for each key, laid end to end."""
    # Every step is one-to-one on 32 bits, so there are no ties for the sort to break.
    places = ragged.positions(sizes)
    scrambled = places.astype(np.uint32)
    for word in (keys, keys >> 32):
        scrambled += np.repeat(word.astype(np.uint32), sizes)
        scrambled ^= scrambled >> 16
        scrambled *= 0x85EBCA6B
        scrambled ^= scrambled >> 13
        scrambled *= 0xC2B2AE35
        scrambled ^= scrambled >> 16
    ranks, place_bits = (ragged.owners(sizes) << 32) | scrambled, int(sizes.max(initial=0)).bit_length()
    if len(sizes).bit_length() + 32 + place_bits > 63:
        return np.asarray(places[np.argsort(ranks)])
    # Sorting is three times as fast as argsort, so each place rides along in the low bits.
    return np.asarray(np.sort((ranks << place_bits) | places) & ((1 << place_bits) - 1))


def _torch_generators() -> list[Any]:
    """The CPU's, and that of the current accelerator if it is in use."""
    if not (torch := sys.modules.get("torch")):
        return []
    in_use = [backend for backend in (torch.cuda, torch.xpu) if backend.is_initialized()]
    return [torch.default_generator, *(backend.default_generators[backend.current_device()] for backend in in_use)]


def seed_globals(key: int) -> None:
    """Seed the generators that users' code draws from."""
    random.seed(key)
    np.random.seed(key % 2**32)  # noqa: NPY002
    for stream in _torch_generators():
        stream.manual_seed(key)


def global_state(with_torch: bool = True) -> object:
    """Changes whenever one of those generators is drawn from."""
    states = [stream.get_state().numpy().tobytes() for stream in _torch_generators() if with_torch]
    return random.getstate(), pickle.dumps(np.random.get_state()), states  # noqa: NPY002


@contextmanager
def streams_set_aside() -> Iterator[None]:
    """Whatever is drawn or seeded within, the global generators go on afterwards from where they were."""
    python_state, numpy_state = random.getstate(), np.random.get_state()  # noqa: NPY002
    torch_states = [(stream, stream.get_state()) for stream in _torch_generators()]
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)  # noqa: NPY002
        for stream, state in torch_states:
            stream.set_state(state)


@contextmanager
def seeded_globally(key: int) -> Iterator[None]:
    """`seed_globals` for a while."""
    with streams_set_aside():
        seed_globals(key)
        yield
