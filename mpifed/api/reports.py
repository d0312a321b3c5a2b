"""`mpifed.report`."""

import os
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from mpifed.api import Place
from mpifed.api.messages import showing_messages
from mpifed.errors import BadInput
from mpifed.parallel.launcher import launched
from mpifed.reporting.report import ReportRequest, compare_runs, write_files


def report(
    *folders: Place | Iterable[Place],
    out: Place | None = None,
    target: float | str | None = None,
    figures: Place | None = None,
    table: Place | None = None,
    tuned: bool = False,
    at: float | None = None,
    columns: str | Iterable[str] | None = None,
) -> pd.DataFrame:
    """Compare runs in a table and on [one HTML page](commands.md#reports). Under `mpirun`, only rank 0 writes.

    Args:
        folders: Runs, or folders of runs.
        out: The page. By default `report.html` in the folder, or here if there are several.
        target: A score such as `"loss=0.5"` or `"perplexity=20"`. A number alone is an accuracy, or a loss where there
            is none. It adds the rounds, time, bytes and energy until that is reached.
        figures: A folder for each figure as PDF and PNG.
        table: A `.tex`, `.csv` or `.md` file for the table.
        tuned: Keep only each case's best settings, as validation samples judge them.
        at: A simulated time in seconds. Only the rounds that have ended by then count.
        columns: The table's columns in their order, such as `["accuracy", "time_to_target"]`.

    Returns:
        A row for each series, with the means over its seeds, and their standard deviations in the columns ending `sd`.

    Examples:
        >>> grid = {"algorithm.kind": ["fedavg", "fednova"], "seed": [0, 1]}
        >>> _ = mpifed.sweep({"rounds": 3, "sweep": grid}, out="runs/pair")
        >>> mpifed.report("runs/pair", table="table.tex")[["series", "seeds"]].to_numpy().tolist()
        [['fedavg', 2], ['fednova', 2]]
    """
    if columns is not None:
        columns = [columns] if isinstance(columns, str) else list(columns)
    request = ReportRequest(_flattened(folders), _path(out), target, _path(figures), _path(table), tuned, at, columns)
    if not request.folders:
        raise BadInput("report needs a folder of runs. Name one.")
    _, rank = launched()
    with showing_messages(rank):
        comparison, faults = compare_runs(request)
        if rank == 0:
            write_files(comparison, faults, request)
    return comparison.frame()


def _flattened(folders: Iterable[Place | Iterable[Place]]) -> list[Path]:
    paths = []
    for entry in folders:
        if isinstance(entry, str | os.PathLike):
            paths.append(Path(entry))
        else:
            paths.extend(map(Path, entry))
    return paths


def _path(place: Place | None) -> Path | None:
    return None if place is None else Path(place).expanduser()
