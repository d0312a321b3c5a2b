"""Finding a table's separator and its header among the first lines of its text."""

import csv
import functools
import re
from collections.abc import Iterator, Sequence
from itertools import islice, pairwise
from typing import NamedTuple

BLANK = " "
SEPARATORS = ",;\t|"
_HEADER_WITHIN_ROWS = 50
_LINE = re.compile(r".*\n")
_BLANKS = re.compile(r'("(?:[^"\n]|"")*")|[ \t\N{NO-BREAK SPACE}]+')

csv.field_size_limit(2**31 - 1)  # A cell may hold a whole document.


class Row(NamedTuple):
    line: int
    """The line on which the row begins, counted from 1."""
    cells: list[str]


@functools.lru_cache(maxsize=2**16)
def column_key(name: str) -> str:
    """Return what is left of a column's name when case and spacing are ignored."""
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


def lines_of(text: str) -> Iterator[str]:
    """Yield a text's lines with their ends, without splitting more of it than is asked for."""
    return (line[0] for line in _LINE.finditer(text))


def filled_rows(
    text: str, separator: str, first_line: int = 1, is_unquoted: bool = False, is_padded: bool = True
) -> Iterator[Row]:
    """Yield the rows that hold anything."""
    quote = None if is_unquoted else '"'
    reader = csv.reader(lines_of(text), delimiter=separator, skipinitialspace=is_padded, quotechar=quote)
    line = first_line
    for cells in reader:
        if any(map(str.strip, cells)):
            yield Row(line, cells)
        line = first_line + reader.line_num


def header_candidates(text: str, separators: str) -> list[tuple[str, Row]]:
    """Return the first rows as each separator would split them."""
    return [(mark, row) for mark in separators for row in islice(filled_rows(text, mark), _HEADER_WITHIN_ROWS)]


def lacking(row: Row, required: Sequence[str]) -> list[str]:
    """Return the required columns that a row does not name."""
    keys = set(map(column_key, row.cells))
    return [name for name in required if column_key(name) not in keys]


def with_single_blanks(text: str, required: Sequence[str]) -> tuple[str, Row] | None:
    """If blanks separate the cells, return the text with one blank between any two, and its header.

    Any title splits at blanks too, so the header must be as wide as the row below it.
    """
    start = "".join(islice(lines_of(text), 2 * _HEADER_WITHIN_ROWS))
    rows = list(filled_rows(_single_blanks(start), BLANK))
    fitting = []
    for row, below in pairwise(rows):
        names = row.cells[1:] if row.cells[0] == "#" else row.cells  # NumPy writes its header as a comment.
        has_row_names = len(below.cells) == len(names) + 1  # R gives those no name.
        if not lacking(row, required) and len(names) > 1 and (len(below.cells) == len(names) or has_row_names):
            fitting.append(Row(row.line, [""] * has_row_names + names))
    if not fitting:
        return None
    return _single_blanks(text), max(fitting, key=lambda row: len(row.cells))


def _single_blanks(text: str) -> str:
    def tidied(line: str) -> str:
        if '"' in line:
            return _BLANKS.sub(lambda found: found[1] or BLANK, line.strip())
        return BLANK.join(line.split())

    return "\n".join(map(tidied, text.split("\n")))
