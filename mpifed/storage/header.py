"""What a trace says about its run, short of the tables. It needs no pandas, which is slow to import."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py

from mpifed.experiment.sections import with_defaults
from mpifed.storage import hdf5
from mpifed.storage.columns import TABLES
from mpifed.storage.folder import cure_for_damage


@dataclass(frozen=True)
class Header:
    """A trace's attributes, and the last round that it holds."""

    config: dict[str, Any]
    status: str
    reason: str
    """Why it stopped, diverged or finished early."""
    case: str
    launches: list[dict[str, Any]]
    last_round: int


def header_of(file: h5py.File) -> Header:
    """Return the header of an open trace. Keys that its release did not have yet get their defaults."""
    attributes = file.attrs
    return Header(
        config=with_defaults(json.loads(attributes["config"])),
        status=attributes["status"],
        reason=attributes["reason"],
        case=attributes["case"],
        launches=list(json.loads(attributes["launches"])),
        last_round=len(file["rounds/round"]) - 1,
    )


@hdf5.retried
def verified_header(path: Path) -> Header:
    """Return a trace's header, or raise BadInput if any of its values is damaged."""
    with hdf5.reading(path, "trace", cure_for_damage()) as file:
        for table in TABLES:
            for dataset in file[table].values():
                for rows in hdf5.row_chunks(dataset):
                    dataset[rows]  # HDF5 tests a chunk's checksum when it reads the chunk
        return header_of(file)
