"""Knowing a sample by its content, so that one that has trained a model is never taken for a new one.

An identity is 64 bits: 56 of the inputs, and 8 of the label. It does not depend on the sample's place in its file, the
file's format, the categories of other rows, the tokenizer, the padding or `run.dtype`. A table's columns must be read
in the model's order. Checkpoints hold identities, so their definition never changes.
"""

import hashlib
import math
import zlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from mpifed.data.labels.targets import Targets
from mpifed.data.sparse import SparseRows
from mpifed.formats.sheet import column_key
from mpifed.ragged import Array
from mpifed.randomness import derive

_LABEL_BITS = 8
_VALUES_AT_ONCE = 2**20
_STANDARD_ERRORS = 4
_FEW_REPEATS = 0.1
"""With no more than this share of repeated samples, a match is taken for the sample itself."""

_Fields = Sequence[tuple[str, Sequence[int], str]]


def identities(input_hashes: Array, targets: Targets) -> Array:
    """Return each sample's identity, from the result of `hash_numbers` or `hash_texts`."""
    of_inputs = derive(input_hashes, 0) << _LABEL_BITS
    of_labels = _hash_labels(targets) % 2**_LABEL_BITS
    return np.asarray(of_inputs | of_labels)


def hash_numbers(x: Array | SparseRows, fields: _Fields, encoding: Mapping[str, Any]) -> Array:
    """Return a hash of each sample's inputs. It is a weighted sum of their bits, so zeros add nothing to it."""
    x = x.reshape(len(x), -1)
    weights = _column_weights(x.shape[1], fields, encoding)
    if isinstance(x, SparseRows):
        return np.concatenate([piece.row_sums(_float_bits(piece.values) * weights[piece.columns]) for piece in x.cut()])
    step = max(_VALUES_AT_ONCE // x.shape[1], 1)
    return np.concatenate([_float_bits(x[first : first + step]) @ weights for first in range(0, len(x), step)])


def hash_texts(texts: Iterable[str]) -> Array:
    digests = (hashlib.blake2b(text.strip().encode(errors="replace"), digest_size=8).digest() for text in texts)
    return np.frombuffer(b"".join(digests), "<u8")


def inputs_of(samples: Array) -> Array:
    """Return the identities without their labels' bits."""
    return np.asarray(samples >> _LABEL_BITS)


def digest_of(samples: Array) -> str:
    """Return a digest of the samples' inputs that does not depend on their order."""
    return f"{int(inputs_of(samples).sum()):016x}"


def same_inputs(samples: Array, known: Array) -> Array:
    """Mark those of `samples` that have the inputs of one of `known`."""
    return np.isin(inputs_of(samples), inputs_of(known))


def copies_among(samples: Array, known: Array) -> Array:
    """Mark those of `samples` that are `known` ones again.

    Where inputs take few values, new samples match by chance too, so a match alone is not enough there.
    """
    matches = same_inputs(samples, known)
    if _repeated_share(known) <= _FEW_REPEATS:
        return matches
    paired = paired_off(samples, known)
    if paired.sum() == len(known):
        return paired
    return matches & is_beyond_chance(int(matches.sum()), len(samples), known)


def paired_off(samples: Array, known: Array) -> Array:
    """Mark samples that equal one of `known`, each of which marks at most one."""
    known = np.sort(known)
    order = np.argsort(samples, kind="stable")
    ordered = samples[order]
    earlier_equals = np.arange(len(ordered)) - np.searchsorted(ordered, ordered)
    partners = np.searchsorted(known, ordered, "right") - np.searchsorted(known, ordered)
    marked = np.empty(len(samples), bool)
    marked[order] = earlier_equals < partners
    return marked


def is_beyond_chance(matches: int, samples: int, known: Array) -> bool:
    """Tell whether more of some samples match `known` than new ones would.

    A new sample matches about as often as one of `known` matches another, which is the Good-Turing estimate.
    """
    chance = _repeated_share(known)
    variance = samples * chance * (1 - chance) * (1 + 2 * samples / max(len(known), 1))
    return matches > samples * chance + _STANDARD_ERRORS * math.sqrt(variance)


def _repeated_share(samples: Array) -> float:
    _, counts = np.unique(inputs_of(samples), return_counts=True)
    return float(counts[counts > 1].sum() / max(len(samples), 1))


def _column_weights(width: int, fields: _Fields, encoding: Mapping[str, Any]) -> Array:
    """Return an odd weight for each column: for numbers by their place in their input, and for one-hot ones by name."""
    is_one_hot = np.array(encoding.get("one_hot") or [False] * width)
    sizes = {name: math.prod(shape) for name, shape, _ in fields} or {"": width - is_one_hot.sum()}
    keys = _hash_words(sizes).tolist()
    by_place = [derive(key, np.arange(size)) for key, size in zip(keys, sizes.values(), strict=True)]
    one_hot_names = [column_key(encoding["columns"][place]) for place in np.flatnonzero(is_one_hot)]

    weights = np.empty(width, np.uint64)
    weights[~is_one_hot] = np.concatenate(by_place)
    weights[is_one_hot] = _hash_words(one_hot_names)
    return weights | 1


def _float_bits(values: Array) -> Array:
    """Return each value's bits as a float32, with one pattern for both zeros and one for every NaN."""
    with np.errstate(over="ignore"):
        single = values.astype(np.float32) + np.float32(0)  # The sum makes -0 into 0.
    single[np.isnan(single)] = np.inf
    return single.view(np.uint32).astype(np.uint64)


def _hash_labels(targets: Targets) -> Array:
    if targets.task == "tokens":  # Their numbers depend on the vocabulary.
        return np.zeros(len(targets.y), np.uint64)
    first_targets = targets.y.reshape(len(targets.y), -1)[:, 0]
    return np.asarray(derive(_float_bits(first_targets), 0))


def _hash_words(words: Iterable[str]) -> Array:
    checksums = np.array([zlib.crc32(word.encode(errors="replace")) for word in words], np.uint64)
    return np.asarray(derive(0, checksums))
