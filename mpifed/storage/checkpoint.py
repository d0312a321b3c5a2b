"""checkpoint.h5. Its first bytes, which HDF5 leaves to the user, hold a SHA-256 of all the rest."""

import hashlib
import logging
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from mpifed.errors import BadInput, Unreadable, reading_file
from mpifed.ragged import Array
from mpifed.storage import hdf5, migrations
from mpifed.storage.folder import CHECKPOINT, PREVIOUS_CHECKPOINT

log = logging.getLogger(__name__)
_USER_BLOCK = 512
_CLIENT_STATE = "client_state"
_CURE = "Restore it from a backup, or start again with --overwrite."


@dataclass(frozen=True)
class StateRows:
    """One kind of state, for some clients."""

    name: str
    clients: Array
    values: Array


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    attributes: Mapping[str, Any]
    arrays: Mapping[str, Array]

    @property
    def round(self) -> int:
        return int(self.attributes["round"])

    @property
    def version(self) -> int:
        return int(self.attributes["format_version"])

    def group(self, name: str) -> dict[str, Array]:
        prefix = f"{name}/"
        return {path.removeprefix(prefix): values for path, values in self.arrays.items() if path.startswith(prefix)}

    def client_state(self) -> Iterator[StateRows]:
        with hdf5.reading(self.path, "checkpoint", _CURE) as file:
            for stored_name, parts in file.get(_CLIENT_STATE, {}).items():
                name = migrations.current_state_name(stored_name, self.version)
                for part in parts.values():
                    yield StateRows(name, part["clients"][()], part["values"][()])


def write_checkpoint(
    path: Path, attributes: Mapping[str, Any], arrays: Mapping[str, Array], client_state: Iterable[StateRows]
) -> None:
    with hdf5.writing(path, userblock_size=_USER_BLOCK) as file:
        file.attrs.update(attributes)
        for name, values in arrays.items():
            file[name] = values
        for rows in client_state:
            group = file.create_group(f"{_CLIENT_STATE}/{rows.name}/{rows.clients[0]}")
            group["clients"], group["values"] = rows.clients, rows.values
    checksum = _checksum(path)
    with path.open("r+b") as stream:
        stream.write(checksum)


def read_checkpoint(path: Path, cure: str = _CURE) -> Checkpoint:
    intact = _is_intact(path)
    # The version comes first, since another format may keep its checksum elsewhere.
    with hdf5.reading(path, "checkpoint", cure) as file:
        if "rounds" in file:
            raise BadInput(f"{path} is a trace, which holds no model. Name the {CHECKPOINT} beside it.")
        if not intact:
            raise BadInput(f"{path} is truncated or corrupted: its checksum does not match. {cure}")
        attributes, arrays = migrations.current_attributes(file.attrs), {}

        def collect(name: str, item: Any) -> None:
            if isinstance(item, h5py.Dataset) and not name.startswith(f"{_CLIENT_STATE}/"):
                arrays[migrations.current_path(name, attributes["format_version"])] = np.asarray(item[()])

        file.visititems(collect)
        return Checkpoint(path, attributes, arrays)


def latest_checkpoint(folder: Path) -> Checkpoint | None:
    """The newest intact one, or None if there has never been any."""
    damage = []
    for path in filter(Path.exists, (folder / CHECKPOINT, folder / PREVIOUS_CHECKPOINT)):
        try:
            found = read_checkpoint(path)
        except Unreadable:
            raise
        except BadInput as error:
            damage.append(error)
            continue
        if path.name != CHECKPOINT:
            log.warning(
                f"{folder / CHECKPOINT} is missing or damaged, so the one before, of round {found.round}, is used."
            )
        return found
    if damage:
        raise damage[0]
    return None


def _is_intact(path: Path) -> bool:
    with reading_file(path, f"Cannot read {path}", _CURE), path.open("rb") as stream:
        return stream.read(_USER_BLOCK) == _checksum(path)


def _checksum(path: Path) -> bytes:
    with path.open("rb") as stream:
        stream.seek(_USER_BLOCK)
        return f"sha256 {hashlib.file_digest(stream, 'sha256').hexdigest()}\n".encode().ljust(_USER_BLOCK, b"\0")
