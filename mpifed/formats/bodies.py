"""The rows below a table's header, as text in memory or as bytes that stay in their file."""

import io
import mmap
import re
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import IO

import numpy as np

from mpifed.errors import reading_file
from mpifed.formats.compression import is_compressed
from mpifed.formats.text import decoded

LARGE = 2**20
"""With fewer bytes than this, a table is read before a quicker way has been set up."""
_FIRST_LINES = 200
_LAST_BYTES = 2**20
_BYTES_AT_ONCE = 2**18
_LINE_END = re.compile(rb"\r\n?|\n")


class TextBody:
    """Rows as text, in which each line ends in a newline."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.start = text
        """At least the first lines."""
        self.end = text
        """At least the last lines."""
        self.size = len(text)

    def __contains__(self, part: str) -> bool:
        return part in self.text

    def count(self, character: str) -> int:
        return self.text.count(character)

    def for_pandas(self) -> tuple[Path | IO[bytes], int]:
        """Return something that pandas can read, and the number of lines that it must skip there."""
        return io.BytesIO(self.text.encode()), 0


class MappedFile:
    """A large file. To decode it would take as long as to parse it, which rows of ASCII without quotes are spared."""

    def __init__(self, path: Path, content: mmap.mmap) -> None:
        self.path = path
        self.content = content
        self.line_starts = [0, *(end.end() for end in islice(_LINE_END.finditer(content), _FIRST_LINES))]

    @classmethod
    def of(cls, path: Path) -> "MappedFile | None":
        """Return the file, if it is large and not compressed."""
        if not path.is_file() or path.stat().st_size <= LARGE:
            return None
        with reading_file(path, f"Cannot read {path}", "Name a readable file."), path.open("rb") as file:
            content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        return None if is_compressed(content[:16]) or content.find(b"\0") >= 0 else cls(path, content)

    def first_lines(self) -> str:
        return decoded(self.content[: self.line_starts[-1]], self.path)

    def body_after(self, lines: int) -> "MappedBody | None":
        """Return the rest of the file, if it is as plain as that."""
        if lines >= len(self.line_starts) - 1:
            return None
        start = self.line_starts[lines]
        is_plain = self.content.find(b'"', start) < 0 and np.frombuffer(self.content, np.uint8)[start:].max() < 128
        return MappedBody(self, lines) if is_plain else None


class MappedBody:
    """What `TextBody` is, for the rows of a `MappedFile`. They are decoded only if `text` is asked for."""

    def __init__(self, file: MappedFile, skipped_lines: int) -> None:
        self._file = file
        self._skipped_lines = skipped_lines
        self._offset = file.line_starts[skipped_lines]
        content = file.content
        self.size = len(content) - self._offset
        self.start = self._decoded(self._offset, file.line_starts[-1])
        before_the_end = max(len(content) - _LAST_BYTES, self._offset)
        self.end = self._decoded(max(content.rfind(b"\n", 0, before_the_end) + 1, self._offset), len(content))

    @cached_property
    def text(self) -> str:
        return self._decoded(self._offset, len(self._file.content))

    def __contains__(self, part: str) -> bool:
        """A line's end is ignored, since the file may write it otherwise."""
        return self._file.content.find(part.rstrip("\n").encode(), self._offset) >= 0

    def count(self, character: str) -> int:
        content = np.frombuffer(self._file.content, np.uint8)
        starts = range(self._offset, len(content), _BYTES_AT_ONCE)
        count = sum(np.count_nonzero(content[start : start + _BYTES_AT_ONCE] == ord(character)) for start in starts)
        lacks_last_newline = character == "\n" and content[-1] != ord("\n")
        return int(count + lacks_last_newline)

    def for_pandas(self) -> tuple[Path | IO[bytes], int]:
        return self._file.path, self._skipped_lines

    def _decoded(self, start: int, end: int) -> str:
        text = decoded(self._file.content[start:end], self._file.path)
        return text if text.endswith("\n") else text + "\n"


Body = TextBody | MappedBody
