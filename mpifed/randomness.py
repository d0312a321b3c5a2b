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

_64_BITS = 2**64 - 1


class Purpose(IntEnum):
    """What a draw is for. Stored runs resume with these numbers, so they never change."""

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
    EDGE = 31
    CLUSTER = 32
    TRANSFORM = 40
    LEVEL = 50
    CHANNELS = 51


def derive(key: int | Array, *parts: int | Array) -> Any:
    """Return the 64-bit key that follows from a key and some whole numbers, such as a purpose, a round and a client.

    Arrays broadcast. Each number is folded in by the mixer of SplitMix64 (Steele, Lea and Flood, 2014, "Fast Splittable
    Pseudorandom Number Generators").
    """
    state: Any = key
    for part in parts:
        word = part.astype(np.uint64) if isinstance(part, np.ndarray) else int(part)
        state = (state + (((word + 1) * 0x9E3779B97F4A7C15) & _64_BITS)) & _64_BITS
        state = ((state ^ (state >> 30)) * 0xBF58476D1CE4E5B9) & _64_BITS
        state = ((state ^ (state >> 27)) * 0x94D049BB133111EB) & _64_BITS
        state = state ^ (state >> 31)
    return state


def uniform(keys: Array) -> Array:
    """Return a uniform value for each key, strictly between 0 and 1, from its top 52 bits."""
    return ((keys >> 12) + 0.5) * 2.0**-52


def normal(keys: Array) -> Array:
    """Return a standard normal value for each key, by the Box-Muller transform."""
    radius = np.sqrt(-2 * np.log(uniform(keys)))
    angle = 2 * np.pi * uniform(derive(keys, 0))
    return np.asarray(radius * np.cos(angle))


def integers(keys: Array, count: int) -> Array:
    """Return a whole number from 0 to count - 1 for each key."""
    return (keys % count).astype(np.int64)


def generator(key: int) -> np.random.RandomState:
    """Return a generator, for many draws from one key. NumPy promises that this class's streams never change."""
    return np.random.RandomState(np.random.PCG64(key))


def shuffles(keys: Array, sizes: Array) -> Array:
    """Return a permutation of range(size) for each key, laid end to end.

    The places are sorted by their hash: MurmurHash3's finalizer, once with each half of the key. Every step of it is
    one-to-one on 32 bits, so there are no ties for the sort to break.
    """
    places = ragged.positions(sizes)
    hashes = places.astype(np.uint32)
    for word in (keys, keys >> 32):
        hashes += np.repeat(word.astype(np.uint32), sizes)
        hashes ^= hashes >> 16
        hashes *= 0x85EBCA6B
        hashes ^= hashes >> 13
        hashes *= 0xC2B2AE35
        hashes ^= hashes >> 16
    sort_keys = (ragged.owners(sizes) << 32) | hashes
    place_bits = int(sizes.max(initial=0)).bit_length()
    if len(sizes).bit_length() + 32 + place_bits > 63:
        return np.asarray(places[np.argsort(sort_keys)])
    # Sorting is three times as fast as argsort, so each place rides along in the low bits.
    entries = np.sort((sort_keys << place_bits) | places)
    return np.asarray(entries & ((1 << place_bits) - 1))


def _torch_generators() -> list[Any]:
    """Return torch's generator for the CPU, and that of the accelerator in use. This never imports torch."""
    torch = sys.modules.get("torch")
    if torch is None:
        return []
    generators = [torch.default_generator]
    for backend in (torch.cuda, torch.xpu):
        if backend.is_initialized():
            generators.append(backend.default_generators[backend.current_device()])
    return generators


def seed_globals(key: int) -> None:
    """Seed the global generators of Python, NumPy and torch, which users' code draws from."""
    random.seed(key)
    np.random.seed(key % 2**32)  # noqa: NPY002
    for stream in _torch_generators():
        stream.manual_seed(key)


def global_state(with_torch: bool = True) -> object:
    """Return a value that changes whenever one of the global generators is drawn from."""
    numpy_state = pickle.dumps(np.random.get_state())  # noqa: NPY002
    streams = _torch_generators() if with_torch else []
    torch_states = [stream.get_state().numpy().tobytes() for stream in streams]
    return random.getstate(), numpy_state, torch_states


@contextmanager
def streams_set_aside() -> Iterator[None]:
    """Put the global generators back afterwards to where they were, whatever is drawn or seeded within."""
    python_state = random.getstate()
    numpy_state = np.random.get_state()  # noqa: NPY002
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
    """Seed the global generators for the code within, and put them back afterwards."""
    with streams_set_aside():
        seed_globals(key)
        yield
