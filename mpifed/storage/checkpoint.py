"""Writing and reading checkpoint.h5.

The clients' state is in that file if one rank wrote it. Otherwise each rank's share is in a file of its own, called a
part, and the attribute `parts` names their folder.
"""

import json
import logging
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from mpifed.errors import BadInput, Unreadable, reading_file
from mpifed.ragged import Array
from mpifed.storage import hdf5, migrations
from mpifed.storage.checksum import USER_BLOCK_BYTES, matches_checksum, write_checksum
from mpifed.storage.folder import CHECKPOINT, PREVIOUS_CHECKPOINT, cure_for_damage

log = logging.getLogger(__name__)

HOLDERS = "holders"
BEST = "best"
"""The name of the best round by the run's own judge: its global model, or else its personal ones."""
BEST_PERSONAL = "best_personal"
"""The name of the best round of the personal models, in a run that has a global model too."""
BEST_STATE = "best:"
"""It stands before the names of the clients' state as it was in a best round."""
_CLIENT_STATE = "client_state"


@dataclass(frozen=True)
class StateRows:
    """One named kind of client state, with a row of `values` for each of some clients."""

    name: str
    clients: Array
    values: Array


@dataclass(frozen=True)
class Checkpoint:
    """A checkpoint in memory, in the present format. The clients' state stays on disk until it is asked for."""

    path: Path
    attributes: Mapping[str, Any]
    arrays: Mapping[str, Array]
    holders: Array
    """A row for each client with state: its number, and that of its part."""
    state_prefix: str | None = ""
    """What the names of this round's client state start with, or None if the clients' state is of another round."""

    @property
    def round(self) -> int:
        return int(self.attributes["round"])

    @property
    def version(self) -> int:
        """The format version that the file was written in."""
        return int(self.attributes["format_version"])

    @property
    def has_several_models(self) -> bool:
        """Whether it holds the models of several nodes. The one at its top is then only the first of them."""
        return bool(self.group("nodes"))

    @property
    def lacks_statistics(self) -> bool:
        """Whether the run has static statistics, and this is a round in which none were measured."""
        keys = self.decoded("exports").get("static_counts", ()) if "exports" in self.attributes else ()
        return bool(keys) and not any(self.arrays[f"model/{key}"] for key in keys)

    def decoded(self, name: str) -> Any:
        """Return the value of an attribute that holds JSON."""
        return json.loads(self.attributes[name])

    def group(self, name: str) -> dict[str, Array]:
        """Return the arrays below `name`, by their paths within it."""
        prefix = f"{name}/"
        return {path.removeprefix(prefix): values for path, values in self.arrays.items() if path.startswith(prefix)}

    def best(self, personal: bool = False) -> "Checkpoint":
        """Return this checkpoint as of the round that `run.keep_best` has kept, for the run or its personal models."""
        name = BEST_PERSONAL if personal and f"{BEST_PERSONAL}_round" in self.attributes else BEST
        best_round = self.attributes.get(f"{name}_round")
        has_clients = self.attributes.get(f"{name}_has_clients", False)
        if personal and not has_clients:
            raise BadInput(
                f"{self.path} holds no best personal models. They need a method that has personal models, "
                "validation samples on the clients, and run.keep_best = true."
            )
        if best_round is None:
            raise BadInput(f"{self.path} holds no best model. Run the experiment with run.keep_best = true.")
        if best_round == self.round:
            return self
        return replace(
            self,
            attributes={**self.attributes, "round": best_round},
            arrays={**self.arrays, **self.group(name)},
            state_prefix=BEST_STATE if has_clients else None,
        )

    def client_state(self, clients: Array) -> Iterator[StateRows]:
        """Yield the state that those clients had in this checkpoint's round."""
        for rows in self.stored_state(clients):
            prefix = BEST_STATE if rows.name.startswith(BEST_STATE) else ""
            if prefix == self.state_prefix:
                yield replace(rows, name=rows.name.removeprefix(prefix))

    def clients_with_state(self) -> Array:
        """Return the clients that had state in this checkpoint's round."""
        holders = self.holders[:, 0]
        if self.state_prefix == "":
            return holders
        return np.unique(np.concatenate([holders[:0], *(rows.clients for rows in self.client_state(holders))]))

    def stored_state(self, clients: Array) -> Iterator[StateRows]:
        """Yield the latest and the best state of those clients, a little at a time, from only the files with some."""
        for path in self.files_of(clients):
            with hdf5.reading(path, "checkpoint", cure_for_damage()) as file:
                for stored_name, piece in _state_pieces(file):
                    held = piece["clients"][()]
                    is_wanted = np.isin(held, clients)
                    if is_wanted.any():
                        name = migrations.current_state_name(stored_name, self.version)
                        yield StateRows(name, held[is_wanted], piece["values"][()][is_wanted])

    def check_parts_of(self, clients: Array) -> None:
        """Raise BadInput if a part that holds state of those clients is missing or damaged."""
        if "parts" not in self.attributes:
            return
        if damage := describe_damage(self.files_of(clients)):
            raise BadInput(damage)

    def files_of(self, clients: Array) -> list[Path]:
        """Return the files that hold state of those clients: some parts, or the checkpoint itself."""
        holders, part_numbers = self.holders.T
        needed = np.unique(part_numbers[np.isin(holders, clients)]).tolist()
        if parts := self.attributes.get("parts"):
            return [self.path.parent / part_name(parts, number) for number in needed]
        return [self.path] if needed else []


