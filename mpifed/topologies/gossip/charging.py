"""What the clock charges under gossip: one upload for each neighbour, one after another, and no download."""

from dataclasses import dataclass

import numpy as np

from mpifed.ragged import Array
from mpifed.schedule.devices.speeds import Speeds, StartTime
from mpifed.schedule.work.rule import Costs
from mpifed.schedule.workload import Workload
from mpifed.topologies.gossip.graphs import Graph


@dataclass(frozen=True, kw_only=True)
class PeerCosts(Costs):
    """The price list of a job whose `bytes_up` are those of one link."""

    fewest_uploads: Array
    """For each client, in a round in which it has anyone to send to."""

    def least_transfer_seconds(self, speeds: Speeds, clients: Array, times: Array) -> Array:
        return np.asarray(self.fewest_uploads[clients] * speeds.upload_seconds(clients, self.bytes_up, times))


@dataclass(frozen=True, eq=False, kw_only=True)
class PeerWorkload(Workload):
    """Makes jobs that send to each neighbour who starts the round with them. Nobody can foresee who will drop out."""

    graph: Graph
    peers: Array
    """The client of each of the graph's peers."""

    def _time_transfers(self, jobs: Array, time: StartTime) -> None:
        if not len(jobs):
            return
        clients = jobs["client"]
        uploads = self.graph.fan_out(int(jobs["started"][0]), np.searchsorted(self.peers, clients))
        jobs["bytes_up"] = uploads * self.costs.bytes_up
        jobs["upload_seconds"] = uploads * self.speeds.upload_seconds(clients, self.costs.bytes_up, time)
