"""CSV files as spreadsheets save them. Python's `csv` module splits the cells, and the rules here say what they mean.

The separator may be a comma, a semicolon, a tab or a bar. Titles above the header, empty rows, empty columns, padding
and letter case are passed over. Anything doubtful is refused, with its line.
"""

import csv
import functools
import io
import math
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mpifed.errors import BadInput, MissingColumns, abridged
from mpifed.formats.numbers import NumberReader, as_number
from mpifed.formats.quotes import quotes_are_text
from mpifed.formats.summaries import LAST_ROWS, may_be_summary, summary_rows
from mpifed.formats.text import read_text, text_array
from mpifed.formats.tidy import Chunk, read_if_tidy
from mpifed.ragged import Array

PLAIN_NUMBER = "Write a plain one there."
_SEPARATORS = ",;\t|"
_HEADER_WITHIN_ROWS = 50
_CELLS_AT_ONCE = 2**20

csv.field_size_limit(2**31 - 1)  # A cell may hold a whole document.


@functools.lru_cache(maxsize=2**16)
def column_key(name: str) -> str:
    """Return what is left of a column's name when case and spacing are ignored."""
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


@dataclass(frozen=True)
class Cells:
    """The columns that were asked for, and the line of the file on which each row starts."""

    lines: Array
    numbers: Array
    text: dict[str, Array]


class _Row(NamedTuple):
    line: int
    cells: list[str]


