"""CSV files, as programs and spreadsheets save them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

from mpifed.data.readers.table import TableReader
from mpifed.data.samples import Samples
from mpifed.data.tables.files import TableFile
from mpifed.data.tables.roles import ColumnRoles
from mpifed.data.tables.rows import FOR_NON_NUMBERS, Rows, summary_notes
from mpifed.errors import abridged
from mpifed.formats.sheet import PLAIN_NUMBER, Sheet


class Csv(TableReader):
    """A table as text. `formats.sheet` finds its encoding, its separator and its header."""

    suffixes: ClassVar[tuple[str, ...]] = (".csv", ".tsv")
    vague_suffixes: ClassVar[tuple[str, ...]] = (".txt", ".dat", ".data", ".tab")

    def rows(self, file: TableFile, roles: ColumnRoles, blank: Samples) -> Iterator[Rows]:
        yield self.rows_of(Sheet(file.path, required=roles.required_in(file)), file, roles, blank)

    def rows_of(self, sheet: Sheet, file: TableFile, roles: ColumnRoles, blank: Samples) -> Rows:
        """Return all rows of a sheet whose header has been found."""
        columns = roles.columns_to_read(file, sheet.columns)
        labels = _among(roles.labels, columns)
        inputs = _among(roles.inputs, columns)
        notes = _leave_out_other_lines(sheet, labels)

        inputs_may_be_words = self.settings.text_columns or self.settings.encodes_columns
        numbers = [] if inputs_may_be_words else _without(inputs, roles.suspects)
        texts = _without(columns, numbers)
        may_be_empty = _without(inputs, numbers)
        cure = f"{PLAIN_NUMBER} {FOR_NON_NUMBERS}"
        cells = sheet.read(numbers, texts, labels, may_be_empty, cure, self._measures(may_be_empty, roles))
        if self.settings.prompt:  # A prompt may end in a line break, and an answer begin with a blank.
            cells = sheet.with_blanks(cells, inputs)
        values = cells.text | dict(zip(numbers, cells.numbers.T, strict=True))
        blank = replace(blank, origin=sheet.path, places=cells.lines, place_unit=sheet.unit).with_notes(notes)
        return Rows(blank, len(cells.lines), values, cells.numbers)

    def _measures(self, inputs: Sequence[str], roles: ColumnRoles) -> list[str]:
        """Return the inputs in which a number's spelling cannot matter, as it does in a category or an id."""
        settings = self.settings
        another_file_may_have_words = settings.categorical == "auto" and Path(settings.path).is_dir()
        if settings.text_columns or another_file_may_have_words:
            return []
        return [name for name in _without(inputs, roles.suspects) if not roles.is_categorical(name)]


def _leave_out_other_lines(sheet: Sheet, labels: Sequence[str]) -> list[str]:
    """Leave out the lines that are no samples, and return notes that name them."""
    notes = summary_notes(sheet.path, sheet.unit, sheet.leave_out_summaries(labels))
    others = {
        "repeats of its header": sheet.leave_out_repeated_headers(),
        "a title above its header": sheet.title_lines,
    }
    for reason, lines in others.items():
        if lines:
            notes.append(f"Left out of {sheet.path}, as {reason}: {sheet.unit} {abridged(lines)}.")
    if sheet.has_row_names:
        notes.append("Left out: the first column, which has no name, as row numbers have none.")
    return notes


def _among(names: Sequence[str], others: Sequence[str]) -> list[str]:
    wanted = set(others)  # A table may have many thousands of columns.
    return [name for name in names if name in wanted]


def _without(names: Sequence[str], others: Sequence[str]) -> list[str]:
    unwanted = set(others)
    return [name for name in names if name not in unwanted]
