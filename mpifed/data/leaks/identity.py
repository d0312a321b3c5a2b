"""Knowing a sample by its content, so that one that has trained a model is never taken for a new one.

An identity is 64 bits: 56 of the inputs, and 8 of the label. It does not depend on the sample's place in its file, the
file's format, the categories of other rows, the tokenizer, the padding or `run.dtype`. A table's columns must be read
in the model's order. Checkpoints hold identities, so the recipe never changes.
"""

import hashlib
import math
import zlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from mpifed.data.labels.targets import Targets
from mpifed.formats.sheet import column_key
from mpifed.ragged import Array
from mpifed.randomness import derive

_LABEL_BITS = 8
_VALUES_AT_ONCE = 2**20
_STANDARD_ERRORS = 4
_FEW_REPEATS = 0.1
"""With no more than this share of repeated samples, a match is taken for the sample itself."""

Fields = Sequence[tuple[str, Sequence[int], str]]


def identities(contents: Array, targets: Targets) -> Array:
    return np.asarray(derive(contents, 0) << _LABEL_BITS | _of_labels(targets) % 2**_LABEL_BITS)


def of_numbers(x: Array, fields: Fields, encoding: Mapping[str, Any]) -> Array:
    """A hash of each sample's inputs, to which zeros add nothing."""
    x = x.reshape(len(x), -1)
    weights = _column_weights(x.shape[1], fields, encoding)
    rows = max(_VALUES_AT_ONCE // x.shape[1], 1)
    return np.concatenate([_bits(x[first : first + rows]) @ weights for first in range(0, len(x), rows)])


def of_texts(texts: Iterable[str]) -> Array:
    digests = (hashlib.blake2b(text.strip().encode(errors="replace"), digest_size=8).digest() for text in texts)
    return np.frombuffer(b"".join(digests), "<u8")


def digest_of(samples: Array) -> str:
    """Of their inputs, in any order."""
    return f"{int(inputs_of(samples).sum()):016x}"


def same_inputs(samples: Array, known: Array) -> Array:
    """Which of `samples` have the inputs of one of `known`."""
    return np.isin(inputs_of(samples), inputs_of(known))


def inputs_of(samples: Array) -> Array:
    """Identities without the labels."""
    return np.asarray(samples >> _LABEL_BITS)


def copies_among(samples: Array, known: Array) -> Array:
    """Which of `samples` are those of `known` again. Where inputs take few values, new samples match by chance too."""
    matches = same_inputs(samples, known)
    if _repeated_share(known) <= _FEW_REPEATS:
        return matches
    counted_off = paired_off(samples, known)
    if counted_off.sum() == len(known):
        return counted_off
    return matches & is_beyond_chance(int(matches.sum()), len(samples), known)


def paired_off(samples: Array, known: Array) -> Array:
    """Each of `known` marks one equal sample, at most."""
    order, known = np.argsort(samples, kind="stable"), np.sort(known)
    ordered = samples[order]
    earlier_equals = np.arange(len(ordered)) - np.searchsorted(ordered, ordered)
    partners = np.searchsorted(known, ordered, "right") - np.searchsorted(known, ordered)
    marked = np.empty(len(samples), bool)
    marked[order] = earlier_equals < partners
    return marked


def is_beyond_chance(matches: int, samples: int, known: Array) -> bool:
    """A new sample matches about as often as one of `known` matches another (Good and Turing's estimate)."""
    chance = _repeated_share(known)
    variance = samples * chance * (1 - chance) * (1 + 2 * samples / max(len(known), 1))
    return matches > samples * chance + _STANDARD_ERRORS * math.sqrt(variance)


def _repeated_share(samples: Array) -> float:
    counts = np.unique(inputs_of(samples), return_counts=True)[1]
    return float(counts[counts > 1].sum() / max(len(samples), 1))


def _column_weights(width: int, fields: Fields, encoding: Mapping[str, Any]) -> Array:
    """Numbers go by their places within their input, and one-hot columns by their names."""
    is_one_hot = np.array(encoding.get("one_hot") or [False] * width)
    sizes = {name: math.prod(shape) for name, shape, _ in fields} or {"": width - is_one_hot.sum()}
    keys = _hashed(sizes).tolist()
    weights = np.empty(width, np.uint64)
    weights[~is_one_hot] = np.concatenate(
        [derive(key, np.arange(size)) for key, size in zip(keys, sizes.values(), strict=True)]
    )
    weights[is_one_hot] = _hashed(column_key(encoding["columns"][place]) for place in np.flatnonzero(is_one_hot))
    return weights | 1


def _bits(values: Array) -> Array:
    with np.errstate(over="ignore"):
        single = values.astype(np.float32) + np.float32(0)  # the sum makes -0 into 0
    single[np.isnan(single)] = np.inf
    return single.view(np.uint32).astype(np.uint64)


def _of_labels(targets: Targets) -> Array:
    if targets.task == "tokens":  # their numbers are the vocabulary's
        return np.zeros(len(targets.y), np.uint64)
    return np.asarray(derive(_bits(targets.y.reshape(len(targets.y), -1)[:, 0]), 0))


def _hashed(words: Iterable[str]) -> Array:
    return np.asarray(derive(0, np.array([zlib.crc32(word.encode(errors="replace")) for word in words], np.uint64)))
