"""What the clock charges under gossip: one upload for each neighbour, one after another, and no download."""

from dataclasses import dataclass

import numpy as np

from mpifed.ragged import Array
from mpifed.schedule.devices.availability import Availability
from mpifed.schedule.devices.speeds import Speeds, StartTime
from mpifed.schedule.jobs import USED, durations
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

    def drop_absent_receivers(self, jobs: Array, availability: Availability) -> None:
        """A client must stay online until all who send to it are done. Its own job keeps the times that it spent."""
        rows = np.flatnonzero(jobs["status"] == USED)
        if availability.is_always_online or not len(rows):
            return
        stays = jobs[rows]
        seconds = durations(stays)
        present = np.searchsorted(self.peers, stays["client"])
        stays["upload_seconds"] += self.graph.largest_heard(int(stays["started"][0]), present, seconds) - seconds
        availability.drop_leavers(stays, float(stays["start_time"][0]))
        jobs["status"][rows] = stays["status"]

    def _time_transfers(self, jobs: Array, time: StartTime) -> None:
        if not len(jobs):
            return
        clients = jobs["client"]
        uploads = self.graph.fan_out(int(jobs["started"][0]), np.searchsorted(self.peers, clients))
        jobs["bytes_up"] = uploads * self.costs.bytes_up
        jobs["upload_seconds"] = uploads * self.speeds.upload_seconds(clients, self.costs.bytes_up, time)
