"""Users' files as text, whatever program saved them."""

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from bs4.dammit import EncodingDetector, UnicodeDammit

from mpifed.errors import BadInput
from mpifed.formats.compression import unpacked
from mpifed.ragged import Array

_SHORT_TEXT = 256
_FEW_CHARACTERS = 2**24


def existing(path: str | Path) -> Path:
    path = Path(path)
    if not path.exists():
        raise BadInput(f"{path} does not exist. Check the path and any $VARIABLES in it.")
    return path


def read_text(path: str | Path) -> str:
    """Return the text of a file, which may be compressed, with every line ending as a newline."""
    with unpacked(existing(path)) as stream:
        content = stream.read()
    return decoded(content, path)


def decoded(content: bytes, path: str | Path) -> str:
    """Do what `read_text` does, for bytes of that file."""
    # A byte order mark decides, and otherwise the first encoding that fits. Any other would be a guess.
    found = UnicodeDammit(content or b"\n", user_encodings=["utf-8", "windows-1252"])
    is_known = str(found.original_encoding).startswith(("utf-", "windows-1252"))
    text = found.unicode_markup or ""
    if not is_known or found.contains_replacement_characters or "\0" in text:
        raise BadInput(f"{path} is not text in UTF-8, UTF-16, UTF-32 or Windows-1252. Save it as UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


@contextmanager
def streamed_text(path: Path) -> Iterator[io.TextIOWrapper]:
    """Open a file that may be too large for `read_text`. Without a byte order mark, only its ASCII is to be trusted."""
    with unpacked(existing(path)) as stream:
        start = stream.peek(4)
        unmarked, encoding = EncodingDetector.strip_byte_order_mark(start)
        stream.read(len(start) - len(unmarked))
        yield io.TextIOWrapper(stream, encoding or "utf-8", errors="replace")


def first_text(start: bytes) -> str:
    """Return the text of a file's first bytes, which may end within a character."""
    unmarked, encoding = EncodingDetector.strip_byte_order_mark(start)
    return io.TextIOWrapper(io.BytesIO(unmarked), encoding or "utf-8", errors="replace").read()


def text_array(texts: Sequence[str], chosen: Array | slice = slice(None)) -> Array:
    """Return the chosen texts as an array. It holds Python's strings where padding each would waste memory."""
    lengths = np.fromiter(map(len, texts), np.int64, len(texts))[chosen]
    longest = lengths.max(initial=0)
    is_wasteful = longest > _SHORT_TEXT and len(lengths) * longest > max(_FEW_CHARACTERS, 8 * lengths.sum())
    return np.array(texts, object if is_wasteful else str)[chosen]
