"""What clients keep between rounds. Each one's state lives in host memory on one rank, its home."""

from collections.abc import Iterator, Mapping

import numpy as np

from mpifed.parallel.world import World
from mpifed.ragged import Array
from mpifed.storage.checkpoint import Piece

ClientState = Mapping[str, Array]
_PIECE_BYTES = 2**26


class ClientStates:
    def __init__(self, world: World) -> None:
        self._world = world
        self._kept: dict[int, ClientState] = {}
        self._pending: dict[int, ClientState] = {}
        """From the round under way, which may yet be abandoned."""

    def home(self, clients: Array) -> Array:
        return np.asarray(clients % self._world.size)

    def at_home(self, client: int) -> ClientState:
        return {**self._kept.get(client, {}), **self._pending.get(client, {})}

    def borrow(self, clients: Array, ranks: Array) -> dict[int, ClientState]:
        """Bring each client's state to the rank that trains it."""
        parcels: list[dict[int, ClientState]] = [{} for _ in range(self._world.size)]
        for client, rank in zip(clients.tolist(), ranks.tolist(), strict=True):
            if client in self._kept:
                parcels[rank][client] = self._kept[client]
        return self._merged(parcels)

    def give_back(self, states: Mapping[int, ClientState]) -> None:
        parcels: list[dict[int, ClientState]] = [{} for _ in range(self._world.size)]
        for client, state in states.items():
            parcels[client % self._world.size][client] = state
        self._pending = self._merged(parcels)

    def commit(self) -> None:
        for client in self._pending:
            self._kept[client] = self.at_home(client)
        self._pending = {}

    def pieces(self) -> Iterator[Piece]:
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
            rows = max(_PIECE_BYTES // max(max(sizes.get(name, 1) for _, sizes in everyone), 1), 1)
            for piece in np.array_split(clients, -(-len(clients) // rows)):
                mine = {client: self._kept[client][name] for client in piece.tolist() if client in self._kept}
                found = {client: row for part in self._world.gather(mine) for client, row in part.items()}
                if found:
                    yield Piece(name, piece, np.stack([found[client] for client in piece.tolist()]))

    def restore(self, pieces: Iterator[Piece]) -> None:
        """`pieces` come from rank 0, and are empty elsewhere."""
        while self._world.any((piece := next(pieces, None)) is not None):
            rows = zip(piece.clients.tolist(), piece.values, strict=True) if piece else ()
            self.give_back({client: {piece.name: np.array(row)} for client, row in rows} if piece else {})
            self.commit()

    def _merged(self, parcels: list[dict[int, ClientState]]) -> dict[int, ClientState]:
        return {client: state for parcel in self._world.exchange(parcels) for client, state in parcel.items()}
