"""Saving and restoring the clients' state. On several ranks, each has a file of its own beside the checkpoint."""

import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import numpy as np

from mpifed.parallel.world import World
from mpifed.ragged import Array
from mpifed.rounds.client_states import ClientStates
from mpifed.storage.checkpoint import HOLDERS, Checkpoint, StateRows, part_name, write_checkpoint
from mpifed.storage.folder import PARTS, RunFolder, flush_folders

_PARTS_PREFIX = "clients-"
PARTS_PATTERN = f"{_PARTS_PREFIX}*"
"""It matches the folders of clients' state, of which each checkpoint has its own."""


class ClientEntries(NamedTuple):
    """What the checkpoint itself holds about the clients: their state, or where that is."""

    attributes: dict[str, Any]
    arrays: dict[str, Array]
    rows: Iterator[StateRows]


class ClientFiles:
    """Lets each rank write and read its own clients' state. Rank 0 does it for a rank that cannot see the folder.

    All ranks make it, and call its methods, together.
    """

    def __init__(self, clients: ClientStates, folder: RunFolder, world: World) -> None:
        self._clients = clients
        self._folder = folder
        self._world = world
        # A rank that reads another claim than rank 0 does, or none, is on a node that lacks the folder.
        owners = world.allgather(folder.owner()) if clients.in_use else []
        self._cut_off_ranks = [rank for rank, owner in enumerate(owners) if owner != owners[0]]

    def save(self, round_number: int) -> ClientEntries:
        """Write each rank's file, and return what rank 0 must put into the checkpoint."""
        world = self._world
        if world.size == 1 or not self._clients.in_use:
            return ClientEntries({}, {}, self._clients.stored())

        parts = world.broadcast(f"{PARTS}/{_PARTS_PREFIX}{round_number}-{uuid.uuid4().hex[:8]}")
        own_clients = self._clients.holders()
        clients_by_rank = world.gather(own_clients)
        relays = {rank: world.stream(self._clients.stored(), rank, 0) for rank in self._cut_off_ranks}
        with world.together(), self._folder.reporting_faults(), _exhausting(relays.values()):
            if world.rank not in self._cut_off_ranks and len(own_clients):
                self._write(parts, world.rank, self._clients.stored())
            if world.rank == 0:
                for rank, relay in relays.items():
                    self._write(parts, rank, relay)

        arrays = {}
        if world.rank == 0:
            flush_folders(self._folder.path / parts, self._folder.path / PARTS, self._folder.path)
            arrays[HOLDERS] = _table_of_holders(clients_by_rank)
        return ClientEntries({"parts": parts}, arrays, iter(()))

    def restore(self, checkpoint: Checkpoint) -> None:
        """Give each rank the state of its own clients, whichever ranks wrote it."""
        world = self._world
        clients = checkpoint.holders[:, 0]

        def state_for(rank: int) -> Iterator[StateRows]:
            return checkpoint.stored_state(clients[self._clients.home(clients) == rank])

        relays = {rank: world.stream(state_for(rank), 0, rank) for rank in self._cut_off_ranks}
        with world.together(), _exhausting(relays.values()):
            own_state = relays[world.rank] if world.rank in relays else state_for(world.rank)
            self._clients.restore(clients, own_state)

    def _write(self, parts: str, rank: int, rows: Iterator[StateRows]) -> None:
        (self._folder.path / parts).mkdir(parents=True, exist_ok=True)
        write_checkpoint(self._folder.path / part_name(parts, rank), {}, {}, rows)


def _table_of_holders(clients_by_rank: Sequence[Array]) -> Array:
    """Return a row for each client that has state: the client, and the rank whose file has it."""
    pieces = [np.stack([clients, np.full(len(clients), rank)], axis=1) for rank, clients in enumerate(clients_by_rank)]
    return np.concatenate(pieces)


@contextmanager
def _exhausting(relays: Iterable[Iterator[StateRows]]) -> Iterator[None]:
    """Go through each relay to its end afterwards, also after a failure, or its other end would wait for ever."""
    with ExitStack() as stack:
        for relay in reversed(list(relays)):
            stack.callback(_exhaust, relay)
        yield


def _exhaust(relay: Iterator[StateRows]) -> None:
    for _ in relay:
        pass
