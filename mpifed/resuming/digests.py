"""SHA-256 digests, as hexadecimal text."""

import hashlib
from collections.abc import Iterable
from pathlib import Path


def sha256_of(contents: Iterable[bytes | memoryview]) -> str:
    digest = hashlib.sha256()
    for content in contents:
        digest.update(content)
    return digest.hexdigest()


def sha256_of_file(path: str | Path) -> str:
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
