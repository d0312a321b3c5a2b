"""The rows of a file in any format, so that a copy can be told from other data even if it has been edited."""

import json
import zlib
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from mpifed.formats.arrow_files import ArrowFile, ParquetFile, opened
from mpifed.formats.catalogue import format_of
from mpifed.formats.json_tables import read_json_tables
from mpifed.formats.npz_files import opened_npz
from mpifed.formats.sheet import Sheet, column_key
from mpifed.formats.text import read_text
from mpifed.formats.workbook import Workbook, Worksheet

Record = Mapping[str, Any]


def records_of(file: Path) -> list[Record]:
    """Return a file's rows by the keys of their columns, or none if its format has no rows."""
    known = format_of(file)
    read = _READERS.get(known.kinds[0]) if known and known.kinds else None
    return [{column_key(name): cell for name, cell in record.items()} for record in read(file)] if read else []


def _of_sheet(sheet: Sheet) -> Iterable[Record]:
    columns = sheet.read((), sheet.columns, optional=sheet.columns).text
    return (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))


def _of_workbook(file: Path) -> Iterable[Record]:
    """Return the rows of the longest sheet."""
    book = Workbook(file)
    cells = {name: book.cells(name) for name in book.sheet_names}
    longest = max(cells, key=lambda name: len(cells[name]))
    return _of_sheet(Worksheet(book, longest, cells[longest], required=()))


def _of_typed_table(file: Path, layout: type[ArrowFile]) -> Iterable[Record]:
    with opened(file, layout) as table:
        return list(table.read(table.schema.names).to_pylist())


def _of_json(file: Path) -> Iterable[Record]:
    return (record for table in read_json_tables(file).tables.values() for record in table.records.values())


def _of_leaf(file: Path) -> Iterable[Record]:
    users = json.loads(read_text(file))["user_data"].values()
    return ({"x": x, "y": y} for user in users for x, y in zip(user["x"], user["y"], strict=True))


def _of_npz(file: Path) -> Iterable[Record]:
    with opened_npz(file) as arrays:
        return [{"x": zlib.crc32(np.asarray(row).tobytes())} for row in arrays["x"]]


def _of_lines(file: Path) -> Iterable[Record]:
    return ({"line": " ".join(line.split())} for line in read_text(file).split("\n") if line.strip())


_READERS: dict[str, Callable[[Path], Iterable[Record]]] = {
    "csv": lambda file: _of_sheet(Sheet(file, required=())),
    "excel": _of_workbook,
    "parquet": lambda file: _of_typed_table(file, ParquetFile),
    "arrow": lambda file: _of_typed_table(file, ArrowFile),
    "jsonl": _of_json,
    "leaf": _of_leaf,
    "npz": _of_npz,
    "libsvm": _of_lines,
    "text": _of_lines,
}