def part_name(parts: str, number: int) -> str:
    """Return a part's path within the run's folder, given that of the parts' folder."""
    return f"{parts}/{number}.h5"


def write_checkpoint(
    path: Path, attributes: Mapping[str, Any], arrays: Mapping[str, Array], client_state: Iterable[StateRows]
) -> None:
    """Write a checkpoint with its checksum. A part is written the same way, with client state alone."""
    with hdf5.writing(path, userblock_size=USER_BLOCK_BYTES) as file:
        file.attrs.update(attributes)
        for name, values in arrays.items():
            file[name] = values
        for rows in client_state:
            piece = file.create_group(f"{_CLIENT_STATE}/{rows.name}/{rows.clients[0]}")
            piece["clients"] = rows.clients
            piece["values"] = rows.values
    write_checksum(path)


@hdf5.retried
def read_checkpoint(path: Path, cure: str = "") -> Checkpoint:
    """Read a checkpoint of any format version so far. `cure` ends the message if the file is damaged or is none."""
    cure = cure or cure_for_damage()
    is_intact = _is_intact(path)
    # Opening checks the version, which comes first since a later format may keep its checksum elsewhere.
    with hdf5.reading(path, "checkpoint", cure) as file:
        if "rounds" in file:
            raise BadInput(f"{path} is a trace, which holds no model. Name the {CHECKPOINT} beside it.")
        if not is_intact:
            raise BadInput(f"{path} is truncated or corrupted: its checksum does not match. {cure}")
        attributes = migrations.current_attributes(file.attrs)
        arrays = {
            migrations.current_path(name, attributes["format_version"]): np.asarray(dataset[()])
            for name, dataset in _datasets(file, leaving_out=_CLIENT_STATE)
        }
        holders = arrays.pop(HOLDERS) if HOLDERS in arrays else _holders_within(file)
        return Checkpoint(path, attributes, arrays, holders)


def latest_checkpoint(folder: Path, with_bad_parts: Mapping[Path, str] | None = None) -> Checkpoint | None:
    """Return the folder's newest intact checkpoint, or None if it has never had any.

    The caller checks the parts. `with_bad_parts` has a message for each checkpoint that it has found wanting.
    """
    faults = []
    for path in (folder / CHECKPOINT, folder / PREVIOUS_CHECKPOINT):
        if not path.exists():
            continue
        if with_bad_parts and path in with_bad_parts:
            faults.append(BadInput(with_bad_parts[path]))
            continue
        try:
            checkpoint = read_checkpoint(path)
        except Unreadable:
            raise  # it is not damaged, so an older one must not take its place
        except BadInput as fault:
            faults.append(fault)
            continue
        if path.name != CHECKPOINT:
            log.warning(
                f"{folder / CHECKPOINT} is missing or damaged, so the one before, of round {checkpoint.round}, is used."
            )
        return checkpoint
    if faults:
        raise faults[0]
    return None


def checkpoint_in(place: Path, best: bool = False) -> Checkpoint:
    """Return the checkpoint that a user names by its file or by its run's folder."""
    checkpoint = read_checkpoint(place, "Name a run's folder.") if place.is_file() else latest_checkpoint(place)
    if checkpoint is None:
        raise BadInput(f"{place} holds no {CHECKPOINT}. Name one run's folder.")
    return checkpoint.best() if best else checkpoint


def describe_damage(parts: Iterable[Path]) -> str:
    """Return a message about the first part that is missing or damaged. It is empty if all are intact."""
    for part in parts:
        if not (part.is_file() and _is_intact(part)):
            return f"{part}, which holds clients' state, is missing or damaged. {cure_for_damage()}"
    return ""


def _is_intact(path: Path) -> bool:
    with reading_file(path, f"Cannot read {path}", cure_for_damage()):
        return matches_checksum(path)


def _datasets(group: h5py.Group, leaving_out: str = "") -> Iterator[tuple[str, h5py.Dataset]]:
    """Yield every dataset below the group, with its path in the file."""
    for name, item in group.items():
        if isinstance(item, h5py.Dataset):
            yield item.name.removeprefix("/"), item
        elif name != leaving_out:
            yield from _datasets(item)


def _state_pieces(file: h5py.File) -> Iterator[tuple[str, h5py.Group]]:
    """Yield each stored `StateRows` as its name and its group."""
    for name, pieces in file.get(_CLIENT_STATE, {}).items():
        for piece in pieces.values():
            yield name, piece


def _holders_within(file: h5py.File) -> Array:
    """Return `Checkpoint.holders` for a file without parts. It counts as part 0."""
    clients_by_piece = [piece["clients"][()] for _, piece in _state_pieces(file)]
    clients = np.unique(np.concatenate([np.zeros(0, int), *clients_by_piece]))
    return np.stack([clients, np.zeros_like(clients)], axis=1)
