"""Texts as rows in which sliding windows show. Their tokens may hide them: a shifted text splits in other places."""

import zlib
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from mpifed.data.samples import Samples
from mpifed.ragged import Array


@dataclass(frozen=True)
class TextSamples(Samples):
    contents: Array = field(kw_only=True)
    """A hash of each whole text."""
    spelling: Array | None = None
    """A byte for each character or word of a text, if most texts have equally many."""


def spellings(texts: Sequence[str]) -> Array | None:
    splitters: tuple[Callable[[str], Sequence[str]], ...] = (str, str.split)
    for split in splitters:
        for length, count in Counter(len(split(text)) for text in texts).most_common(1):
            if length > 1 and 2 * count > len(texts):
                rows = b"".join(_as_bytes(split(text)[:length]).ljust(length, b"\0") for text in texts)
                return np.frombuffer(rows, np.uint8).reshape(-1, length)
    return None


def spelling_of(portions: Sequence[Samples]) -> Array | None:
    found = [samples.spelling for samples in portions if isinstance(samples, TextSamples)]
    pieces = [piece for piece in found if piece is not None]
    return np.concatenate(pieces) if len(pieces) == len(portions) else None


def _as_bytes(pieces: Sequence[str]) -> bytes:
    if isinstance(pieces, str):
        return pieces.encode("utf-32-le", "replace")[::4]
    return bytes(zlib.crc32(word.encode(errors="replace")) % 256 for word in pieces)
