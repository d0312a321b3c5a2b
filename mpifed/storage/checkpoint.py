"""checkpoint.h5. Its first bytes, which HDF5 leaves to the user, hold a SHA-256 of all the rest."""

import contextlib
import hashlib
import logging
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from mpifed.errors import BadInput
from mpifed.ragged import Array
from mpifed.storage import hdf5
from mpifed.storage.folder import CHECKPOINT, PREVIOUS_CHECKPOINT

log = logging.getLogger(__name__)
_USER_BLOCK = 512
_CLIENT_STATE = "client_state"
_CURE = "Restore it from a backup, or start again with --overwrite."


@dataclass(frozen=True)
class Piece:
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

    def pieces(self) -> Iterator[Piece]:
        with hdf5.reading(self.path, "checkpoint", _CURE) as file:
            for name, pieces in file.get(_CLIENT_STATE, {}).items():
                for piece in pieces.values():
                    yield Piece(name, piece["clients"][()], piece["values"][()])


def write_checkpoint(
    path: Path, attributes: Mapping[str, Any], arrays: Mapping[str, Array], pieces: Iterable[Piece]
) -> None:
    with hdf5.writing(path, userblock_size=_USER_BLOCK) as file:
        file.attrs.update(attributes)
        for name, values in arrays.items():
            file[name] = values
        for piece in pieces:
            group = file.create_group(f"{_CLIENT_STATE}/{piece.name}/{piece.clients[0]}")
            group["clients"], group["values"] = piece.clients, piece.values
    checksum = _checksum(path)
    with path.open("r+b") as stream:
        stream.write(checksum)


def read_checkpoint(path: Path) -> Checkpoint:
    if not _is_intact(path):
        # Another format may keep its checksum elsewhere, so its version is the better message.
        try:
            with hdf5.reading(path, "checkpoint", _CURE):
                pass
        except hdf5.NewerFormat:
            raise
        except BadInput:
            pass
        raise BadInput(f"{path} is truncated or corrupted: its checksum does not match. {_CURE}")
    arrays = {}

    def collect(name: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset) and not name.startswith(f"{_CLIENT_STATE}/"):
            arrays[name] = np.asarray(item[()])

    with hdf5.reading(path, "checkpoint", _CURE) as file:
        file.visititems(collect)
        return Checkpoint(path, dict(file.attrs), arrays)


def latest_checkpoint(folder: Path) -> Checkpoint | None:
    """The newest intact one, or None if there has never been any."""
    damage = []
    for path in filter(Path.exists, (folder / CHECKPOINT, folder / PREVIOUS_CHECKPOINT)):
        try:
            found = read_checkpoint(path)
        except hdf5.NewerFormat:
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
    with contextlib.suppress(OSError), path.open("rb") as stream:
        return stream.read(_USER_BLOCK) == _checksum(path)
    return False


def _checksum(path: Path) -> bytes:
    with path.open("rb") as stream:
        stream.seek(_USER_BLOCK)
        return f"sha256 {hashlib.file_digest(stream, 'sha256').hexdigest()}\n".encode().ljust(_USER_BLOCK, b"\0")
