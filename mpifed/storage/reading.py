"""Reading traces as columns and as pandas tables. It needs neither torch nor MPI, and works while a run is going."""

import json
import logging
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import h5py
import numpy as np
import pandas as pd

from mpifed.errors import BadInput, suggestion
from mpifed.experiment.keys import differing_keys, flatten
from mpifed.experiment.scores import has_imagined_epsilon
from mpifed.formats.text import existing
from mpifed.ragged import Array
from mpifed.storage import hdf5
from mpifed.storage.columns import TABLES
from mpifed.storage.folder import TRACE
from mpifed.storage.header import Header, header_of
from mpifed.storage.stored_column import StoredColumn
from mpifed.storage.variants import Origin, comparable_settings, variants

log = logging.getLogger(__name__)
T = TypeVar("T")
Columns = dict[str, Array]

_COLUMNS_SINCE_VERSION_2 = ("joules", "test_loss", "personal_loss")
_EPSILON_IS_IMAGINED = "epsilon_is_imagined"
_MOST_FAULTS_NAMED = 5
_CURE = "Name a run's folder or its trace.h5."


def read_runs(folder: str | os.PathLike[str], table: str = "rounds") -> pd.DataFrame:
    """Return one table of all runs under a folder. A damaged run is named in a warning and left out.

    Args:
        folder: A sweep's folder, or any that has runs below it.
        table: `rounds`, `updates`, `clients` or `timings`.

    Returns:
        That table's columns, after `run`, `case` and the settings in which the runs differ. If runs with the same
        settings had different code or data, a column `variant` says which.

    Examples:
        >>> _ = mpifed.sweep({"rounds": 2, "sweep": {"seed": [0, 1]}}, out="runs/seeds")
        >>> mpifed.read_runs("runs/seeds").groupby("seed")["round"].max().to_dict()
        {0: 2, 1: 2}
    """
    folder = Path(folder)
    check_table(table)

    def origin_and_columns(file: h5py.File) -> tuple[Origin, Columns]:
        header = header_of(file)
        return Origin.of(header, file), _with_imagined_epsilon_marked(header, columns_of(file[table]))

    runs, faults = read_each([folder], lambda path: read_from_trace(path, origin_and_columns))
    warn_of_left_out(faults)
    labels_by_run = _distinguishing_labels([origin for origin, _ in runs.values()])

    frames = []
    for (path, (_, columns)), labels in zip(runs.items(), labels_by_run, strict=True):
        rows = as_frame(columns)
        label_columns = pd.DataFrame({"run": _run_name(path, folder), **labels}, rows.index)
        frames.append(pd.concat([label_columns, rows], axis=1))
    return pd.concat(frames, ignore_index=True).fillna({_EPSILON_IS_IMAGINED: 0.0})


def _distinguishing_labels(origins: Sequence[Origin]) -> list[dict[str, Any]]:
    """Return what tells each run from the others: its case, its settings that differ, and its variant."""
    settings = [flatten(origin.header.config) for origin in origins]
    keys = differing_keys(settings)
    variant_by_run = variants(origins, comparable_settings(origins))
    has_cases = any(origin.header.case for origin in origins)
    has_variants = any(variant_by_run)

    labels_by_run = []
    for origin, flat, variant in zip(origins, settings, variant_by_run, strict=True):
        labels = {"case": origin.header.case} if has_cases else {}
        labels |= {key: as_cell(flat.get(key)) for key in keys}
        if has_variants:
            labels["variant"] = variant
        labels_by_run.append(labels)
    return labels_by_run


def _run_name(trace: Path, folder: Path) -> str:
    """Return a run's path within the folder that was searched, or its own name if it is that folder."""
    if folder.is_dir() and trace.parent != folder:
        return str(trace.parent.relative_to(folder))
    return trace.absolute().parent.name


