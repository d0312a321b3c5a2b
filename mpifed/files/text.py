"""Users' files as text, whatever program saved them."""

from pathlib import Path

from bs4.dammit import UnicodeDammit

from mpifed.errors import BadInput


def existing(path: str | Path) -> Path:
    path = Path(path)
    if not path.exists():
        raise BadInput(f"{path} does not exist. Check the path and any $VARIABLES in it.")
    return path


def read_text(path: str | Path) -> str:
    """The file's text, with every line ending as a newline."""
    try:
        content = existing(path).read_bytes()
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}. Name a readable file.") from None
    # A byte order mark decides, and otherwise the first encoding that fits.
    decoded = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"]).unicode_markup if content else ""
    if decoded is None or "\0" in decoded:
        raise BadInput(f"{path} is not text in a known encoding. Save it as UTF-8.")
    return decoded.replace("\r\n", "\n").replace("\r", "\n")
