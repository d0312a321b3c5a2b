"""Telling the quotes around a cell from quotes that are part of its text.

Many programs write tab-separated files without quoting. A cell that starts with a quote would then swallow the rows
below it, up to the next quote.
"""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from mpifed.errors import BadInput
from mpifed.formats.numbers import as_number, marks_a_gap

_INSIDE_QUOTES = r'(?:[^"]++|"")*+'


@dataclass(frozen=True)
class _QuotedRow:
    """A row as CSV's rules delimit it, with either a line break or a misplaced quote."""

    start: int
    lines: list[str]
    is_well_formed: bool


@dataclass(frozen=True)
class _ColumnKind:
    """What the cells of a column have in common, by which a line of text can be told from a row."""

    holds_numbers: bool
    categories: frozenset[str] | None
    """The column's values, if a new one would be a surprise."""

    @classmethod
    def of(cls, cells: Sequence[str]) -> "_ColumnKind":
        counts = Counter(cells)
        seen_once = sum(count == 1 for count in counts.values())
        is_categorical = 20 * seen_once <= len(cells)
        return cls(all(map(_may_be_number, counts)), frozenset(counts) if is_categorical else None)

    def admits(self, cell: str, repeats: bool) -> bool:
        if self.holds_numbers:
            return _may_be_number(cell)
        return self.categories is None or cell in self.categories or repeats


def quotes_are_text(header: str, body: str, separator: str, error: Callable[[int, str], BadInput]) -> bool:
    """Return whether the file was written without quoting, and refuse one that may be read either way.

    `error` makes the refusal, from a line of `body`, counted from 0, and the problem.
    """
    if '"' not in _without_simple_quotes(body, separator):
        return False
    separators = _without_quoted_cells(header, separator).count(separator)

    def are_rows(lines: list[str]) -> bool:
        return separators > 0 and all(line.count(separator) == separators for line in lines if line.strip())

    may_be_unquoted = '"' not in header and are_rows(body.split("\n"))
    unusual = list(_unusual_rows(body, separator))
    if may_be_unquoted and not all(row.is_well_formed for row in unusual):
        return True
    # Commas come with CSV's rules for quotes, while tab-separated files often have none.
    has_tabs = separator == "\t"
    doubtful = [row for row in unusual if (may_be_unquoted or has_tabs) and len(row.lines) > 1 and are_rows(row.lines)]
    if doubtful:
        others = _cells([line for line in _lines_outside(body, unusual) if are_rows([line])], separator)
        kinds = [_ColumnKind.of(column) for column in zip(*others, strict=True)]
        doubtful = [row for row in doubtful if _resemble_rows(_cells(row.lines, separator), kinds)]
    if doubtful and may_be_unquoted and has_tabs:
        return True
    wrong = doubtful + [row for row in unusual if len(row.lines) > 1 and not row.is_well_formed]
    if wrong:
        raise error(
            body.count("\n", 0, min(row.start for row in wrong)),
            "a quote opens a cell that takes in the lines below. If they are rows, write the quote twice, within "
            "quotes. If they are one text, save the file with quotes around every text.",
        )
    return False


def _without_quoted_cells(text: str, separator: str) -> str:
    return re.sub(rf'(?<![^{separator}\n]) *+"{_INSIDE_QUOTES}"?', "", text)


def _without_simple_quotes(text: str, separator: str) -> str:
    """Empty the quoted cells that end on their own line. Most files have no others, and this is quick."""
    if '"' not in text:
        return text
    return re.sub(rf'"(?<![^{separator}\n]")(?:[^"\n]++|"")*+"(?![^{separator}\n])', "", text)


def _lines_outside(body: str, rows: Sequence[_QuotedRow]) -> Iterator[str]:
    start = 0
    for row in rows:
        yield from body[start : row.start].split("\n")
        start = row.start + len("\n".join(row.lines))
    yield from body[start:].split("\n")


def _cells(lines: Sequence[str], separator: str) -> list[list[str]]:
    return [[cell.strip() for cell in line.split(separator)] for line in lines if line.strip()]


def _resemble_rows(lines: Sequence[Sequence[str]], kinds: Sequence[_ColumnKind]) -> bool:
    """Return whether most lines of a quoted cell have, beside their text, what the table's other rows have there."""
    odd = set[int]()
    for column, kind in zip(zip(*lines, strict=True), kinds, strict=False):
        if not column[0].startswith('"'):
            counts = Counter(column)
            odd.update(line for line, cell in enumerate(column) if not kind.admits(cell, repeats=counts[cell] > 1))
    return 2 * len(odd) < len(lines)


def _may_be_number(cell: str) -> bool:
    return marks_a_gap(cell) or not math.isnan(as_number(cell))


def _unusual_rows(body: str, separator: str) -> Iterator[_QuotedRow]:
    """Yield the rows that take several lines, or have a quote where CSV's rules allow none."""
    plain = rf"[^{separator}\n]*+"
    any_cell = rf' *+(?:"{_INSIDE_QUOTES}"?)?{plain}'
    good_cell = rf' *+(?:"{_INSIDE_QUOTES}" *+|(?!"){plain})'
    good_row = re.compile(rf"{good_cell}(?:[{separator}]{good_cell})*+")
    for row in re.finditer(rf"{any_cell}(?:[{separator}]{any_cell})*+", body):
        if '"' in row[0]:
            is_well_formed = bool(good_row.fullmatch(row[0]))
            if "\n" in row[0] or not is_well_formed:
                yield _QuotedRow(row.start(), row[0].split("\n"), is_well_formed)
