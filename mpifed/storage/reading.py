"""Traces as pandas tables. Works without torch or MPI, and on runs that are still going."""

import json
import logging
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import h5py
import pandas as pd

from mpifed.errors import BadInput, suggestion
from mpifed.experiment.keys import differing_keys, flatten
from mpifed.files.text import existing
from mpifed.ragged import Array
from mpifed.storage import hdf5
from mpifed.storage.columns import TABLES
from mpifed.storage.folder import TRACE
from mpifed.storage.header import Header, header_of

log = logging.getLogger(__name__)
T = TypeVar("T")
_SINCE_VERSION_2 = ("joules",)
_CURE = "Name a run's folder or its trace.h5."


@dataclass(frozen=True, eq=False)
class Trace:
    status: str
    config: dict[str, Any] = field(repr=False)
    launches: list[dict[str, Any]] = field(repr=False)
    rounds: pd.DataFrame = field(repr=False)
    updates: pd.DataFrame = field(repr=False)
    clients: pd.DataFrame = field(repr=False)
    timings: pd.DataFrame = field(repr=False)


def read_trace(path: str | os.PathLike[str]) -> Trace:
    """The trace of one run, from its folder or its file."""
    header, tables = read_columns(Path(path), dict.fromkeys(TABLES))
    return Trace(header.status, header.config, header.launches, *map(as_frame, tables.values()))


def read_runs(folder: str | os.PathLike[str], table: str = "rounds") -> pd.DataFrame:
    """One table of all runs under `folder`, with `run`, `case` and the settings that differ as columns.

    A damaged run is named in a warning and left out.
    """
    folder = Path(folder)
    check_table(table)
    runs, faults = read_each([folder], lambda path: read_columns(path, {table: None}))
    warn_of(faults)
    settings = [flatten(header.config) for header, _ in runs.values()]
    keys, has_cases = differing_keys(settings), any(header.case for header, _ in runs.values())
    frames = []
    for (path, (header, tables)), flat in zip(runs.items(), settings, strict=True):
        name = (
            path.parent.relative_to(folder)
            if folder.is_dir() and path.parent != folder
            else path.absolute().parent.name
        )
        labels = {"run": str(name), **({"case": header.case} if has_cases else {})}
        labels |= {key: as_cell(flat.get(key)) for key in keys}
        frame = as_frame(tables[table])
        frames.append(pd.concat([pd.DataFrame(labels, frame.index), frame], axis=1))
    return pd.concat(frames, ignore_index=True)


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


def warn_of(faults: Iterable[str]) -> None:
    for fault in faults:
        log.warning(f"Left out: {fault}")


def read_columns(path: Path, wanted: Mapping[str, Iterable[str] | None]) -> tuple[Header, dict[str, dict[str, Array]]]:
    """The named columns of each table, or all of them."""
    if existing(path).is_dir():
        if not (path / TRACE).exists():
            raise BadInput(f"{path} holds no {TRACE}. {_CURE}")
        path /= TRACE
    with hdf5.reading(path, "trace", _CURE) as file:
        return header_of(file), {table: _columns(file[table], names) for table, names in wanted.items()}


def _columns(group: h5py.Group, names: Iterable[str] | None) -> dict[str, Array]:
    columns = {
        name: group[name][()]
        for name in (group if names is None else names)
        if name in group or name not in _SINCE_VERSION_2
    }
    if len({len(values) for values in columns.values()}) > 1:
        raise ValueError(f"the columns of {group.name} differ in length")
    return columns


def as_frame(columns: Mapping[str, Array]) -> pd.DataFrame:
    def cells(values: Array) -> Any:
        if values.dtype.kind == "S":
            return [value.decode() for value in values.tolist()]
        return list(values) if values.ndim > 1 else values

    return pd.DataFrame({name: cells(values) for name, values in columns.items()})
