"""Files that a file manager or a person has copied beside their original."""

import filecmp
import math
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from mpifed.data.folders.records import Record, records_of
from mpifed.errors import BadInput
from mpifed.formats.compression import stem_of
from mpifed.formats.numbers import as_number, marks_a_gap

_COPY = re.compile(
    r"^copy of |[ _.-]+(copy|kopie|copie|copia|backup)([ _-]?\(?\d+\)?)?$| \([^)]*(copy|conflict)[^)]*\)$"
    r"|-checkpoint$|\.old$",
    re.IGNORECASE,
)
_NUMBERED = re.compile(r" ?\(\d+\)$| \d$")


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
    # A file manager may copy `a.csv.gz` as `a - Copy.csv.gz` or as `a.csv - Copy.gz`.
    for marked in dict.fromkeys([path.stem, stem_of(path)]):
        stem = mark.sub("", marked)
        if stem not in ("", marked):
            original = path.with_name(stem + path.name.removeprefix(marked))
            return original if original.exists() else None
    return None


def _repeats(file: Path, original: Path) -> bool | None:
    """Tell whether half the rows of one file are in the other, which may have been edited since.

    Return None if they differ and have no rows to compare.
    """
    if not (file.is_file() and original.is_file()):
        return None
    if filecmp.cmp(file, original, shallow=False):
        return True
    try:
        records = records_of(file)
        original_records = records_of(original)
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


def _distinct_rows(records: Iterable[Record], columns: Sequence[str]) -> set[tuple[str, ...]]:
    return {tuple(_plain(record.get(name)) for name in columns) for record in records}


def _plain(cell: Any) -> str:
    """Print a cell in one way, since a spreadsheet prints numbers and gaps in its own when it saves a file again."""
    text = str(cell)
    number = as_number(text)
    if math.isnan(number):
        return "" if marks_a_gap(text) else text.casefold()
    return f"{number:.0f}" if number.is_integer() else f"{number:.6g}"
