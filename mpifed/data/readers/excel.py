"""Workbooks of Excel's and LibreOffice's."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Annotated

from pydantic import Field

from mpifed.data.readers.csv import Csv
from mpifed.data.samples import Samples
from mpifed.data.tables.files import TableFile
from mpifed.data.tables.other_files import is_named_like_a_description
from mpifed.data.tables.parts import splits_of_parts
from mpifed.data.tables.roles import ColumnRoles
from mpifed.data.tables.rows import Rows
from mpifed.errors import BadInput, MissingColumns, abridged
from mpifed.experiment.fields import setting
from mpifed.formats.sheet import column_key
from mpifed.formats.workbook import Workbook, Worksheet


class Excel(Csv):
    """A table in a workbook. Unless `data.sheet` says which, its sheet is the one that has the columns."""

    class Settings(Csv.Settings):
        sheet: str | int | Annotated[list[str], Field(min_length=1)] | None = setting(
            "The name of the sheet, or a list of them; the one with the columns if unset", None
        )

    settings: Settings
    suffixes = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
    vague_suffixes = ()

    def rows(self, file: TableFile, roles: ColumnRoles, blank: Samples) -> Iterator[Rows]:
        book = Workbook(file.path)
        required = roles.required_in(file)
        is_chosen = self.settings.sheet is not None
        sheets = self._chosen_sheets(book, required) if is_chosen else _sheets_with_columns(book, required)
        splits = splits_of_parts(list(sheets), file.split, is_chosen)
        if not splits:
            raise BadInput(
                f"{file.path} has several sheets that may be the table: {abridged(sheets)}. "
                "Name one as data.sheet, or list those to join."
            )
        if others := [name for name in book.sheet_names if name not in splits and name not in book.empty]:
            blank = blank.with_notes([f"Left out of {file.path}: the sheet {abridged(others)}."])

        for name, split in splits.items():
            sheet = sheets[name]
            notes = []
            if footnotes := sheet.leave_out_footnotes():
                notes.append(f"Left out of {sheet.path}, as remarks below the table: row {abridged(footnotes)}.")
            yield self.rows_of(sheet, file, roles, replace(blank, split=split).with_notes(notes))

    def _chosen_sheets(self, book: Workbook, required: Sequence[str]) -> dict[str, Worksheet]:
        chosen = self.settings.sheet
        by_key = {column_key(name): name for name in book.sheet_names}
        sheets = {}
        # A number is a name such as 2024, and no place, which some count from 0 and others from 1.
        for wanted in chosen if isinstance(chosen, list) else [str(chosen)]:
            name = wanted if wanted in book.sheet_names else by_key.get(column_key(wanted))
            if name is None:
                raise BadInput(
                    f"{book.path} has no sheet named {wanted}. Set data.sheet to one of {abridged(book.sheet_names)}."
                )
            sheets[name] = Worksheet(book, name, book.cells(name), required)
        return sheets


def _sheets_with_columns(book: Workbook, required: Sequence[str]) -> dict[str, Worksheet]:
    """Return the visible sheets that have the required columns. If none has, refuse the longest."""
    sheets = {}
    refusals: dict[int, MissingColumns] = {}
    for name in book.sheet_names:
        if name not in book.hidden and (cells := book.cells(name)):
            try:
                sheets[name] = Worksheet(book, name, cells, required)
            except MissingColumns as refusal:
                refusals.setdefault(len(cells), refusal)
    if not sheets:
        raise refusals[max(refusals)] if refusals else BadInput(f"{book.path} is empty. Name another data.path.")
    # A codebook names the columns too.
    return {name: sheet for name, sheet in sheets.items() if not is_named_like_a_description(name)} or sheets
