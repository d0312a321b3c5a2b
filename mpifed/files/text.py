"""Users' files as text, whatever program saved them."""

from pathlib import Path

from charset_normalizer import from_bytes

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
    decoded = from_bytes(content, cp_isolation=["utf_8", "utf_16", "utf_32", "cp1252"], threshold=10).best()
    if decoded is None or "\0" in str(decoded):
        raise BadInput(f"{path} is not text in a known encoding. Save it as UTF-8.")
    return str(decoded).replace("\r\n", "\n").replace("\r", "\n")
