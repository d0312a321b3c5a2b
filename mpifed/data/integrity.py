"""Checksums of a cache entry. There is one for each stretch of a file, so that ranks can share the checking."""

import json
import zlib
from pathlib import Path

from mpifed.errors import BadInput, Unreadable, reading_file

_CHECKSUMS = "checksums.json"
_STRETCH_BYTES = 2**22


def seal(entry: Path) -> None:
    """Write the checksums of the entry's files."""
    stretches = [
        (file.name, start, _checksum(file, start))
        for file in sorted(entry.iterdir())
        for start in range(0, file.stat().st_size, _STRETCH_BYTES)
    ]
    (entry / _CHECKSUMS).write_text(json.dumps(stretches))


def is_intact(entry: Path, share: int, shares: int) -> bool:
    """Check one of `shares` equal shares of the entry. A fault of the machine is raised, since it is no damage."""
    try:
        with reading_file(entry, "", ""):
            stretches = json.loads((entry / _CHECKSUMS).read_text())[share::shares]
            return all(_checksum(entry / name, start) == checksum for name, start, checksum in stretches)
    except Unreadable:
        raise
    except BadInput:
        return False


def copy_id(entry: Path) -> tuple[int, int] | None:
    """Return what tells an entry from its copies on other disks, and from one that has taken its place."""
    try:
        status = entry.stat()
    except FileNotFoundError:
        return None
    return status.st_ino, status.st_ctime_ns


def _checksum(file: Path, start: int) -> int:
    with file.open("rb") as stream:
        stream.seek(start)
        return zlib.crc32(stream.read(_STRETCH_BYTES))
