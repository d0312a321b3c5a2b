"""The edges of a hierarchy: their clients, their shares of the objective, and their links to the cloud."""

import numpy as np

from mpifed.errors import BadInput
from mpifed.experiment.per_client import check_one_a_client
from mpifed.ragged import Array, Groups
from mpifed.schedule.devices.speeds import MEGABITS_A_BYTE
from mpifed.topologies.hierarchy.settings import HierarchySettings


class Edges:
    """The edges, numbered from 0. Each has a client with training samples."""

    def __init__(self, settings: HierarchySettings, client_shares: Array) -> None:
        self.of_client = _edge_of_each_client(settings.edges, len(client_shares))
        members = np.flatnonzero(client_shares)
        self.count = int(self.of_client.max()) + 1
        _refuse_empty_edges(self.of_client, members, self.count)

        self._members = Groups.by_owner(members, self.of_client[members], self.count)
        totals = np.bincount(self.of_client, client_shares)
        self.shares: Array = totals / totals.sum()
        """Q, the share of all of each edge's clients."""
        self.shares_within: Array = client_shares / self.shares[self.of_client]
        """Each client's share of its own edge."""

        self._uplink_mbps = self._one_an_edge("uplink_mbps", settings.uplink_mbps)
        self._downlink_mbps = self._one_an_edge("downlink_mbps", settings.downlink_mbps)
        self._latency_seconds = self._one_an_edge("latency_seconds", settings.latency_seconds)

    def members(self, edge: int) -> Array:
        """Return the edge's clients that have training samples."""
        return self._members.rows_of(np.array([edge]))

    def download_seconds(self, size: float) -> Array:
        """Return how long each edge takes to receive `size` bytes from the cloud."""
        return self._latency_seconds + MEGABITS_A_BYTE * size / self._downlink_mbps

    def upload_seconds(self, size: float) -> Array:
        """Return how long each edge takes to send `size` bytes to the cloud."""
        return self._latency_seconds + MEGABITS_A_BYTE * size / self._uplink_mbps

    def _one_an_edge(self, key: str, value: float | list[float] | None) -> Array:
        """A link without a rate is infinitely fast."""
        if isinstance(value, list) and len(value) != self.count:
            raise BadInput(f"topology.{key} lists {len(value)} values for {self.count} edges. Give one an edge.")
        return np.full(self.count, np.inf if value is None else value, np.float64)


def _edge_of_each_client(edges: int | list[int], clients: int) -> Array:
    if isinstance(edges, list):
        check_one_a_client("topology.edges", edges, clients)
        return np.array(edges, np.int64)
    if edges > clients:
        raise BadInput(f"topology.edges is {edges} for {clients} clients, so some edge would be empty. Lower it.")
    return np.arange(clients) * edges // clients


def _refuse_empty_edges(edge_of_client: Array, members: Array, count: int) -> None:
    in_use = np.unique(edge_of_client[members])
    if len(in_use) == count:
        return
    # The numbers in use are sorted, so the first gap comes after all that equal their places.
    empty = int((in_use == np.arange(len(in_use))).sum())
    if empty in edge_of_client:
        raise BadInput(f"Edge {empty} is empty: none of its clients has training samples. Change topology.edges.")
    raise BadInput(f"Edge {empty} is empty: no client is on it. Number topology.edges from 0, without gaps.")
