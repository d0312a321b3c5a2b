"""A SHA-256 of an HDF5 file, kept in the file's first bytes, which HDF5 leaves to the user."""

import hashlib
import os
from pathlib import Path

USER_BLOCK_BYTES = 512


def write_checksum(path: Path) -> None:
    """Put the checksum into a finished file, and wait until all of it is on disk."""
    checksum = _checksum(path)
    with path.open("r+b") as stream:
        stream.write(checksum)
        stream.flush()
        os.fsync(stream.fileno())


def matches_checksum(path: Path) -> bool:
    with path.open("rb") as stream:
        return stream.read(USER_BLOCK_BYTES) == _checksum(path)


def _checksum(path: Path) -> bytes:
    """Return the user block that belongs to the rest of the file."""
    with path.open("rb") as stream:
        stream.seek(USER_BLOCK_BYTES)
        digest = hashlib.file_digest(stream, "sha256").hexdigest()
    return f"sha256 {digest}\n".encode().ljust(USER_BLOCK_BYTES, b"\0")
