"""What clients keep between rounds, such as a control variate or a personal model."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping

import numpy as np
from torch import Tensor

from mpifed.algorithms.block import ClientState
from mpifed.errors import fitting_in_memory
from mpifed.parallel.world import World
from mpifed.ragged import Array
from mpifed.storage.checkpoint import BEST_STATE, StateRows

_BYTES_STORED_AT_ONCE = 2**22
_States = dict[int, ClientState]
_Homes = Callable[[Array], Array | None]


class ClientStates:
    """One rank's share of the clients' state. Each client's state lives in host memory on one rank, its home.

    In a round, the rank that trains a client calls `borrow`, `borrowed`, `keep` and `give_back`, in that order. The new
    state stands beside the old until `commit`, so that the round can be abandoned.
    """

    def __init__(self, world: World, clients: int, in_use: bool, homes: _Homes = lambda _: None) -> None:
        """`homes` gives each client's home. Where it gives None, the clients are dealt to the ranks in turn."""
        self._world = world
        self._homes = homes
        self.in_use = in_use
        """Whether any part declares client state. If none does, rounds send no messages for it."""
        self._committed: _States = {}
        self._best: _States = {}
        self._versions = np.zeros(clients, np.int32)

        # These are of the round under way.
        self._cohort = np.zeros(0, np.int64)
        self._trainers = np.zeros(0, np.int64)
        self._borrowed: _States = {}
        self._trained: _States = {}

    def home(self, clients: Array) -> Array:
        """Return the rank that is each client's home."""
        homes = self._homes(clients)
        return np.asarray(clients % self._world.size) if homes is None else homes

    def at_home(self, client: int) -> ClientState:
        """Return the state of a client whose home is this rank, with what the round under way has changed."""
        return {**self._committed.get(client, {}), **self._trained.get(client, {})}

    def versions(self) -> Array:
        """Return a number for every client that rises when it trains, also in the round under way. It starts at 0."""
        versions = self._versions.copy()
        versions[self._cohort] += 1
        return versions

    def begin_round(self) -> None:
        """Forget what an abandoned round has left. A round may then borrow and give back several times."""
        self._trained = {}

    def borrow(self, clients: Array, trainers: Array) -> None:
        """Bring each client's state to the rank that trains it. All ranks call this together."""
        if not self.in_use:
            return
        self._versions[self._cohort] += 1  # those who have trained earlier in this round
        self._cohort = clients
        self._trainers = trainers
        self._borrowed = {}
        self.borrow_to_read(clients, trainers)

    def borrow_to_read(self, clients: Array, readers: Array) -> None:
        """After `borrow`, bring more clients' state to ranks that give none back. All ranks call this together."""
        if self.in_use:
            self._borrowed |= self._exchange(self.at_home, clients, senders=self.home(clients), receivers=readers)

    def borrowed(self, client: int) -> ClientState:
        """Return the state that a client's next job starts from, on the rank that trains it."""
        state = self._borrowed.get(client) or self._committed.get(client, {})
        return {**state, **self._trained[client]} if client in self._trained else state

    def keep(self, clients: Array, state: Mapping[str, Tensor]) -> None:
        """Take the state that some clients have just trained. Each tensor has a row for each client."""
        if not state:
            return
        with fitting_in_memory("The clients' state", "Use more nodes, or lower partition.clients."):
            arrays = {name: rows.detach().cpu().numpy() for name, rows in state.items()}
            for row, client in enumerate(clients.tolist()):
                self.revise(client, {name: np.array(rows[row]) for name, rows in arrays.items()})
                if old := self._borrowed.pop(client, None):
                    self._borrowed[client] = {name: values for name, values in old.items() if name not in arrays}

    def revise(self, client: int, state: ClientState) -> None:
        """Set some of what the round under way leaves on a client. After `give_back`, only its home may."""
        self._trained[client] = {**self._trained.get(client, {}), **state}

    def give_back(self) -> None:
        """Send each trained client's state home. All ranks call this together."""
        if not self.in_use:
            return
        arrived = self._exchange(self._new_state, self._cohort, self._trainers, receivers=self.home(self._cohort))
        states = self._trained | arrived
        clients = np.fromiter(states, np.int64)
        self._trained = {client: states[client] for client in clients[self.home(clients) == self._world.rank].tolist()}
        self._borrowed = {}

    def commit(self) -> None:
        """Make the state of the round under way the lasting one."""
        self._committed.update({client: self.at_home(client) for client in self._trained})
        self._versions[self._cohort] += 1
        self._cohort = self._cohort[:0]
        self._trained = {}

    def keep_as_best(self) -> None:
        """Keep the committed state as it is now. It is copied, since gossip writes later rounds into the same rows."""
        with fitting_in_memory("The best round's client state", "Use more nodes, or remove run.keep_best."):
            for client, state in self._committed.items():
                self._best[client] = {name: values.copy() for name, values in state.items()}

    def holders(self) -> Array:
        """Return this rank's clients that have state."""
        return np.array(sorted(self._committed), np.int64)

    def stored(self) -> Iterator[StateRows]:
        """Yield this rank's committed and best state for a checkpoint, a few megabytes at a time."""
        yield from _as_rows(self._committed, "")
        yield from _as_rows(self._best, BEST_STATE)

    def restore(self, holders: Array, stored: Iterable[StateRows]) -> None:
        """Take the state from a checkpoint. `holders` are those of all ranks, and `stored` is this rank's share."""
        self._versions[holders] = 1
        for rows in stored:
            states = self._best if rows.name.startswith(BEST_STATE) else self._committed
            name = rows.name.removeprefix(BEST_STATE)
            for client, row in zip(rows.clients.tolist(), rows.values, strict=True):
                states[client] = {**states.get(client, {}), name: np.array(row)}

    def _new_state(self, client: int) -> ClientState:
        return self._trained.get(client, {})

    def _exchange(
        self, state_of: Callable[[int], ClientState], clients: Array, senders: Array, receivers: Array
    ) -> _States:
        """Move the state of each client from its sender to its receiver. Return what comes here."""
        is_sender = senders == self._world.rank
        is_receiver = receivers == self._world.rank
        leaves = is_sender & ~is_receiver
        arrives = is_receiver & ~is_sender

        parcels: dict[int, _States] = defaultdict(dict)
        for client, rank in zip(clients[leaves].tolist(), receivers[leaves].tolist(), strict=True):
            parcels[rank][client] = state_of(client)
        received = self._world.exchange(parcels, np.unique(senders[arrives]).tolist())
        return {client: state for parcel in received for client, state in parcel.items()}


def _as_rows(states: _States, prefix: str) -> Iterator[StateRows]:
    holders_by_name: dict[str, list[int]] = defaultdict(list)
    for client in sorted(states):
        for name in states[client]:
            holders_by_name[name].append(client)

    for name, holders in sorted(holders_by_name.items()):
        row_bytes = max(states[holders[0]][name].nbytes, 1)
        rows_at_once = max(_BYTES_STORED_AT_ONCE // row_bytes, 1)
        for first in range(0, len(holders), rows_at_once):
            clients = holders[first : first + rows_at_once]
            values = np.stack([states[client][name] for client in clients])
            yield StateRows(prefix + name, np.array(clients), values)
