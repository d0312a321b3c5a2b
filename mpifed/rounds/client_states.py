"""What clients keep between rounds. Each one's state lives in host memory on one rank, its home."""

from collections.abc import Iterator, Mapping

import numpy as np
from torch import Tensor

from mpifed.algorithms.block import ClientState
from mpifed.parallel.world import World
from mpifed.ragged import Array
from mpifed.storage.checkpoint import StateRows

_BYTES_AT_ONCE = 2**26


class ClientStates:
    def __init__(self, world: World, in_use: bool) -> None:
        """If no part declares any state, rounds send no messages for it."""
        self._world, self._in_use = world, in_use
        self._kept: dict[int, ClientState] = {}
        self._borrowed: dict[int, ClientState] = {}
        self._trained: dict[int, ClientState] = {}
        self._pending: dict[int, ClientState] = {}
        """From the round under way, which may yet be abandoned."""

    def home(self, clients: Array) -> Array:
        return np.asarray(clients % self._world.size)

    def at_home(self, client: int) -> ClientState:
        return {**self._kept.get(client, {}), **self._pending.get(client, {})}

    def borrow(self, clients: Array, ranks: Array) -> None:
        """On all ranks together: bring each client's state to the rank that trains it."""
        if self._in_use:
            parcels: list[dict[int, ClientState]] = [{} for _ in range(self._world.size)]
            for client, rank in zip(clients.tolist(), ranks.tolist(), strict=True):
                if client in self._kept:
                    parcels[rank][client] = self._kept[client]
            self._borrowed = self._merged(parcels)

    def borrowed(self, client: int) -> ClientState:
        return self._borrowed.get(client, {})

    def keep(self, clients: Array, state: Mapping[str, Tensor]) -> None:
        arrays = {name: rows.detach().cpu().numpy() for name, rows in state.items()}
        for row, client in enumerate(clients.tolist() if arrays else ()):
            self._trained[client] = {name: np.array(rows[row]) for name, rows in arrays.items()}

    def give_back(self) -> None:
        """On all ranks together."""
        if self._in_use:
            self._send_home(self._trained)
        self._borrowed, self._trained = {}, {}

    def commit(self) -> None:
        for client in self._pending:
            self._kept[client] = self.at_home(client)
        self._pending = {}

    def stored(self) -> Iterator[StateRows]:
        """The committed state, a little at a time, by client. All ranks iterate, and rank 0 gets the values."""
        held: dict[str, list[int]] = {}
        row_bytes: dict[str, int] = {}
        for client, state in self._kept.items():
            for name, values in state.items():
                held.setdefault(name, []).append(client)
                row_bytes[name] = values.nbytes
        everyone = self._world.allgather((held, row_bytes))
        for name in sorted({name for names, _ in everyone for name in names}):
            clients = np.sort([client for names, _ in everyone for client in names.get(name, ())])
            rows = max(_BYTES_AT_ONCE // max(max(sizes.get(name, 1) for _, sizes in everyone), 1), 1)
            for some in np.array_split(clients, -(-len(clients) // rows)):
                mine = {client: self._kept[client][name] for client in some.tolist() if client in self._kept}
                found = {client: row for part in self._world.gather(mine) for client, row in part.items()}
                if found:
                    yield StateRows(name, some, np.stack([found[client] for client in some.tolist()]))

    def restore(self, stored: Iterator[StateRows]) -> None:
        """`stored` comes from rank 0, and is empty elsewhere."""
        while self._world.any((rows := next(stored, None)) is not None):
            pairs = zip(rows.clients.tolist(), rows.values, strict=True) if rows else ()
            self._send_home({client: {rows.name: np.array(row)} for client, row in pairs} if rows else {})
            self.commit()

    def _send_home(self, states: Mapping[int, ClientState]) -> None:
        parcels: list[dict[int, ClientState]] = [{} for _ in range(self._world.size)]
        for client, state in states.items():
            parcels[client % self._world.size][client] = state
        self._pending = self._merged(parcels)

    def _merged(self, parcels: list[dict[int, ClientState]]) -> dict[int, ClientState]:
        return {client: state for parcel in self._world.exchange(parcels) for client, state in parcel.items()}
