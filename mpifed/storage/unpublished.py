"""Rows that the published trace lacks so far. They are saved in small files, so a checkpoint copies no whole trace."""

import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from mpifed.ragged import Array
from mpifed.storage.folder import PARTS, RunFolder

Rows = dict[str, dict[str, Array]]
"""The rows of some consecutive rounds, by table and column."""
PATTERN = "rows-*.npz"


def save_rows(folder: RunFolder, rows: Rows) -> None:
    """Publish the rows as one file, whose name sorts by their first round."""
    arrays: dict[str, Any] = {}
    for table, columns in rows.items():
        arrays |= {f"{table}/{name}": values for name, values in columns.items()}
    draft = folder.draft()
    with draft.open("wb") as stream:
        np.savez(stream, **arrays)
    file_name = PATTERN.replace("*", f"{_round_numbers(rows)[0]:012}")
    folder.publish(draft, f"{PARTS}/{file_name}")


def rows_after(folder: Path, last_round: int) -> Iterator[Rows]:
    """Yield the saved rows, as far as they are intact and go on from that round without a gap."""
    for file in sorted((folder / PARTS).glob(PATTERN)):
        try:
            rows = _load(file)
        except (zipfile.BadZipFile, EOFError, ValueError, FileNotFoundError):
            return
        numbers = _round_numbers(rows)
        if numbers[0] == last_round + 1:
            last_round = int(numbers[-1])
            yield rows


def last_saved_round(folder: Path, last_round: int) -> int:
    """Return the round that a trace which ends at `last_round` reaches with the saved rows."""
    return max((int(_round_numbers(rows)[-1]) for rows in rows_after(folder, last_round)), default=last_round)


def _load(file: Path) -> Rows:
    rows: Rows = {}
    with file.open("rb") as stream, np.load(stream) as arrays:
        for path in arrays:
            table, _, name = path.partition("/")
            rows.setdefault(table, {})[name] = arrays[path]
    return rows


def _round_numbers(rows: Rows) -> Array:
    return rows["rounds"]["round"]
