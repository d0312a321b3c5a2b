"""Workbooks. calamine reads the cells, and a worksheet then follows the rules of the CSV file that it would save as."""

import csv
import io
import re
import unicodedata
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import dropwhile, takewhile
from pathlib import Path
from typing import Any

from mpifed.errors import BadInput, reading_file
from mpifed.formats.compression import refuse_large_archive, unpacking_limit
from mpifed.formats.header import Row, header_candidates, lacking
from mpifed.formats.sheet import Cells, Sheet
from mpifed.formats.table_parts import TableParts, missing_columns

_MOST_CELLS = 5 * 10**7
_LINE_BREAK = "\r"
"""It stands for a line break within a cell, so that each line of a worksheet's text is one row."""
_FORMULA = re.compile(rb"<(\w+:)?f[ >/]")
_FILLED_CELL = re.compile(rb'<(?:\w+:)?c r="([A-Z]+)(\d+)"[^>]*+(?<!/)>')
_DIMENSION = re.compile(rb'dimension ref="(?:\w+:)?([A-Z]+)(\d+)"')


class Workbook:
    """An xlsx, xlsm, xlsb, xls or ods file."""

    def __init__(self, path: Path) -> None:
        try:
            from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum
        except ImportError:
            raise BadInput("A workbook needs two libraries. Run `pip install python-calamine openpyxl`.") from None
        self.path = path
        with self._reading(), path.open("rb") as file:
            self._has_formulas = zipfile.is_zipfile(path) and _check_archive(path)
            self._book = CalamineWorkbook.from_filelike(file)
        sheets = [sheet for sheet in self._book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
        self.sheet_names = [sheet.name for sheet in sheets]
        self.hidden = {sheet.name for sheet in sheets if sheet.visible != SheetVisibleEnum.Visible}
        self.empty = set[str]()
        """The sheets that `cells` has found empty."""

    def cells(self, name: str) -> list[list[Any]]:
        """Return a sheet's values from A1 on. A merged cell's value stands in each of its rows."""
        with self._reading():
            sheet = self._book.get_sheet_by_name(name)
            rows: list[list[Any]] = sheet.to_python(skip_empty_area=False)
        if not rows:
            self.empty.add(name)
        for (top, left), (bottom, right) in sheet.merged_cell_ranges or ():
            if top < len(rows) and left < len(rows[top]):
                value = rows[top][left]
                # A word that spans columns is a title, while a number holds for each.
                end = left + 1 if isinstance(value, str) else min(right + 1, len(rows[top]))
                for row in rows[top : bottom + 1]:
                    row[left:end] = [value] * (end - left)
        return rows

    def uncomputed_formulas(self, name: str, rows: list[list[Any]]) -> list[tuple[int, int]]:
        """Return the row and column, from 0, of each formula if none of the sheet's has a result.

        Programs other than spreadsheets write formulas without computing them, and leave nothing or 0 as the result.
        """
        if not self._has_formulas:
            return []
        found = []
        for row, column in self._formulas(name):
            if row < len(rows) and column < len(rows[row]) and rows[row][column] not in ("", 0):
                return []
            found.append((row, column))
        return found

    def _formulas(self, name: str) -> Iterator[tuple[int, int]]:
        """calamine gives only the results, so openpyxl finds the formulas."""
        from openpyxl import load_workbook

        with self._reading(), self.path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            sheet = load_workbook(file, read_only=True)[name]
            sheet.reset_dimensions()
            for cells in sheet.iter_rows():
                yield from ((cell.row - 1, cell.column - 1) for cell in cells if cell.data_type == "f")

    @contextmanager
    def _reading(self) -> Iterator[None]:
        cure = "Open it in a spreadsheet, and save it again as xlsx without a password."
        with reading_file(self.path, f"Cannot read {self.path} as a workbook", cure):
            yield


class Worksheet(Sheet):
    """One sheet of a workbook. Its formulas count as their results, and true and false as 1 and 0."""

    unit = "row"

    def __init__(self, book: Workbook, name: str, cells: list[list[Any]], required: Sequence[str]) -> None:
        self.name = name
        self._book = book
        self._cells = cells
        self._required = required
        super().__init__(f"{book.path}, sheet {name}", required)

    def leave_out_footnotes(self) -> list[int]:
        """Make `read` pass over the remarks that stand below the table and an empty row, and return their rows."""
        if self._has_rows_of_one_text():
            return []
        remarks: list[int] = []
        footnotes: list[int] = []
        for number in range(len(self._cells), self._header_line, -1):
            filled = [cell for cell in self._cells[number - 1] if cell != ""]
            if not filled:
                footnotes = list(remarks)
            elif len(filled) == 1 and isinstance(filled[0], str) and len(self.columns) > 1:
                remarks.insert(0, number)
            else:
                return self._leave_out(footnotes)
        return []

    def read(self, numbers: Sequence[str], text: Sequence[str] = (), *others: Any, **named: Any) -> Cells:
        self._refuse_uncomputed_formulas([*numbers, *text])
        return super().read(numbers, text, *others, **named)

    def _has_rows_of_one_text(self) -> bool:
        """Tell whether a text alone is a sample, and the table itself has such rows. They look like remarks."""
        if len(self._required) != 1:
            return False
        place = self._place(self._required[0])
        rows = ([cell != "" for cell in row] for row in self._cells[self._header_line :])
        first_block = takewhile(any, dropwhile(lambda is_filled: not any(is_filled), rows))
        return any(is_filled[place] and sum(is_filled) == 1 for is_filled in first_block)

    def _refuse_uncomputed_formulas(self, columns: Sequence[str]) -> None:
        names = {self._place(name): name for name in columns}
        for row, column in self._book.uncomputed_formulas(self.name, self._cells):
            if column in names and row >= self._header_line and row + 1 not in self._left_out:
                problem = f"{names[column]} is a formula, and none in this sheet has a result."
                raise self.error(row + 1, f"{problem} Open and save it in a spreadsheet, or paste the values.")

    def _parts(self, required: Sequence[str]) -> TableParts:
        """All rows are equally wide here, so the header is the fullest of those that name most required columns."""
        stream = io.StringIO()
        csv.writer(stream).writerows(map(_printed, row) for row in self._cells)
        text = unicodedata.normalize("NFC", stream.getvalue().replace("\r\n", "\n"))
        rows = [row for _, row in header_candidates(text, ",")] or [Row(1, [""])]
        header = max(rows, key=lambda row: (-len(lacking(row, required)), sum(map(bool, row.cells))))
        if lacking(header, required):
            raise missing_columns(f"{self.path}, row {header.line}", header, required)
        return TableParts.of(text, ",", Row(header.line, [cell.replace(_LINE_BREAK, " ") for cell in header.cells]))

    def _rows_as_written(self) -> dict[int, list[str]]:
        rows = super()._rows_as_written()
        return {line: [cell.replace(_LINE_BREAK, "\n") for cell in cells] for line, cells in rows.items()}

    def _is_padded(self) -> bool:
        return False

    def _rows(self) -> Iterator[Row]:
        if _LINE_BREAK not in self._body:
            return super()._rows()
        return (Row(line, [cell.replace(_LINE_BREAK, "\n") for cell in cells]) for line, cells in super()._rows())


def _printed(cell: Any) -> str:
    """Print a cell with all its digits. A whole number has no decimals, since it may be an id or a class."""
    if isinstance(cell, str):
        return cell.replace("\r\n", "\n").replace("\n", _LINE_BREAK)
    is_whole = isinstance(cell, bool) or (isinstance(cell, float) and cell.is_integer() and 0 < abs(cell) < 2**63)
    return str(int(cell)) if is_whole else str(cell).removesuffix(".0")


def _check_archive(path: Path) -> bool:
    """Refuse a workbook that would fill the memory. Return whether it has formulas."""
    has_formulas = False
    with zipfile.ZipFile(path) as archive:
        refuse_large_archive(archive, path, unpacking_limit(path), "Save the table as CSV.")
        for name in archive.namelist():
            if re.fullmatch(r"xl/worksheets/[^/]*\.xml", name):
                content = archive.read(name)
                _refuse_far_cells(content, path)
                has_formulas |= bool(_FORMULA.search(content))
    return has_formulas


def _refuse_far_cells(sheet: bytes, path: Path) -> None:
    """calamine sets memory aside for every cell up to the farthest that is filled, and aborts if there is none."""
    stated = _DIMENSION.search(sheet)
    if stated and _area([(stated[1], stated[2])]) <= _MOST_CELLS:
        return
    area = _area(_FILLED_CELL.findall(sheet))
    if area > _MOST_CELLS:
        raise BadInput(
            f"A sheet of {path} spans {area:,} cells, and the limit is {_MOST_CELLS:,}. "
            "Clear any stray cell far from the table, or save the table as CSV."
        )


def _area(places: Sequence[tuple[bytes, bytes]]) -> int:
    """Return the number of cells from A1 to the last row and the last column of places such as (AB, 12)."""
    letters = max((column for column, _ in places), key=lambda column: (len(column), column), default=b"")
    columns = sum((letter - ord("A") + 1) * 26**power for power, letter in enumerate(reversed(letters)))
    return int(columns * max((int(row) for _, row in places), default=0))
