"""Traces as pandas tables. Works without torch or MPI, and on runs that are still going."""

import json
import logging
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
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
from mpifed.storage.variants import Origin, comparable_settings, variants

log = logging.getLogger(__name__)
T = TypeVar("T")
_SINCE_VERSION_2 = ("joules", "test_loss", "personal_loss")
_IS_IMAGINED = "epsilon_is_imagined"
_CURE = "Name a run's folder or its trace.h5."


def read_runs(folder: str | os.PathLike[str], table: str = "rounds") -> pd.DataFrame:
    """One table of all runs under a folder. A damaged run is named in a warning and left out.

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
    runs, faults = read_each([folder], lambda path: read_from_trace(path, partial(_origin_and_table, table)))
    warn_of_left_out(faults)
    origins = [origin for origin, _ in runs.values()]
    settings = [flatten(origin.header.config) for origin in origins]
    keys, has_cases = differing_keys(settings), any(origin.header.case for origin in origins)
    words = variants(origins, comparable_settings(origins))
    frames = []
    for (path, (origin, columns)), flat, variant in zip(runs.items(), settings, words, strict=True):
        name = (
            path.parent.relative_to(folder)
            if folder.is_dir() and path.parent != folder
            else path.absolute().parent.name
        )
        labels = {"run": str(name), **({"case": origin.header.case} if has_cases else {})}
        labels |= {key: as_cell(flat.get(key)) for key in keys}
        labels |= {"variant": variant} if any(words) else {}
        frame = as_frame(columns)
        frames.append(pd.concat([pd.DataFrame(labels, frame.index), frame], axis=1))
    joined = pd.concat(frames, ignore_index=True)
    return joined.fillna({_IS_IMAGINED: 0.0})


def _origin_and_table(table: str, file: h5py.File) -> tuple[Origin, dict[str, Array]]:
    header = header_of(file)
    return Origin.of(header, file), _labelled(header, columns_of(file[table]))


def _labelled(header: Header, columns: dict[str, Array]) -> dict[str, Array]:
    """A table in pandas or CSV has lost the description that says whose epsilon it holds."""
    if "epsilon" in columns and has_imagined_epsilon(header.config):
        return columns | {_IS_IMAGINED: np.ones(len(columns["epsilon"]))}
    return columns


def check_table(table: str) -> None:
    if table not in TABLES:
        raise BadInput(f"A trace has no table {table!r}. {suggestion(table, TABLES)}")


def as_cell(setting: Any) -> Any:
    """Lists become text, so that pandas can group by them."""
    return json.dumps(setting) if isinstance(setting, list | dict) else setting


def read_each(places: Sequence[Path], read: Callable[[Path], T]) -> tuple[dict[Path, T], list[str]]:
    """`read` every trace in or under `places`, and list the faults. Raises only if nothing can be read."""
    found: dict[Path, T] = {}
    faults, seen = [], set()
    for place in places:
        for path in (sorted(place.rglob(TRACE)) if place.is_dir() else ()) or [place]:
            try:
                if path.resolve() not in seen:
                    seen.add(path.resolve())
                    found[path] = read(path)
            except BadInput as fault:
                faults.append(str(fault))
    if not found:
        raise BadInput(" ".join(faults[:5]))
    return found, faults


def warn_of_left_out(faults: Iterable[str]) -> None:
    for fault in faults:
        log.warning(f"Left out: {fault}")


def read_columns(
    path: Path, wanted: Mapping[str, Iterable[str] | None], rows: slice = slice(None)
) -> tuple[Header, dict[str, dict[str, Array]]]:
    """The named columns of each table, or all of them."""

    def read(file: h5py.File) -> tuple[Header, dict[str, dict[str, Array]]]:
        header = header_of(file)
        return header, {
            table: _labelled(header, columns_of(file[table], names, rows)) for table, names in wanted.items()
        }

    return read_from_trace(path, read)


@hdf5.retried
def read_from_trace(path: Path, read: Callable[[h5py.File], T]) -> T:
    """`path` is a run's folder or its trace."""
    if existing(path).is_dir():
        if not (path / TRACE).exists():
            raise BadInput(f"{path} holds no {TRACE}. {_CURE}")
        path /= TRACE
    with hdf5.reading(path, "trace", _CURE) as file:
        return read(file)


def columns_of(group: h5py.Group, names: Iterable[str] | None = None, rows: slice = slice(None)) -> dict[str, Array]:
    """Those that the trace's release did not have yet are left out."""
    datasets = {
        name: group[name]
        for name in (group if names is None else names)
        if name in group or name not in _SINCE_VERSION_2
    }
    if len(set(map(len, datasets.values()))) > 1:
        raise ValueError(f"the columns of {group.name} differ in length")
    return {name: dataset[rows] for name, dataset in datasets.items()}


def columns_in_chunks(group: h5py.Group, names: Iterable[str]) -> Iterator[dict[str, Array]]:
    """A table that grows with the rounds, a little at a time."""
    return (columns_of(group, names, rows) for rows in hdf5.row_chunks(group["round"]))


def as_frame(columns: Mapping[str, Array]) -> pd.DataFrame:
    def cells(values: Array) -> Any:
        if values.dtype.kind == "S":
            return [value.decode() for value in values.tolist()]
        return list(values) if values.ndim > 1 else values

    return pd.DataFrame({name: cells(values) for name, values in columns.items()})
