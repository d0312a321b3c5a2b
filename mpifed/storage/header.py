"""What a trace says about its run, short of the tables. Needs no pandas, which is slow to import."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py

from mpifed.experiment.sections import with_defaults
from mpifed.front_end import option
from mpifed.storage import hdf5
from mpifed.storage.columns import TABLES


@dataclass(frozen=True)
class Header:
    config: dict[str, Any]
    status: str
    reason: str
    """Why it stopped, diverged or finished early."""
    case: str
    launches: list[dict[str, Any]]
    last_round: int


def header_of(file: h5py.File) -> Header:
    attributes = file.attrs
    config, launches = with_defaults(json.loads(attributes["config"])), list(json.loads(attributes["launches"]))
    return Header(
        config, attributes["status"], attributes["reason"], attributes["case"], launches, len(file["rounds/round"]) - 1
    )


@hdf5.retried
def verified_header(path: Path) -> Header:
    """Also reads every value once, which tests the checksums of the chunks."""
    with hdf5.reading(path, "trace", f"Restore it from a backup, or start again with {option('--overwrite')}.") as file:
        for table in TABLES:
            for dataset in file[table].values():
                for rows in hdf5.row_chunks(dataset):
                    dataset[rows]
        return header_of(file)
