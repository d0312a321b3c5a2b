"""A trace's table as CSV."""

import re
from pathlib import Path
from typing import Any, TextIO

import pandas as pd

from mpifed.storage.folder import TRACE
from mpifed.storage.reading import as_frame, check_table, read_columns, read_runs

_FORMULA = re.compile(r"\s*(?!-[0-9.]+$)[=+@-]|[\t\r]")
"""How a formula may begin. A plain negative number is none."""


def write_csv(folder: Path, table: str, stream: TextIO) -> None:
    """Write a table of one run, or of all runs under `folder`. The label counts get a column for each class."""
    check_table(table)
    is_one_run = not folder.is_dir() or (folder / TRACE).exists()
    if is_one_run:
        _, tables = read_columns(folder, {table: None})
        frame = as_frame(tables[table])
    else:
        frame = read_runs(folder, table)
    if "label_counts" in frame:
        counts = pd.DataFrame(frame.pop("label_counts").tolist(), dtype="Int64")
        frame = pd.concat([frame, counts.add_prefix("label_counts_")], axis=1)
    without_formulas(frame).to_csv(stream, index=False, lineterminator="\n")


def without_formulas(frame: pd.DataFrame) -> pd.DataFrame:
    """Mark the frame's cells of text that a spreadsheet would run as formulas, in place, and return it."""
    for name in frame.select_dtypes(exclude=["number", "bool"]):
        frame[name] = frame[name].map(_as_text)
    return frame


def _as_text(cell: Any) -> Any:
    """A leading apostrophe keeps a spreadsheet from running a name as a formula."""
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell
