"""What clients keep between rounds. Each one's state lives in host memory on one rank, its home."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

import numpy as np
from torch import Tensor

from mpifed.algorithms.block import ClientState
from mpifed.errors import fitting_in_memory
from mpifed.parallel.world import World
from mpifed.ragged import Array
from mpifed.storage.checkpoint import StateRows

_BYTES_AT_ONCE = 2**22
_States = dict[int, ClientState]


class ClientStates:
    def __init__(self, world: World, clients: int, in_use: bool) -> None:
        """If no part declares any state, rounds send no messages for it."""
        self._world, self.in_use = world, in_use
        self._kept: _States = {}
        self._borrowed: _States = {}
        self._trained: _States = {}
        """From the round under way, which may yet be abandoned."""
        self._cohort, self._trainers = np.zeros((2, 0), np.int64)
        self._versions = np.zeros(clients, np.int32)

    def home(self, clients: Array) -> Array:
        return np.asarray(clients % self._world.size)

    def at_home(self, client: int) -> ClientState:
        return {**self._kept.get(client, {}), **self._trained.get(client, {})}

    def versions(self) -> Array:
        """For all clients, with the round under way. It is 0 for one that never trained, and rises when it does."""
        versions = self._versions.copy()
        versions[self._cohort] += 1
        return versions

    def borrow(self, clients: Array, trainers: Array) -> None:
        """On all ranks together: bring each client's state to the rank that trains it."""
        if self.in_use:
            self._cohort, self._trainers, self._trained = clients, trainers, {}
            self._borrowed = self._moved(self._kept, self.home(clients), trainers)

    def borrowed(self, client: int) -> ClientState:
        return self._borrowed.get(client) or self._kept.get(client, {})

    def keep(self, clients: Array, state: Mapping[str, Tensor]) -> None:
        with fitting_in_memory("The clients' state", "Use more nodes, or lower partition.clients."):
            arrays = {name: rows.detach().cpu().numpy() for name, rows in state.items()}
            for row, client in enumerate(clients.tolist() if arrays else ()):
                self._trained[client] = {name: np.array(rows[row]) for name, rows in arrays.items()}
                self._borrowed.pop(client, None)

    def give_back(self) -> None:
        """On all ranks together."""
        if self.in_use:
            states = self._trained | self._moved(self._trained, self._trainers, self.home(self._cohort))
            ranks, me = self._world.size, self._world.rank
            self._borrowed, self._trained = {}, {client: own for client, own in states.items() if client % ranks == me}

    def commit(self) -> None:
        self._kept.update({client: self.at_home(client) for client in self._trained})
        self._versions[self._cohort] += 1
        self._cohort, self._trained = self._cohort[:0], {}

    def holders(self) -> Array:
        """This rank's clients that have state."""
        return np.array(sorted(self._kept), np.int64)

    def stored(self) -> Iterator[StateRows]:
        """This rank's committed state, a little at a time."""
        by_name: dict[str, list[int]] = defaultdict(list)
        for client in sorted(self._kept):
            for name in self._kept[client]:
                by_name[name].append(client)
        for name, clients in sorted(by_name.items()):
            rows = max(_BYTES_AT_ONCE // max(self._kept[clients[0]][name].nbytes, 1), 1)
            for first in range(0, len(clients), rows):
                some = clients[first : first + rows]
                yield StateRows(name, np.array(some), np.stack([self._kept[client][name] for client in some]))

    def restore(self, holders: Array, stored: Iterable[StateRows]) -> None:
        """`holders` are those of all ranks, and `stored` is this one's."""
        self._versions[holders] = 1
        for rows in stored:
            for client, row in zip(rows.clients.tolist(), rows.values, strict=True):
                self._kept[client] = {**self._kept.get(client, {}), rows.name: np.array(row)}

    def _moved(self, states: _States, senders: Array, receivers: Array) -> _States:
        """What comes to this rank, when the state of each client of the cohort goes from one rank to another."""
        leaves, arrives = senders == self._world.rank, receivers == self._world.rank
        parcels: dict[int, _States] = defaultdict(dict)
        for client, rank in zip(*(each[leaves & ~arrives].tolist() for each in (self._cohort, receivers)), strict=True):
            parcels[rank][client] = states.get(client, {})
        received = self._world.exchange(parcels, np.unique(senders[arrives & ~leaves]).tolist())
        return {client: state for parcel in received for client, state in parcel.items()}