class Sheet:
    """One CSV file, whose header is the row near the top that names the `required` columns."""

    def __init__(self, path: str | Path, required: Sequence[str]) -> None:
        self.path = path
        text = unicodedata.normalize("NFC", read_text(path))
        self._lines = io.StringIO(text if text.endswith("\n") else text + "\n").readlines()
        self._separator, (self._header_line, self._header) = self._find_header(required)
        # A quoted name may break its line.
        self._body_start = self._header_line + "".join(self._header).count("\n")
        self._header = [name.strip() for name in self._header]
        self._is_unquoted = quotes_are_text(
            header="".join(self._lines[self._header_line - 1 : self._body_start]),
            body="".join(self._lines[self._body_start :]),
            separator=self._separator,
            error=lambda line, problem: self.error(self._body_start + 1 + line, problem),
        )
        self.columns = [name for name in self._header if name]
        self._keys = [column_key(name) for name in self._header]
        self._places_by_key: dict[str, list[int]] = {}
        for place, key in enumerate(self._keys):
            self._places_by_key.setdefault(key, []).append(place)
        self._left_out: set[int] = set()
        self._numbers = NumberReader(self.error)

    def __contains__(self, name: str) -> bool:
        return column_key(name) in self._places_by_key

    @property
    def title_lines(self) -> list[int]:
        """The lines above the header that hold anything."""
        return [index + 1 for index in range(self._header_line - 1) if self._is_filled(index)]

    @property
    def has_row_names(self) -> bool:
        """Whether the first column has no name, as pandas and R write their row index."""
        return not self._header[0]

    def error(self, line: int, problem: str) -> BadInput:
        return BadInput(f"{self.path}, line {line}: {problem}")

    def leave_out_summaries(self, labels: Sequence[str] = ()) -> list[int]:
        """Make `read` pass over the rows that sum or average others, and return their lines."""
        places = [self._place(name) for name in labels]
        from_the_end = filter(self._is_filled, reversed(range(self._body_start, len(self._lines))))
        start = min(islice(from_the_end, LAST_ROWS), default=len(self._lines))
        if not any(may_be_summary(row.cells, places) for row in self._rows_from(start)):
            return []
        rows = list(self._rows_from(self._body_start))
        found = [rows[index].line for index in summary_rows(self._as_matrix(rows), places)]
        self._left_out.update(found)
        return found

    def leave_out_repeated_headers(self) -> list[int]:
        """Make `read` pass over the headers of files that were joined end to end, and return their lines."""
        header = self._lines[self._header_line - 1]
        if len(self.columns) < 2 or self._lines.count(header) == 1:
            return []
        found = [row.line for row in self._rows_from(self._body_start) if self._lines[row.line - 1] == header]
        self._left_out.update(found)
        return found

    def read(
        self,
        numbers: Sequence[str],
        text: Sequence[str] = (),
        maybe_numbers: Sequence[str] = (),
        optional: Sequence[str] = (),
        cure: str = PLAIN_NUMBER,
    ) -> Cells:
        """Read some of the columns.

        Args:
            numbers: The columns that come as one matrix of numbers.
            text: The columns that come as text.
            maybe_numbers: Those of `text` that come as numbers if they hold nothing else.
            optional: The columns that may have empty cells. An empty number is NaN.
            cure: What to tell the user about a word among the numbers.
        """
        tidy = self._tidy_body(numbers, text)
        chunks = [tidy] if tidy else self._checked_body(numbers, text, optional, cure)
        stripped = [self._stripped(chunk, text, optional) for chunk in chunks]
        if not stripped:
            raise BadInput(f"{self.path} has no rows below its header. Add some.")
        lines, values, words = map(np.concatenate, zip(*stripped, strict=True))

        columns = {name: text_array(column) for name, column in zip(text, words.T.tolist(), strict=True)}
        for name in maybe_numbers:
            if not any(math.isnan(as_number(word)) for word in set(columns[name].tolist())):
                columns[name] = self._numbers.read(columns[name][:, None], lines)[:, 0]
        self._numbers.check_decimal_marks()
        return Cells(lines, values, columns)

    def _tidy_body(self, numbers: Sequence[str], text: Sequence[str]) -> Chunk | None:
        if self._left_out or not all(self._header[1:]):
            return None
        return read_if_tidy(
            self._lines[self._body_start :],
            first_line=self._body_start + 1,
            separator=self._separator,
            width=len(self._header),
            number_places=[self._place(name) for name in numbers],
            text_places=[self._place(name) for name in text],
        )

    def _checked_body(
        self, numbers: Sequence[str], text: Sequence[str], optional: Sequence[str], cure: str
    ) -> Iterator[Chunk]:
        """Yield the rows some at a time, since their cells take far more memory than their numbers."""
        number_places = [self._place(name) for name in numbers]
        text_places = [self._place(name) for name in text]
        may_be_missing = {""} | set(optional).intersection(numbers)
        fewest_cells = 1 + max(place for place, key in enumerate(self._keys) if key not in may_be_missing)

        remaining = (row for row in self._rows_from(self._body_start) if row.line not in self._left_out)
        while rows := list(islice(remaining, _CELLS_AT_ONCE // len(self._header) + 1)):
            self._check_widths(rows, fewest_cells)
            lines = np.array([row.line for row in rows])
            cells = self._as_matrix(rows)
            values = self._numbers.read(cells[:, number_places], lines)
            for row, column in np.argwhere(np.isnan(values)).tolist():
                cell = cells[row, number_places[column]].strip()
                if cell or numbers[column] not in optional:
                    raise self.error(lines[row], f"{numbers[column]} is {cell[:40]!r}, not a finite number. {cure}")
            yield Chunk(lines, values, cells[:, text_places])

    def _stripped(self, chunk: Chunk, text: Sequence[str], optional: Sequence[str]) -> Chunk:
        words = np.asarray(np.frompyfunc(str.strip, 1, 1)(chunk.words))
        is_missing = (words == "") & ~np.isin(text, optional)
        if is_missing.any():
            row, column = np.argwhere(is_missing)[0]
            raise self.error(chunk.lines[row], f"{text[column]} is empty. Fill it in or remove the row.")
        return chunk._replace(words=words)

    def _check_widths(self, rows: Sequence[_Row], fewest_cells: int) -> None:
        width = len(self._header)
        # The first column may be unnamed: it is the row index that pandas and R write.
        unnamed = [place for place in range(1, width) if not self._header[place]]
        for line, cells in rows:
            if len(cells) < fewest_cells or "".join(cells[width:]).strip():
                raise self.error(
                    line,
                    f"{len(cells)} values stand under a header of {len(self.columns)}. "
                    "Give each column one value, and quote any that holds the separator.",
                )
            for place in unnamed:
                if place < len(cells) and cells[place].strip():
                    raise self.error(line, f"column {place + 1} has a value but no name. Name it in the header.")

    def _as_matrix(self, rows: Sequence[_Row]) -> Array:
        """Return the rows' cells, cut or filled up to the header's width."""
        width = len(self._header)
        blanks = [""] * width
        even = [cells if len(cells) == width else (cells + blanks)[:width] for _, cells in rows]
        return np.array(even, object).reshape(len(rows), width)

    def _rows_from(self, start: int) -> Iterator[_Row]:
        return _filled_rows(self._lines, start, self._separator, self._is_unquoted)

    def _is_filled(self, index: int) -> bool:
        return bool(self._lines[index].replace(self._separator, "").strip())

    def _find_header(self, required: Sequence[str]) -> tuple[str, _Row]:
        """Return the separator and the row that name the most required columns, and then the most columns."""
        wanted = {column_key(name) for name in required}

        def merit(candidate: tuple[str, _Row]) -> tuple[int, int]:
            cells = candidate[1].cells
            return len(wanted.intersection(map(column_key, cells))), len(cells)

        candidates = [
            (separator, row)
            for separator in _SEPARATORS
            for row in islice(_filled_rows(self._lines, 0, separator), _HEADER_WITHIN_ROWS)
        ]
        if not candidates:
            raise BadInput(f"{self.path} is empty. It needs a header with {abridged(required)}.")
        separator, header = max(candidates, key=merit)
        names = [cell.strip() for cell in header.cells]
        missing = [name for name in required if column_key(name) not in map(column_key, names)]
        if missing:
            problem = f"no column is named {abridged(missing)}. Add or rename it; found {abridged(names)}."
            raise MissingColumns(str(self.error(header.line, problem)), missing)
        return separator, header

    def _place(self, name: str) -> int:
        """Return a column's place. Its exact name decides between columns that differ only in case."""
        places = self._places_by_key[column_key(name)]
        places = [place for place in places if self._header[place] == name] or places
        if len(places) > 1:
            raise self.error(self._header_line, f"several columns are named {name}. Rename all but one.")
        return places[0]


def _filled_rows(lines: Sequence[str], start: int, separator: str, is_unquoted: bool = False) -> Iterator[_Row]:
    """Yield the rows that hold anything, from `lines[start]` on, each with the line on which it begins."""
    quote = None if is_unquoted else '"'
    reader = csv.reader(islice(lines, start, None), delimiter=separator, skipinitialspace=True, quotechar=quote)
    line = start + 1
    for cells in reader:
        if any(map(str.strip, cells)):
            yield _Row(line, cells)
        line = start + reader.line_num + 1
