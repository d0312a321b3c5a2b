"""CSV files, as programs and spreadsheets save them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from mpifed.data.readers.table import TableReader
from mpifed.data.samples import Samples
from mpifed.data.tables.files import TableFile
from mpifed.data.tables.roles import ColumnRoles
from mpifed.data.tables.rows import FOR_NON_NUMBERS, Rows, summary_notes
from mpifed.errors import abridged
from mpifed.formats.sheet import PLAIN_NUMBER, Sheet


class Csv(TableReader):
    """A table as text. `formats.sheet` finds its encoding, its separator and its header."""

    suffixes = (".csv", ".tsv")

    def rows(self, file: TableFile, roles: ColumnRoles, blank: Samples) -> Iterator[Rows]:
        sheet = Sheet(file.path, required=roles.required_in(file))
        columns = roles.columns_to_read(file, sheet.columns)
        labels = _among(roles.labels, columns)
        inputs = _among(roles.inputs, columns)
        notes = _leave_out_other_lines(sheet, labels, blank.origin)

        inputs_may_be_words = self.settings.text or self.settings.encodes_columns
        numbers = [] if inputs_may_be_words else _without(inputs, roles.suspects)
        texts = _without(columns, numbers)
        may_be_empty = _without(inputs, numbers)
        cells = sheet.read(numbers, texts, labels, may_be_empty, cure=f"{PLAIN_NUMBER} {FOR_NON_NUMBERS}")
        values = cells.text | dict(zip(numbers, cells.numbers.T, strict=True))
        yield Rows(replace(blank, places=cells.lines, notes=notes), len(cells.lines), values, cells.numbers)


def _leave_out_other_lines(sheet: Sheet, labels: Sequence[str], origin: str) -> list[str]:
    """Leave out the lines that are no samples, and return notes that name them."""
    notes = summary_notes(origin, "line", sheet.leave_out_summaries(labels))
    if repeats := sheet.leave_out_repeated_headers():
        notes.append(f"Left out of {origin}, as repeats of its header: line {abridged(repeats)}.")
    if sheet.title_lines:
        notes.append(f"Left out of {origin}, as a title above its header: line {abridged(sheet.title_lines)}.")
    if sheet.has_row_names:
        notes.append("Left out: the first column, which has no name, as row numbers have none.")
    return notes


def _among(names: Sequence[str], others: Sequence[str]) -> list[str]:
    wanted = set(others)  # A table may have many thousands of columns.
    return [name for name in names if name in wanted]


def _without(names: Sequence[str], others: Sequence[str]) -> list[str]:
    unwanted = set(others)
    return [name for name in names if name not in unwanted]
