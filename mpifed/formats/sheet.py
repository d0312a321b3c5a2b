"""CSV files as spreadsheets save them. Python's `csv` module splits the cells, and the rules here say what they mean.

The separator may be a comma, a semicolon, a tab, a bar or blanks. Titles above the header, empty rows, empty columns,
padding and letter case are passed over. Anything doubtful is refused, with its line.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mpifed.errors import BadInput
from mpifed.formats.header import Row, filled_rows, lines_of
from mpifed.formats.header import column_key as column_key
from mpifed.formats.numbers import NumberReader, as_number
from mpifed.formats.quotes import quotes_are_text
from mpifed.formats.summaries import LAST_ROWS, may_be_summary, summary_rows
from mpifed.formats.table_parts import TableParts, parts_of_file
from mpifed.formats.text import text_array
from mpifed.formats.tidy import Request, Words, read_if_tidy
from mpifed.ragged import Array

PLAIN_NUMBER = "Write a plain one there."
_CELLS_AT_ONCE = 2**20


@dataclass(frozen=True)
class Cells:
    """The columns that were asked for, and the line of the file on which each row starts."""

    lines: Array
    numbers: Array
    text: dict[str, Array]


class _Chunk(NamedTuple):
    """Some rows of a table: the line of each, its numbers, and its cells of text."""

    lines: Array
    numbers: Array
    words: Array


class Sheet:
    """One CSV file, whose header is the row near the top that names the `required` columns."""

    unit = "line"
    """What messages call a place in the table."""

    def __init__(self, path: str | Path, required: Sequence[str]) -> None:
        self.path = str(path)
        self._separator, names, self._head, self._body = self._parts(required)
        self._header_line = names.line
        self._header = [name.strip() for name in names.cells]
        self._is_unquoted = '"' in self._body and quotes_are_text(
            header="".join(self._head[names.line - 1 :]),
            body=self._body.text,
            separator=self._separator,
            error=lambda line, problem: self.error(len(self._head) + 1 + line, problem),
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
        return [number for number in range(1, self._header_line) if self._is_filled(self._head[number - 1])]

    @property
    def has_row_names(self) -> bool:
        """Whether the first column has values and no name, as pandas and R write their row index."""
        if self._header[0]:
            return False
        first_rows = filled_rows(self._body.start, self._separator, is_unquoted=self._is_unquoted)
        return any(row.cells[0].strip() for row in first_rows) or any(row.cells[0].strip() for row in self._rows())

    def error(self, line: int, problem: str) -> BadInput:
        return BadInput(f"{self.path}, {self.unit} {line}: {problem}")

    def leave_out_summaries(self, labels: Sequence[str] = ()) -> list[int]:
        """Make `read` pass over the rows that sum or average others, and return their lines."""
        places = [self._place(name) for name in labels]
        last_lines = self._last_lines(LAST_ROWS + len(self._left_out))
        last_rows = filled_rows(last_lines, self._separator, is_unquoted=self._is_unquoted)
        if not any(may_be_summary(row.cells, places) for row in last_rows):
            return []
        rows = list(self._rows())
        return self._leave_out(
            [rows[index].line for index in summary_rows(self._as_matrix(rows), places)] if rows else []
        )

    def leave_out_repeated_headers(self) -> list[int]:
        """Make `read` pass over the headers of files that were joined end to end, and return their lines."""
        names = self._head[self._header_line - 1]
        if len(self.columns) < 2 or names not in self._body:
            return []
        repeats = {
            number for number, line in enumerate(lines_of(self._body.text), len(self._head) + 1) if line == names
        }
        return self._leave_out([row.line for row in self._rows() if row.line in repeats])

    def read(
        self,
        numbers: Sequence[str],
        text: Sequence[str] = (),
        maybe_numbers: Sequence[str] = (),
        optional: Sequence[str] = (),
        cure: str = PLAIN_NUMBER,
        either_way: Sequence[str] = (),
    ) -> Cells:
        """Read some of the columns.

        Args:
            numbers: The columns that come as one matrix of numbers.
            text: The columns that come as text.
            maybe_numbers: Those of `text` that come as numbers if they hold nothing else.
            optional: The columns that may have empty cells. An empty number is NaN.
            cure: What to tell the user about a word among the numbers.
            either_way: Those of `text` that may come as numbers where that is quicker.
        """
        if tidy := self._tidy_cells(numbers, text, maybe_numbers, optional, either_way):
            return tidy
        chunks = [self._stripped(chunk, text, optional) for chunk in self._chunks(numbers, text, optional, cure)]
        if not chunks:
            raise BadInput(f"{self.path} has no rows below its header. Add some.")
        lines, values, words = map(np.concatenate, zip(*chunks, strict=True))

        columns = {name: text_array(column) for name, column in zip(text, words.T.tolist(), strict=True)}
        for name in maybe_numbers:
            if not any(math.isnan(as_number(word)) for word in set(columns[name].tolist())):
                columns[name] = self._numbers.read(columns[name][:, None], lines)[:, 0]
        self._numbers.check_decimal_marks()
        return Cells(lines, values, columns)

    def with_blanks(self, cells: Cells, names: Sequence[str]) -> Cells:
        """Give those columns the blanks and line breaks around their texts again, unless they pad the table."""
        if not names or self._is_padded():
            return cells
        rows = self._rows_as_written()
        columns = {}
        for name in names:
            place = self._place(name)
            written = ("".join(rows.get(line, [])[place : place + 1]) for line in cells.lines.tolist())
            # They differ in more only if a blank stands before an opening quote.
            pairs = zip(written, cells.text[name].tolist(), strict=True)
            columns[name] = text_array([whole if whole.strip() == bare else bare for whole, bare in pairs])
        return replace(cells, text=cells.text | columns)

    def _rows_as_written(self) -> dict[int, list[str]]:
        first_line = len(self._head) + 1
        return dict(filled_rows(self._body.text, self._separator, first_line, self._is_unquoted, is_padded=False))

    def _is_padded(self) -> bool:
        """Tell from the header whether blanks only set the cells apart."""
        header = next(filled_rows("".join(self._head[self._header_line - 1 :]), self._separator, is_padded=False))
        return any(name != name.strip() for name in header.cells)

    def _tidy_cells(
        self,
        numbers: Sequence[str],
        text: Sequence[str],
        maybe_numbers: Sequence[str],
        optional: Sequence[str],
        either_way: Sequence[str],
    ) -> Cells | None:
        """Return the cells if nothing about them needs a closer look."""
        may_have_empty_rows = not numbers and set(text) <= set(optional)
        if self._left_out or not all(self._header[1:]) or may_have_empty_rows:
            return None
        places = [[self._place(name) for name in names] for names in (numbers, text, [*maybe_numbers, *either_way])]
        tidy = read_if_tidy(self._body, Request(self._separator, len(self._header), *places))
        if tidy is None:
            return None
        columns = {}
        for name in text:
            column = tidy.others[self._place(name)]
            if isinstance(column, Words):
                words = [word.strip() for word in column.distinct]
                are_odd_numbers = name in maybe_numbers and not any(math.isnan(as_number(word)) for word in words)
                if are_odd_numbers or ("" in words and name not in optional):
                    return None
                column = text_array(words, column.places)
            columns[name] = column
        return Cells(len(self._head) + 1 + tidy.lines, tidy.numbers, columns)

    def _chunks(
        self, numbers: Sequence[str], text: Sequence[str], optional: Sequence[str], cure: str
    ) -> Iterator[_Chunk]:
        """Yield the rows some at a time, since their cells take far more memory than their numbers."""
        number_places = [self._place(name) for name in numbers]
        text_places = [self._place(name) for name in text]
        may_be_missing = {""} | set(optional).intersection(numbers)
        fewest_cells = 1 + max(place for place, key in enumerate(self._keys) if key not in may_be_missing)

        remaining = self._rows()
        while rows := list(islice(remaining, _CELLS_AT_ONCE // len(self._header) + 1)):
            self._check_widths(rows, fewest_cells)
            lines = np.array([row.line for row in rows])
            cells = self._as_matrix(rows)
            values = self._numbers.read(cells[:, number_places], lines)
            for row, column in np.argwhere(np.isnan(values)).tolist():
                cell = cells[row, number_places[column]].strip()
                if cell or numbers[column] not in optional:
                    raise self.error(lines[row], f"{numbers[column]} is {cell[:40]!r}, not a finite number. {cure}")
            yield _Chunk(lines, values, cells[:, text_places])

    def _stripped(self, chunk: _Chunk, text: Sequence[str], optional: Sequence[str]) -> _Chunk:
        words = np.asarray(np.frompyfunc(str.strip, 1, 1)(chunk.words))
        is_missing = (words == "") & ~np.isin(text, optional)
        if is_missing.any():
            row, column = np.argwhere(is_missing)[0]
            raise self.error(chunk.lines[row], f"{text[column]} is empty. Fill it in or remove the row.")
        return chunk._replace(words=words)

    def _check_widths(self, rows: Sequence[Row], fewest_cells: int) -> None:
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

    def _as_matrix(self, rows: Sequence[Row]) -> Array:
        """Return the rows' cells, cut or filled up to the header's width."""
        width = len(self._header)
        blanks = [""] * width
        even = [cells if len(cells) == width else (cells + blanks)[:width] for _, cells in rows]
        return np.array(even, object).reshape(len(rows), width)

    def _parts(self, required: Sequence[str]) -> TableParts:
        return parts_of_file(Path(self.path), required)

    def _rows(self) -> Iterator[Row]:
        """Yield the rows below the header that hold anything, and have not been left out."""
        rows = filled_rows(self._body.text, self._separator, len(self._head) + 1, self._is_unquoted)
        return (row for row in rows if row.line not in self._left_out)

    def _leave_out(self, lines: list[int]) -> list[int]:
        self._left_out.update(lines)
        return lines

    def _last_lines(self, count: int) -> str:
        """Return the end of the body, with that many lines that hold anything."""
        text = self._body.end
        start = len(text)
        while count and start:
            end = start
            start = text.rfind("\n", 0, end - 1) + 1
            count -= self._is_filled(text[start:end])
        return text[start:]

    def _is_filled(self, line: str) -> bool:
        return bool(line.replace(self._separator, "").strip())

    def _place(self, name: str) -> int:
        """Return a column's place. Its exact name decides between columns that differ only in case."""
        places = self._places_by_key[column_key(name)]
        places = [place for place in places if self._header[place] == name] or places
        if len(places) > 1:
            raise self.error(self._header_line, f"several columns are named {name}. Rename all but one.")
        return places[0]
