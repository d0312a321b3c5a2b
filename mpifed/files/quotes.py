"""Telling the quotes around a cell from quotes that are part of its text.

Many programs write tab-separated files without quoting. A cell that starts with a quote would then swallow the rows
below it, up to the next quote.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from mpifed.errors import BadInput

_INSIDE_QUOTES = r'(?:[^"]++|"")*+'


@dataclass(frozen=True)
class _QuotedRow:
    """A row as CSV's rules delimit it, with either a line break or a misplaced quote."""

    start: int
    lines: list[str]
    is_well_formed: bool


def quotes_are_text(header: str, body: str, separator: str, error: Callable[[int, str], BadInput]) -> bool:
    """Whether the file was written without quoting. `error` takes a line of `body`, counted from 0."""
    if '"' not in body:
        return False
    separators = most_cells(header, separator) - 1

    def are_rows(lines: list[str]) -> bool:
        return separators > 0 and all(line.count(separator) == separators for line in lines if line.strip())

    # Two lines of prose may well have a comma each, but hardly a tab each.
    fewest_swallowed = 2 if separator == "\t" else 3
    may_be_unquoted = '"' not in header and are_rows(body.split("\n"))
    for row in _unusual_rows(body, separator):
        swallows = len(row.lines) >= fewest_swallowed and are_rows(row.lines)
        if may_be_unquoted and (swallows or not row.is_well_formed):
            return True
        if len(row.lines) > 1 and (not row.is_well_formed or (swallows and separator == "\t")):
            raise error(
                body.count("\n", 0, row.start),
                "a quote opens a cell that takes in the lines below. Close it, or write it twice within quotes.",
            )
    return False


def most_cells(text: str, separator: str) -> int:
    """The number of cells in the widest row, if quotes enclose cells."""
    if '"' in text:
        text = re.sub(rf'(?<![^{separator}\n]) *+"{_INSIDE_QUOTES}"?', "", text)
    return 1 + max(line.count(separator) for line in text.split("\n"))


def _unusual_rows(body: str, separator: str) -> Iterator[_QuotedRow]:
    plain = rf"[^{separator}\n]*+"
    any_cell = rf' *+(?:"{_INSIDE_QUOTES}"?)?{plain}'
    good_cell = rf' *+(?:"{_INSIDE_QUOTES}" *+|(?!"){plain})'
    good_row = re.compile(rf"{good_cell}(?:[{separator}]{good_cell})*+")
    for row in re.finditer(rf"{any_cell}(?:[{separator}]{any_cell})*+", body):
        if '"' in row[0]:
            is_well_formed = bool(good_row.fullmatch(row[0]))
            if "\n" in row[0] or not is_well_formed:
                yield _QuotedRow(row.start(), row[0].split("\n"), is_well_formed)
