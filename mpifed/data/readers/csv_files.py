"""CSV files."""

from collections.abc import Iterator
from dataclasses import replace

from mpifed.data.samples import Samples
from mpifed.data.tables.files import TableFile
from mpifed.data.tables.roles import Columns
from mpifed.data.tables.rows import NO_INPUT, Rows, summary_notes
from mpifed.errors import abridged
from mpifed.formats.sheet import PLAIN_NUMBER, Sheet


def csv_rows(file: TableFile, columns: Columns, blank: Samples) -> Iterator[Rows]:
    sheet = Sheet(file.path, required=columns.required_in(file))
    stored = columns.meet(file, sheet.columns)
    labels = [name for name in columns.labels if name in stored]
    inputs = [name for name in columns.inputs if name in stored]
    takes_words = bool(columns.settings.text) or columns.settings.encodes
    numbers = [] if takes_words else [name for name in inputs if name not in columns.suspects]
    text = [name for name in stored if name not in numbers]

    notes = summary_notes(blank.origin, "line", sheet.leave_out_summaries(labels))
    if repeats := sheet.leave_out_repeated_headers():
        notes.append(f"Left out of {file.path}, as repeats of its header: line {abridged(repeats)}.")
    if sheet.title_lines:
        notes.append(f"Left out of {file.path}, as a title above its header: line {abridged(sheet.title_lines)}.")
    if sheet.has_row_names:
        notes.append("Left out: the first column, which has no name, as row numbers have none.")

    optional = [name for name in inputs if name not in numbers]
    cells = sheet.read(numbers, text, labels, optional, cure=f"{PLAIN_NUMBER} {NO_INPUT}")
    values = cells.text | dict(zip(numbers, cells.numbers.T, strict=True))
    yield Rows(replace(blank, lines=cells.lines, notes=notes), len(cells.lines), values, cells.numbers)
