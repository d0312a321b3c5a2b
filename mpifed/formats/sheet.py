"""CSV files as spreadsheets save them. NumPy or pandas splits the cells, and the rules here decide what they mean.

The separator may be a comma, semicolon, tab or bar. Titles above the header, empty rows, empty
columns, padding and letter case are passed over. Anything doubtful is refused by line.
"""

import contextlib
import csv
import functools
import io
import math
import re
import unicodedata
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from mpifed import ragged
from mpifed.errors import BadInput, MissingColumns, abridged, blamed_on
from mpifed.formats.numbers import NumberReader, as_number
from mpifed.formats.quotes import most_cells, quotes_are_text
from mpifed.formats.summaries import LAST_ROWS, may_be_summary, summary_rows
from mpifed.formats.text import read_text, text_array
from mpifed.ragged import Array

PLAIN_NUMBER = "Write a plain one there."
_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 50
_CELLS_AT_ONCE, _ROWS_IN_CACHE = 2**20, 2**11


@functools.lru_cache(maxsize=2**16)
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
        self._has_plain_quotes = False
        self._left_out: list[int] = []
        self._separator, self._header_line, self._header = self._find_header(required)
        self._has_plain_quotes = quotes_are_text(
            self._lines[self._header_line - 1],
            "".join(self._lines[self._header_line :]),
            self._separator,
            lambda line, problem: self.error(self._header_line + 1 + line, problem),
        )
        self.columns = [name for name in self._header if name]
        self._keys = [column_key(name) for name in self._header]
        self._numbers = NumberReader(self.error)

    def __contains__(self, name: str) -> bool:
        return column_key(name) in self._keys

    @property
    def title_lines(self) -> list[int]:
        """The lines above the header that hold anything."""
        above = self._lines[: self._header_line - 1]
        return [number for number, line in enumerate(above, 1) if line.replace(self._separator, "").strip()]

    @property
    def has_row_names(self) -> bool:
        """Whether the first column has no name, as pandas and R write their row index."""
        return not self._header[0]

    def leave_out_summaries(self, labels: Sequence[str] = ()) -> list[int]:
        """Makes `read` pass over the rows that sum or average others, and returns their lines."""
        places = [self._place(name) for name in labels]
        filled = (
            number
            for number in reversed(range(self._header_line, len(self._lines)))
            if self._lines[number].replace(self._separator, "").strip()
        )
        start = min(islice(filled, LAST_ROWS), default=len(self._lines))
        if not any(may_be_summary(cells, places) for _, cells in self._rows(self._separator, start)):
            return []
        chunks = list(self._body())
        if not chunks:
            return []
        lines, cells = map(np.concatenate, zip(*chunks, strict=True))
        found: list[int] = lines[summary_rows(cells, places)].tolist()
        self._left_out += found
        return found

    def leave_out_repeated_headers(self) -> list[int]:
        """Makes `read` pass over the headers of files that were joined end to end, and returns their lines."""
        header = self._lines[self._header_line - 1]
        if len(self.columns) < 2 or self._lines.count(header) == 1:
            return []
        lines = [line for some, _ in self._body() for line in some.tolist() if self._lines[line - 1] == header]
        self._left_out += lines
        return lines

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
        parts, tidy = [], self._tidy_body(number_places, text_places)
        for lines, values, cells in [tidy] if tidy else self._checked_body(numbers, text_places, optional, cure):
            words = np.frompyfunc(str.strip, 1, 1)(cells)
            if (empty := (words == "") & ~np.isin(text, optional)).any():
                row, column = np.argwhere(empty)[0]
                raise self.error(lines[row], f"{text[column]} is empty. Fill it in or remove the row.")
            parts.append((lines, values, words))
        if not parts:
            raise BadInput(f"{self.path} has no rows below its header. Add some.")
        lines, values, words = map(np.concatenate, zip(*parts, strict=True))
        found = {name: text_array(column) for name, column in zip(text, words.T.tolist(), strict=True)}
        for name in maybe_numbers:
            if not any(math.isnan(as_number(word)) for word in set(found[name].tolist())):
                found[name] = self._numbers.read(found[name][:, None], lines)[:, 0]
        self._numbers.check_decimal_marks()
        return Cells(lines, values, found)

    def _tidy_body(self, number_places: list[int], text_places: list[int]) -> tuple[Array, Array, Array] | None:
        """Lines, numbers and text, many times faster, if all rows are full, unquoted and of plain, finite numbers."""
        body, places = self._lines[self._header_line :], range(len(self._header))
        marks = '"' if self._separator == "," else '",'
        if not (body and number_places and all(self._header[1:])) or {*number_places} & {*text_places}:
            return None
        if self._left_out or any(mark in line for mark in marks for line in body):
            return None
        fields = [(str(place), float if place in number_places else object) for place in places]
        try:
            with warnings.catch_warnings(action="ignore"):
                rows = np.loadtxt(body, fields, comments=None, delimiter=self._separator, ndmin=1)
        except ValueError:
            return None
        values, cells = np.empty((len(number_places), len(rows))), np.empty((len(text_places), len(rows)), object)
        for columns, chosen in ((values, number_places), (cells, text_places)):
            for first in range(0, len(rows), _ROWS_IN_CACHE):
                for column, place in zip(columns, chosen, strict=True):
                    column[first : first + _ROWS_IN_CACHE] = rows[str(place)][first : first + _ROWS_IN_CACHE]
        lines = self._header_line + 1 + np.flatnonzero([line != "\n" for line in body])
        return (lines, values.T, cells.T) if 0 < len(lines) == len(rows) and np.isfinite(values).all() else None

    def _checked_body(
        self, numbers: Sequence[str], text_places: list[int], optional: Sequence[str], cure: str
    ) -> Iterator[tuple[Array, Array, Array]]:
        number_places = [self._place(name) for name in numbers]
        for lines, cells in self._body():
            self._check_widths(lines, cells, [name for name in optional if name in numbers])
            values = self._numbers.read(cells[:, number_places], lines)
            for row, column in np.argwhere(np.isnan(values)).tolist():
                if (cell := cells[row, number_places[column]].strip()) or numbers[column] not in optional:
                    raise self.error(lines[row], f"{numbers[column]} is {cell[:40]!r}, not a finite number. {cure}")
            yield lines, values, cells[:, text_places]

    def _body(self) -> Iterator[tuple[Array, Array]]:
        """The rows that hold anything, some at a time, with their line numbers."""
        import pandas as pd

        body, first = self._lines[self._header_line :], self._header_line + 1
        text = "".join(body)
        width = max(len(self._header), most_cells(text, self._separator))
        with blamed_on(f"Cannot read {self.path}", "Look for a quote that is never closed."):
            for frame in pd.read_csv(
                io.StringIO(text),
                sep=self._separator,
                names=range(width),
                index_col=False,
                dtype=object,
                na_filter=False,
                skip_blank_lines=False,
                skipinitialspace=True,
                quoting=csv.QUOTE_NONE if self._has_plain_quotes else csv.QUOTE_MINIMAL,
                chunksize=max(_CELLS_AT_ONCE // width, 1),
            ):
                cells = frame.to_numpy()
                rows = list(map("".join, cells.tolist()))
                heights = np.array([1 + row.count("\n") for row in rows], np.int64)  # a quoted cell may break lines
                lines = first + ragged.starts(heights)
                is_kept = np.array([bool(row.strip()) for row in rows], bool) & ~np.isin(lines, self._left_out)
                if is_kept.any():
                    yield lines[is_kept], cells[is_kept]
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
        quote = None if self._has_plain_quotes else '"'
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, quotechar=quote)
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
            problem = f"no column is named {abridged(missing)}. Add or rename it; found {abridged(header)}."
            raise MissingColumns(str(self.error(line, problem)), missing)
        return separator, line, header

    def _place(self, name: str) -> int:
        if self._header.count(name) == 1:
            return self._header.index(name)
        if self._keys.count(column_key(name)) > 1:
            raise self.error(self._header_line, f"several columns are named {name}. Rename all but one.")
        return self._keys.index(column_key(name))
