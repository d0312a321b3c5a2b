"""Users' files as text, whatever program saved them."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from bs4.dammit import UnicodeDammit

from mpifed.errors import BadInput
from mpifed.ragged import Array

_SHORT_TEXT = 256
_FEW_CHARACTERS = 2**24


def existing(path: str | Path) -> Path:
    path = Path(path)
    if not path.exists():
        raise BadInput(f"{path} does not exist. Check the path and any $VARIABLES in it.")
    return path


def read_text(path: str | Path) -> str:
    """Return the file's text, with every line ending as a newline."""
    try:
        content = existing(path).read_bytes()
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}. Name a readable file.") from None
    # A byte order mark decides, and otherwise the first encoding that fits. Any other would be a guess.
    found = UnicodeDammit(content or b"\n", user_encodings=["utf-8", "windows-1252"])
    is_known = str(found.original_encoding).startswith(("utf-", "windows-1252"))
    decoded = found.unicode_markup or ""
    if not is_known or found.contains_replacement_characters or "\0" in decoded:
        raise BadInput(f"{path} is not text in UTF-8, UTF-16, UTF-32 or Windows-1252. Save it as UTF-8.")
    return decoded.replace("\r\n", "\n").replace("\r", "\n")


def text_array(texts: Sequence[str]) -> Array:
    """Return texts as an array. It holds Python's strings where padding each to the longest would waste memory."""
    lengths = list(map(len, texts))
    longest = max(lengths, default=0)
    is_wasteful = longest > _SHORT_TEXT and len(texts) * longest > max(_FEW_CHARACTERS, 8 * sum(lengths))
    return np.array(texts, object if is_wasteful else str)
