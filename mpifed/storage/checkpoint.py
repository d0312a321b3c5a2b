"""checkpoint.h5. Its first bytes, which HDF5 leaves to the user, hold a SHA-256 of all the rest.

The clients' state is in it if one rank wrote it. Otherwise each rank's is in a part, and it names their folder.
"""

import hashlib
import logging
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from mpifed.errors import BadInput, Unreadable, reading_file
from mpifed.front_end import option
from mpifed.ragged import Array
from mpifed.storage import hdf5, migrations
from mpifed.storage.folder import CHECKPOINT, PREVIOUS_CHECKPOINT

log = logging.getLogger(__name__)
_USER_BLOCK = 512
_CLIENT_STATE, HOLDERS = "client_state", "holders"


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
    holders: Array
    """A row for each client with state: its number, and that of its part."""

    @property
    def round(self) -> int:
        return int(self.attributes["round"])

    @property
    def version(self) -> int:
        return int(self.attributes["format_version"])

    def group(self, name: str) -> dict[str, Array]:
        prefix = f"{name}/"
        return {path.removeprefix(prefix): values for path, values in self.arrays.items() if path.startswith(prefix)}

    def best(self) -> "Checkpoint":
        """With the model that `run.keep_best` has kept, and its round."""
        if (number := self.attributes.get("best_round")) is None:
            raise BadInput(f"{self.path} holds no best model. Run the experiment with run.keep_best = true.")
        arrays = {**self.arrays, **(self.group("best") if number != self.round else {})}
        return replace(self, attributes={**self.attributes, "round": number}, arrays=arrays)

    def client_state(self, clients: Array) -> Iterator[StateRows]:
        """It opens only the files that hold some of those clients."""
        for path in self.files_of(clients):
            with hdf5.reading(path, "checkpoint", _cure()) as file:
                for name, piece in _pieces(file):
                    if (wanted := np.isin(held := piece["clients"][()], clients)).any():
                        current = migrations.current_state_name(name, self.version)
                        yield StateRows(current, held[wanted], piece["values"][()][wanted])

    def check_parts_of(self, clients: Array) -> None:
        if "parts" in self.attributes and (damage := describe_damage(self.files_of(clients))):
            raise BadInput(damage)

    def files_of(self, clients: Array) -> list[Path]:
        """The checkpoint itself, or its parts."""
        numbers = np.unique(self.holders[np.isin(self.holders[:, 0], clients), 1]).tolist()
        parts = self.attributes.get("parts")
        return [self.path.parent / part_name(parts, number) if parts else self.path for number in numbers]


def part_name(parts: str, number: int) -> str:
    return f"{parts}/{number}.h5"


def write_checkpoint(
    path: Path, attributes: Mapping[str, Any], arrays: Mapping[str, Array], client_state: Iterable[StateRows]
) -> None:
    """A part is written likewise, with client state alone."""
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
        stream.flush()
        os.fsync(stream.fileno())


def describe_damage(parts: Iterable[Path]) -> str:
    """A message about the first that is missing or damaged, or nothing."""
    faulty = next((part for part in parts if not (part.is_file() and _is_intact(part))), None)
    return f"{faulty}, which holds clients' state, is missing or damaged. {_cure()}" if faulty else ""


@hdf5.retried
def read_checkpoint(path: Path, cure: str = "") -> Checkpoint:
    cure = cure or _cure()
    intact = _is_intact(path)
    # The version comes first, since another format may keep its checksum elsewhere.
    with hdf5.reading(path, "checkpoint", cure) as file:
        if "rounds" in file:
            raise BadInput(f"{path} is a trace, which holds no model. Name the {CHECKPOINT} beside it.")
        if not intact:
            raise BadInput(f"{path} is truncated or corrupted: its checksum does not match. {cure}")
        attributes, arrays = migrations.current_attributes(file.attrs), {}
        for name, item in _datasets(file, leaving_out=_CLIENT_STATE):
            arrays[migrations.current_path(name, attributes["format_version"])] = np.asarray(item[()])
        inside = np.unique(np.concatenate([np.zeros(0, int), *(piece["clients"][()] for _, piece in _pieces(file))]))
        holders = arrays.pop(HOLDERS, np.stack([inside, 0 * inside], axis=1))
        return Checkpoint(path, attributes, arrays, holders)


def latest_checkpoint(folder: Path, with_bad_parts: Mapping[Path, str] | None = None) -> Checkpoint | None:
    """The newest intact one, or None if there has never been any. Checking the parts is left to the caller."""
    damage = []
    for path in filter(Path.exists, (folder / CHECKPOINT, folder / PREVIOUS_CHECKPOINT)):
        try:
            if with_bad_parts and path in with_bad_parts:
                raise BadInput(with_bad_parts[path])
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


def checkpoint_in(place: Path, best: bool = False) -> Checkpoint:
    """From a run's folder, or the file itself."""
    checkpoint = read_checkpoint(place, "Name a run's folder.") if place.is_file() else latest_checkpoint(place)
    if checkpoint is None:
        raise BadInput(f"{place} holds no {CHECKPOINT}. Name one run's folder.")
    return checkpoint.best() if best else checkpoint


def _datasets(group: h5py.Group, leaving_out: str = "") -> Iterator[tuple[str, h5py.Dataset]]:
    for name, item in group.items():
        if isinstance(item, h5py.Dataset):
            yield item.name[1:], item
        elif name != leaving_out:
            yield from _datasets(item)


def _pieces(file: h5py.File) -> Iterator[tuple[str, h5py.Group]]:
    return ((name, piece) for name, pieces in file.get(_CLIENT_STATE, {}).items() for piece in pieces.values())


def _is_intact(path: Path) -> bool:
    with reading_file(path, f"Cannot read {path}", _cure()), path.open("rb") as stream:
        return stream.read(_USER_BLOCK) == _checksum(path)


def _checksum(path: Path) -> bytes:
    with path.open("rb") as stream:
        stream.seek(_USER_BLOCK)
        return f"sha256 {hashlib.file_digest(stream, 'sha256').hexdigest()}\n".encode().ljust(_USER_BLOCK, b"\0")


def _cure() -> str:
    return f"Restore it from a backup, or start again with {option('--overwrite')}."
