"""Each rank saves and restores its own clients' state. Rank 0 does it for a node that lacks the run's folder."""

import uuid
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import numpy as np

from mpifed.parallel.world import World
from mpifed.ragged import Array
from mpifed.rounds.client_states import ClientStates
from mpifed.storage.checkpoint import HOLDERS, Checkpoint, StateRows, part_name, write_checkpoint
from mpifed.storage.folder import PARTS, RunFolder, flush_folders

PATTERN = "clients-*"


class ClientEntries(NamedTuple):
    """What the checkpoint itself must hold."""

    attributes: dict[str, Any]
    arrays: dict[str, Array]
    rows: Iterator[StateRows]


class ClientFiles:
    """All ranks make it, and call its methods, together."""

    def __init__(self, clients: ClientStates, folder: RunFolder, world: World) -> None:
        self._clients, self._folder, self._world = clients, folder, world
        owners = world.allgather(folder.owner()) if clients.in_use else []
        self._cut_off = [rank for rank, owner in enumerate(owners) if owner != owners[0]]

    def save(self, round_number: int) -> ClientEntries:
        world, folder = self._world, self._folder
        if world.size == 1 or not self._clients.in_use:
            return ClientEntries({}, {}, self._clients.stored())
        parts = world.broadcast(f"{PARTS}/{PATTERN.replace('*', f'{round_number}-{uuid.uuid4().hex[:8]}')}")
        holders = world.gather(own := self._clients.holders())
        relays = {rank: world.stream(self._clients.stored(), rank, 0) for rank in self._cut_off}
        with world.together(), folder.reporting_faults(), _exhausting(relays.values()):
            if world.rank not in self._cut_off and len(own):
                self._write(parts, world.rank, self._clients.stored())
            for rank in relays if world.rank == 0 else ():
                self._write(parts, rank, relays[rank])
        rows = [np.stack([clients, np.full(len(clients), rank)], axis=1) for rank, clients in enumerate(holders)]
        if rows:
            flush_folders(folder.path / parts, folder.path / PARTS, folder.path)
        return ClientEntries({"parts": parts}, {HOLDERS: np.concatenate(rows)} if rows else {}, iter(()))

    def restore(self, checkpoint: Checkpoint) -> None:
        world, holders = self._world, checkpoint.holders[:, 0]

        def state_of(rank: int) -> Iterator[StateRows]:
            return checkpoint.client_state(holders[self._clients.home(holders) == rank])

        relays = {rank: world.stream(state_of(rank), 0, rank) for rank in self._cut_off}
        with world.together(), _exhausting(relays.values()):
            self._clients.restore(holders, relays.get(world.rank) or state_of(world.rank))

    def _write(self, parts: str, rank: int, rows: Iterator[StateRows]) -> None:
        (self._folder.path / parts).mkdir(parents=True, exist_ok=True)
        write_checkpoint(self._folder.path / part_name(parts, rank), {}, {}, rows)


@contextmanager
def _exhausting(relays: Iterable[Iterator[StateRows]]) -> Iterator[None]:
    """Both ends must go through each relay to its end, also after a failure, or the other would wait for ever."""
    with ExitStack() as stack:
        for relay in reversed(list(relays)):
            stack.callback(deque, relay, maxlen=0)
        yield
