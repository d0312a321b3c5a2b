"""A trace's table as CSV."""

import re
from pathlib import Path
from typing import Any, TextIO

import pandas as pd

from mpifed.storage.folder import TRACE
from mpifed.storage.reading import as_frame, check_table, read_columns, read_runs

_FORMULA = re.compile(r"\s*(?!-[0-9.]+$)[=+@-]|[\t\r]")


def write_csv(folder: Path, table: str, stream: TextIO) -> None:
    """Of one run, or of all runs under `folder`. A 2-D column becomes one column for each of its own."""
    check_table(table)
    is_one_run = not folder.is_dir() or (folder / TRACE).exists()
    frame = as_frame(read_columns(folder, {table: None})[1][table]) if is_one_run else read_runs(folder, table)
    if "label_counts" in frame:
        counts = pd.DataFrame(frame.pop("label_counts").tolist(), dtype="Int64")
        frame = pd.concat([frame, counts.add_prefix("label_counts_")], axis=1)
    without_formulas(frame).to_csv(stream, index=False, lineterminator="\n")


def without_formulas(frame: pd.DataFrame) -> pd.DataFrame:
    for name in frame.select_dtypes(exclude=["number", "bool"]):
        frame[name] = frame[name].map(_as_text)
    return frame


def _as_text(cell: Any) -> Any:
    """A leading apostrophe keeps a spreadsheet from running a name as a formula."""
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell
