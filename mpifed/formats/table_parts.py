"""Cutting a table's text into its titles, its header and its rows."""

import math
import unicodedata
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple, Self

from mpifed.errors import BadInput, MissingColumns, abridged
from mpifed.formats.bodies import Body, MappedFile, TextBody
from mpifed.formats.header import BLANK, SEPARATORS, Row, header_candidates, lacking, lines_of, with_single_blanks
from mpifed.formats.numbers import as_number
from mpifed.formats.text import read_text

_FOR_NO_HEADER = "This looks like a row of values, so put a header above it that names each column"


class TableParts(NamedTuple):
    """A table whose header has been found."""

    separator: str
    header: Row
    head: list[str]
    """The lines up to the header's end."""
    body: Body

    @classmethod
    def of(cls, text: str, separator: str, header: Row) -> Self:
        # A quoted name may break its line.
        head = list(islice(lines_of(text), header.line + "".join(header.cells).count("\n")))
        return cls(separator, header, head, TextBody(text[sum(map(len, head)) :]))


def parts_of_file(path: Path, required: Sequence[str]) -> TableParts:
    """Return the parts of a CSV file, whose header is the row near the top that names the `required` columns."""
    return _mapped_parts(path, required) or _parts_of_text(read_text(path), required, path)


def missing_columns(place: str, header: Row, required: Sequence[str]) -> MissingColumns:
    missing = lacking(header, required)
    found = [cell.strip()[:80] for cell in header.cells if cell.strip()]
    are_mostly_numbers = 2 * sum(not math.isnan(as_number(cell)) for cell in found) > len(found)
    cure = _FOR_NO_HEADER if are_mostly_numbers else "Add or rename it"
    return MissingColumns(f"{place}: no column is named {abridged(missing)}. {cure}; found {abridged(found)}.", missing)


def _mapped_parts(path: Path, required: Sequence[str]) -> TableParts | None:
    """Return the parts of a file whose rows need no decoding, judged by its first lines."""
    file = MappedFile.of(path)
    if file is None:
        return None
    try:
        parts = _parts_of_text(file.first_lines(), required, path)
    except BadInput:  # The whole text may tell more.
        return None
    body = None if parts.separator == BLANK else file.body_after(len(parts.head))
    return None if body is None else parts._replace(body=body)


def _parts_of_text(text: str, required: Sequence[str], path: Path) -> TableParts:
    """Take the separator and the row that name the most required columns, and then the most columns."""
    text = unicodedata.normalize("NFC", text if text.endswith("\n") else text + "\n")
    candidates = header_candidates(text, SEPARATORS)
    if not candidates:
        raise BadInput(f"{path} is empty. It needs a header with {abridged(required)}.")
    separator, header = max(candidates, key=lambda pair: (-len(lacking(pair[1], required)), len(pair[1].cells)))
    if not lacking(header, required):
        return TableParts.of(text, separator, header)
    spaced = with_single_blanks(text, required)
    if spaced is None:
        raise missing_columns(f"{path}, line {header.line}", header, required)
    text, header = spaced
    return TableParts.of(text, BLANK, header)
