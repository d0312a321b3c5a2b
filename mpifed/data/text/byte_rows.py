"""Texts as rows of bytes, for finding windows that overlap. Tokens would not do: a shifted text splits elsewhere."""

import zlib
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from mpifed.ragged import Array


def byte_rows(texts: Sequence[str]) -> Array | None:
    """Return a byte for each character of each text, or else for each word, if most texts have equally many."""
    if length := _usual_length([len(text) for text in texts]):
        return _rows(texts, length, _character_bytes)
    if length := _usual_length([len(text.split()) for text in texts]):
        return _rows(texts, length, _word_bytes)
    return None


def _usual_length(lengths: Sequence[int]) -> int | None:
    if not lengths:
        return None
    length, count = Counter(lengths).most_common(1)[0]
    return length if length > 1 and 2 * count > len(lengths) else None


def _rows(texts: Sequence[str], length: int, as_bytes: Callable[[str], bytes]) -> Array:
    rows = b"".join(as_bytes(text)[:length].ljust(length, b"\0") for text in texts)
    return np.frombuffer(rows, np.uint8).reshape(-1, length)


def _character_bytes(text: str) -> bytes:
    """Return the lowest byte of each character's code point."""
    return text.encode("utf-32-le", "replace")[::4]


def _word_bytes(text: str) -> bytes:
    return bytes(zlib.crc32(word.encode(errors="replace")) % 256 for word in text.split())
