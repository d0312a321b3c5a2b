"""Rows that the published trace lacks so far. They are kept in small files, so a checkpoint copies no whole trace."""

import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, cast

import numpy as np

from mpifed.ragged import Array
from mpifed.storage.folder import PARTS, RunFolder

Rows = dict[str, dict[str, Array]]
"""By table and column."""
PATTERN = "rows-*.npz"


def save_rows(folder: RunFolder, rows: Rows) -> None:
    with (draft := folder.draft()).open("wb") as stream:
        columns = {f"{table}/{name}": values for table in rows for name, values in rows[table].items()}
        np.savez(stream, **cast(dict[str, Any], columns))
    folder.publish(draft, f"{PARTS}/{PATTERN.replace('*', format(rows['rounds']['round'][0], '012'))}")


def rows_after(folder: Path, last_round: int) -> Iterator[Rows]:
    """As far as they are intact and go on from that round without a gap."""
    for file in sorted((folder / PARTS).glob(PATTERN)):
        rows: Rows = {}
        try:
            with file.open("rb") as stream, np.load(stream) as content:
                for path in content:
                    rows.setdefault(path.partition("/")[0], {})[path.partition("/")[2]] = content[path]
        except (zipfile.BadZipFile, EOFError, ValueError, FileNotFoundError):
            return
        if rows["rounds"]["round"][0] == last_round + 1:
            last_round = int(rows["rounds"]["round"][-1])
            yield rows


def last_saved_round(folder: Path, last_round: int) -> int:
    return max((int(rows["rounds"]["round"][-1]) for rows in rows_after(folder, last_round)), default=last_round)
