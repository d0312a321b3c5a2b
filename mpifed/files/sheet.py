"""CSV files as spreadsheets save them.

The separator may be a comma, semicolon, tab or bar. Titles above the header, empty rows, empty
columns, padding and letter case are passed over. Decimal commas are read where they cannot be
thousands separators. Anything doubtful is refused by line.
"""

import contextlib
import csv
import io
import math
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from mpifed.errors import BadInput, abridged
from mpifed.files.text import read_text
from mpifed.ragged import Array

PLAIN_NUMBER = "Write a plain one there."
_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 50
_DECIMAL_COMMA = re.compile(r"[+-]?\d*,\d+([eE][+-]?\d+)?")
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")


def column_key(name: str) -> str:
    """What is left of a column's name when case and spacing are ignored."""
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


@dataclass(frozen=True)
class Cells:
    lines: Array
    numbers: Array
    text: dict[str, list[str]]


class Sheet:
    def __init__(self, path: str | Path, required: Sequence[str]) -> None:
        self.path = path
        self._lines = io.StringIO(unicodedata.normalize("NFC", read_text(path))).readlines()
        self._separator, self._header_line, self._header = self._find_header(required)
        self.columns = [name for name in self._header if name]
        self._keys = [column_key(name) for name in self._header]
        self._first_seen: dict[str, tuple[int, str]] = {}

    def __contains__(self, name: str) -> bool:
        return column_key(name) in self._keys

    def error(self, line: int, problem: str) -> BadInput:
        return BadInput(f"{self.path}, line {line}: {problem}")

    def read(
        self, numbers: Sequence[str], text: Sequence[str] = (), optional: Sequence[str] = (), cure: str = PLAIN_NUMBER
    ) -> Cells:
        """The `numbers` columns as a matrix, with NaN for an empty cell in an `optional` one. `cure` is for a word."""
        places = [self._place(name) for name in numbers]
        text_places = {name: self._place(name) for name in text}
        unnamed = [place for place, name in enumerate(self._header) if not name]
        lines, rows = [], []
        words: dict[str, list[str]] = {name: [] for name in text}
        for line, cells in self._rows(self._separator):
            if line <= self._header_line:
                continue
            cells = self._fitted(line, cells, unnamed, optional)
            lines.append(line)
            rows.append(self._numbers(line, [cells[place] for place in places], numbers, optional, cure))
            for name, place in text_places.items():
                if not cells[place].strip():
                    raise self.error(line, f"{name} is empty. Fill it in or remove the row.")
                words[name].append(cells[place].strip())
        if not rows:
            raise BadInput(f"{self.path} has no rows below its header. Add some.")
        self._check_decimal_marks()
        return Cells(np.array(lines), np.array(rows), words)

    def _rows(self, separator: str) -> Iterator[tuple[int, list[str]]]:
        reader = csv.reader(self._lines, delimiter=separator, skipinitialspace=True)
        try:
            for cells in reader:
                if any(cell.strip() for cell in cells):
                    yield reader.line_num, cells
        except csv.Error as error:
            raise self.error(reader.line_num, f"{error}. Look for a quote that is never closed.") from None

    def _top_rows(self, separator: str) -> Iterator[tuple[int, list[str]]]:
        with contextlib.suppress(BadInput):  # the wrong separator makes one oversized cell of a wide row
            yield from islice(self._rows(separator), _HEADER_WITHIN)

    def _find_header(self, required: Sequence[str]) -> tuple[str, int, list[str]]:
        """The row near the top that names the most required columns, and then the most columns."""
        wanted = {column_key(name) for name in required}
        candidates = [
            (separator, line, [cell.strip() for cell in cells])
            for separator in _SEPARATORS
            for line, cells in self._top_rows(separator)
        ]
        if not candidates:
            raise BadInput(f"{self.path} is empty. It needs a header with {abridged(required)}.")
        separator, line, header = max(
            candidates, key=lambda row: (len(wanted & set(map(column_key, row[2]))), len(row[2]))
        )
        if missing := [name for name in required if column_key(name) not in map(column_key, header)]:
            raise self.error(
                line, f"no column is named {abridged(missing)}. Add or rename it; found {abridged(header)}."
            )
        return separator, line, header

    def _place(self, name: str) -> int:
        if self._header.count(name) == 1:
            return self._header.index(name)
        if self._keys.count(column_key(name)) > 1:
            raise self.error(self._header_line, f"several columns are named {name}. Rename all but one.")
        return self._keys.index(column_key(name))

    def _fitted(self, line: int, cells: list[str], unnamed: list[int], optional: Sequence[str]) -> list[str]:
        width = len(self._header)
        lacking = set(self._keys[len(cells) :]) - {"", *optional}
        if lacking or any(cell.strip() for cell in cells[width:]):
            raise self.error(
                line,
                f"{len(cells)} values stand under a header of {len(self.columns)}. "
                "Give each column one value, and quote any that holds the separator.",
            )
        cells = cells + [""] * (width - len(cells))
        # An unnamed first column is the row index that pandas and R write.
        if stray := [place for place in unnamed if place and cells[place].strip()]:
            raise self.error(line, f"column {stray[0] + 1} has a value but no name. Name it in the header.")
        return cells

    def _numbers(self, line: int, cells: list[str], names: Sequence[str], optional: Sequence[str], cure: str) -> Array:
        joined = "".join(cells)
        if "." in joined and "point" not in self._first_seen:
            self._first_seen["point"] = (line, next(cell for cell in cells if "." in cell))
        try:
            row = np.array(cells, np.float64)
            if np.isfinite(row).all() and "_" not in joined:
                return row
        except ValueError:
            pass
        return np.array(
            [
                math.nan if name in optional and not cell.strip() else self._number(line, name, cell, cure)
                for name, cell in zip(names, cells, strict=True)
            ]
        )

    def _number(self, line: int, name: str, cell: str, cure: str) -> float:
        cell = cell.strip().replace("\N{MINUS SIGN}", "-")
        if _DECIMAL_COMMA.fullmatch(cell):
            mark = "doubtful comma" if _MAYBE_THOUSANDS.fullmatch(cell) else "comma"
            self._first_seen.setdefault(mark, (line, cell))
        if (value := as_number(cell)) is None:
            raise self.error(line, f"{name} is {cell[:40]!r}, not a finite number. {cure}")
        return value

    def _check_decimal_marks(self) -> None:
        seen = self._first_seen
        if "doubtful comma" in seen and "comma" not in seen:
            line, cell = seen["doubtful comma"]
            raise self.error(
                line, f"{cell!r} may be a decimal or thousands. Use decimal points and no thousands marks."
            )
        if "comma" in seen and "point" in seen:
            (line, cell), (other_line, other) = seen["comma"], seen["point"]
            raise self.error(
                line, f"{cell!r} has a comma, but {other!r} on line {other_line} a point. Use only points."
            )


def as_number(cell: str) -> float | None:
    """The finite number in a cell, with either decimal mark, if that is all it holds."""
    try:
        value = float(cell.replace(",", ".") if _DECIMAL_COMMA.fullmatch(cell) else cell)
    except ValueError:
        return None
    return value if math.isfinite(value) and "_" not in cell else None
