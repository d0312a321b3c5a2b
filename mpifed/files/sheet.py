"""CSV files as spreadsheets save them. pandas splits the cells, and the rules here decide what they mean.

The separator may be a comma, semicolon, tab or bar. Titles above the header, empty rows, empty
columns, padding and letter case are passed over. Anything doubtful is refused by line.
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

from mpifed import ragged
from mpifed.errors import BadInput, abridged, blamed_on
from mpifed.files.numbers import NumberReader, as_number
from mpifed.files.text import read_text
from mpifed.ragged import Array

PLAIN_NUMBER = "Write a plain one there."
_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 50
_CELLS_AT_ONCE = 2**20


def column_key(name: str) -> str:
    """What is left of a column's name when case and spacing are ignored."""
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


@dataclass(frozen=True)
class Cells:
    lines: Array
    numbers: Array
    text: dict[str, Array]


class Sheet:
    def __init__(self, path: str | Path, required: Sequence[str]) -> None:
        self.path = path
        self._lines = io.StringIO(unicodedata.normalize("NFC", read_text(path))).readlines()
        self._separator, self._header_line, self._header = self._find_header(required)
        self.columns = [name for name in self._header if name]
        self._keys = [column_key(name) for name in self._header]
        self._numbers = NumberReader(self.error)

    def __contains__(self, name: str) -> bool:
        return column_key(name) in self._keys

    def error(self, line: int, problem: str) -> BadInput:
        return BadInput(f"{self.path}, line {line}: {problem}")

    def read(
        self,
        numbers: Sequence[str],
        text: Sequence[str] = (),
        maybe_numbers: Sequence[str] = (),
        optional: Sequence[str] = (),
        cure: str = PLAIN_NUMBER,
    ) -> Cells:
        """The `numbers` columns as a matrix, with NaN where an `optional` one is empty. `cure` is for a word.

        `maybe_numbers` are among `text`, and come as numbers if they hold nothing else.
        """
        number_places, text_places = [self._place(name) for name in numbers], [self._place(name) for name in text]
        parts = []
        for lines, cells in self._body():
            self._check_widths(lines, cells, [name for name in optional if name in numbers])
            values = self._numbers.read(cells[:, number_places], lines)
            for row, column in np.argwhere(np.isnan(values)).tolist():
                if (cell := cells[row, number_places[column]].strip()) or numbers[column] not in optional:
                    raise self.error(lines[row], f"{numbers[column]} is {cell[:40]!r}, not a finite number. {cure}")
            words = np.strings.strip(cells[:, text_places].astype(str))
            if (empty := (words == "") & ~np.isin(text, optional)).any():
                row, column = np.argwhere(empty)[0]
                raise self.error(lines[row], f"{text[column]} is empty. Fill it in or remove the row.")
            parts.append((lines, values, words))
        if not parts:
            raise BadInput(f"{self.path} has no rows below its header. Add some.")
        lines, values, words = map(np.concatenate, zip(*parts, strict=True))
        found = dict(zip(text, words.T, strict=True))
        for name in maybe_numbers:
            if not any(math.isnan(as_number(word)) for word in set(found[name].tolist())):
                found[name] = self._numbers.read(found[name][:, None], lines)[:, 0]
        self._numbers.check_decimal_marks()
        return Cells(lines, values, found)

    def _body(self) -> Iterator[tuple[Array, Array]]:
        """The rows that hold anything, some at a time, with their line numbers."""
        import pandas as pd

        body, first = self._lines[self._header_line :], self._header_line + 1
        width = max([len(self._header), *(line.count(self._separator) + 1 for line in body)])
        with blamed_on(f"Cannot read {self.path}", "Look for a quote that is never closed."):
            for frame in pd.read_csv(
                io.StringIO("".join(body)),
                sep=self._separator,
                names=range(width),
                index_col=False,
                dtype=object,
                na_filter=False,
                skip_blank_lines=False,
                skipinitialspace=True,
                chunksize=max(_CELLS_AT_ONCE // width, 1),
            ):
                cells = frame.to_numpy()
                rows = list(map("".join, cells.tolist()))
                heights = np.array([1 + row.count("\n") for row in rows], np.int64)  # a quoted cell may break lines
                if filled := [number for number, row in enumerate(rows) if row.strip()]:
                    yield first + ragged.starts(heights)[filled], cells[filled]
                first += int(heights.sum())

    def _check_widths(self, lines: Array, cells: Array, optional: Sequence[str]) -> None:
        last_needed = max(place for place, key in enumerate(self._keys) if key not in ("", *optional))
        unnamed = [place for place in range(1, cells.shape[1]) if not any(self._header[place : place + 1])]
        # pandas fills up a short row, so only its own line tells it from one that ends in empty cells.
        for line in lines[(cells[:, last_needed] == "") | (cells[:, unnamed] != "").any(axis=1)].tolist():
            _, found = next(self._rows(self._separator, line - 1), (line, [""]))
            if len(found) <= last_needed or "".join(found[len(self._header) :]).strip():
                raise self.error(
                    line,
                    f"{len(found)} values stand under a header of {len(self.columns)}. "
                    "Give each column one value, and quote any that holds the separator.",
                )
            # The first column may be unnamed: it is the row index that pandas and R write.
            if stray := [place for place in unnamed if "".join(found[place : place + 1]).strip()]:
                raise self.error(line, f"column {stray[0] + 1} has a value but no name. Name it in the header.")

    def _rows(self, separator: str, skipped: int = 0) -> Iterator[tuple[int, list[str]]]:
        """For looking at a few."""
        lines = map(self._lines.__getitem__, range(skipped, len(self._lines)))
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        with contextlib.suppress(csv.Error):  # the wrong separator makes one oversized cell of a wide row
            yield from ((reader.line_num, cells) for cells in reader if "".join(cells).strip())

    def _find_header(self, required: Sequence[str]) -> tuple[str, int, list[str]]:
        """The row near the top that names the most required columns, and then the most columns."""
        wanted = {column_key(name) for name in required}
        candidates = [
            (separator, line, [cell.strip() for cell in cells])
            for separator in _SEPARATORS
            for line, cells in islice(self._rows(separator), _HEADER_WITHIN)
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