def read_each(places: Sequence[Path], read: Callable[[Path], T]) -> tuple[dict[Path, T], list[str]]:
    """Call `read` once for every trace in or under `places`. Return the results, and a message for each fault.

    Raises:
        BadInput: If no trace at all can be read.
    """
    results: dict[Path, T] = {}
    faults = []
    for path in _traces_in(places):
        try:
            results[path] = read(path)
        except BadInput as fault:
            faults.append(str(fault))
    if not results:
        raise BadInput(" ".join(faults[:_MOST_FAULTS_NAMED]))
    return results, faults


def _traces_in(places: Sequence[Path]) -> Iterator[Path]:
    """Yield each trace once. A place that holds none is yielded itself, so that reading it says what is wrong."""
    seen = set()
    for place in places:
        traces = sorted(place.rglob(TRACE)) if place.is_dir() else []
        for path in traces or [place]:
            if path.resolve() not in seen:
                seen.add(path.resolve())
                yield path


def warn_of_left_out(faults: Iterable[str]) -> None:
    for fault in faults:
        log.warning(f"Left out: {fault}")


def check_table(table: str) -> None:
    if table not in TABLES:
        raise BadInput(f"A trace has no table {table!r}. {suggestion(table, TABLES)}")


@hdf5.retried
def read_from_trace(path: Path, read: Callable[[h5py.File], T]) -> T:
    """Open the trace that `path` names, by itself or by its run's folder, and return `read(file)`."""
    if existing(path).is_dir():
        if not (path / TRACE).exists():
            raise BadInput(f"{path} holds no {TRACE}. {_CURE}")
        path /= TRACE
    with hdf5.reading(path, "trace", _CURE) as file:
        return read(file)


def read_header(path: Path) -> Header:
    return read_from_trace(path, header_of)


def read_columns(
    path: Path, wanted: Mapping[str, Iterable[str] | None], rows: slice = slice(None)
) -> tuple[Header, dict[str, Columns]]:
    """Return a trace's header, and the columns that `wanted` names for each table. None stands for all of them."""

    def read(file: h5py.File) -> tuple[Header, dict[str, Columns]]:
        header = header_of(file)
        tables = {}
        for table, names in wanted.items():
            tables[table] = _with_imagined_epsilon_marked(header, columns_of(file[table], names, rows))
        return header, tables

    return read_from_trace(path, read)


def columns_of(table: h5py.Group, names: Iterable[str] | None = None, rows: slice = slice(None)) -> Columns:
    """Return the named columns of an open table, or all. Those that its release did not have yet are left out."""
    if names is None:
        names = list(table)
    else:
        names = [name for name in names if name not in _COLUMNS_SINCE_VERSION_2 or name in table]
    stored = {name: StoredColumn(table, name) for name in names}
    if len(set(map(len, stored.values()))) > 1:
        raise ValueError(f"the columns of {table.name} differ in length")
    if rows == slice(None):
        return {name: column.read() for name, column in stored.items()}
    return {name: table[name][rows] for name in names}


def columns_in_chunks(table: h5py.Group, names: Iterable[str]) -> Iterator[Columns]:
    """Yield the named columns of a table that grows with the rounds, a few megabytes at a time."""
    for rows in hdf5.row_chunks(table["round"]):
        yield columns_of(table, names, rows)


def _with_imagined_epsilon_marked(header: Header, columns: Columns) -> Columns:
    """Add a column that says so if epsilon is a larger run's, since pandas and CSV lose the column's description."""
    if "epsilon" in columns and has_imagined_epsilon(header.config):
        return columns | {_EPSILON_IS_IMAGINED: np.ones(len(columns["epsilon"]))}
    return columns


def as_frame(columns: Mapping[str, Array]) -> pd.DataFrame:
    """Return the columns as a table. Bytes become text, and a 2-D column has an array in each cell."""

    def cells(values: Array) -> Any:
        if values.dtype.kind == "S":
            return [value.decode() for value in values.tolist()]
        return list(values) if values.ndim > 1 else values

    return pd.DataFrame({name: cells(values) for name, values in columns.items()})


def as_cell(setting: Any) -> Any:
    """Return a setting as a table's cell. A list or a dict becomes text, so that pandas can group by it."""
    return json.dumps(setting) if isinstance(setting, list | dict) else setting
