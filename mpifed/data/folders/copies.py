"""Files that a file manager or a person has copied beside their original."""

import filecmp
import json
import math
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from mpifed.errors import BadInput
from mpifed.formats.numbers import as_number, marks_a_gap
from mpifed.formats.sheet import Sheet, column_key
from mpifed.formats.text import read_text

_COPY = re.compile(
    r"^copy of |[ _.-]+(copy|kopie|copie|copia|backup)([ _-]?\(?\d+\)?)?$| \([^)]*(copy|conflict)[^)]*\)$"
    r"|-checkpoint$|\.old$",
    re.IGNORECASE,
)
_NUMBERED = re.compile(r" ?\(\d+\)$| \d$")

_Record = dict[str, Any]


def is_copy(path: Path) -> bool:
    """Tell whether a path is named after its neighbour, as `visits - Copy.csv` is, and its content bears that out."""
    if original := _named_after(path, _COPY):
        if path.is_dir():
            inside = [file.relative_to(path) for file in path.rglob("*")]
            return any(_repeats(path / name, original / name) for name in inside)
        # Where the content cannot tell, as with a retouched photo, the name does.
        return _repeats(path, original) is not False
    # People also number different files in this way, so only an exact copy counts.
    original = _named_after(path, _NUMBERED)
    return original is not None and filecmp.cmp(original, path, shallow=False)


def _named_after(path: Path, mark: re.Pattern[str]) -> Path | None:
    """Return the neighbour that has the path's name without the mark, if there is one."""
    stem = mark.sub("", path.stem)
    if stem in ("", path.stem):
        return None
    original = path.with_name(stem + path.suffix)
    return original if original.exists() else None


def _repeats(file: Path, original: Path) -> bool | None:
    """Tell whether half the rows of one file are in the other, which may have been edited since.

    Return None if they differ and have no rows to compare.
    """
    if not (file.is_file() and original.is_file()):
        return None
    if filecmp.cmp(file, original, shallow=False):
        return True
    try:
        records = _records(file)
        original_records = _records(original)
    except (BadInput, ImportError, OSError, ValueError, KeyError, TypeError, AttributeError):
        return None
    if not records or not original_records:
        return None
    shared_columns = sorted(set(records[0]) & set(original_records[0]))
    # Different tables may well share their labels, and no other column.
    if len(shared_columns) < min(2, len(records[0])):
        return False
    rows = _distinct_rows(records, shared_columns)
    original_rows = _distinct_rows(original_records, shared_columns)
    return 2 * len(rows & original_rows) >= min(len(rows), len(original_rows))


def _records(file: Path) -> list[_Record]:
    """Return a file's rows by the keys of their columns, or none if it is no table that is known here."""
    match file.suffix.lower():
        case ".csv" | ".tsv":
            sheet = Sheet(file, required=())
            columns = sheet.read((), sheet.columns, optional=sheet.columns).text
            records = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
        case ".parquet":
            from pyarrow import parquet

            records = parquet.read_table(file).to_pylist()
        case ".json" | ".jsonl" | ".ndjson":
            records = _json_records(read_text(file))
        case _:
            records = []
    return [{column_key(name): cell for name, cell in record.items()} for record in records]


def _json_records(text: str) -> list[_Record]:
    if '"user_data"' in text:  # It is one of LEAF's files.
        users = json.loads(text)["user_data"].values()
        return [{"x": x, "y": y} for user in users for x, y in zip(user["x"], user["y"], strict=True)]
    return [json.loads(line) for line in text.split("\n") if line.strip()]


def _distinct_rows(records: Iterable[_Record], columns: Sequence[str]) -> set[tuple[str, ...]]:
    return {tuple(_plain(record.get(name)) for name in columns) for record in records}


def _plain(cell: Any) -> str:
    """Print a cell in one way, since a spreadsheet prints numbers and gaps in its own when it saves a file again."""
    text = str(cell)
    number = as_number(text)
    if math.isnan(number):
        return "" if marks_a_gap(text) else text.casefold()
    return f"{number:.0f}" if number.is_integer() else f"{number:.6g}"
