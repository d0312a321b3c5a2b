"""Each client's speed, links, power and reliability."""

from dataclasses import dataclass, fields, replace

import numpy as np

from mpifed.ragged import Array
from mpifed.schedule.devices.speed_trace import SpeedTrace

MEGABITS_A_BYTE = 8e-6

StartTime = Array | float | None
"""When each job starts, or when all do. It may be None only if the speeds follow no trace."""


@dataclass(frozen=True)
class Speeds:
    """Each array is a key of `[clock]` with each client's value at time 0, and may be a column of `clock.devices`.

    A job has the values of its start, which `read` gives.
    """

    step_seconds: Array
    uplink_mbps: Array
    downlink_mbps: Array
    latency_seconds: Array
    jitter: Array
    dropout: Array
    compute_watts: Array
    radio_watts: Array
    """The two powers are NaN if neither is given."""
    trace: SpeedTrace | None = None
    """The keys that change with time, if any do."""

    def read(self, key: str, clients: Array, time: StartTime) -> Array:
        """Return each client's value of that key, for a job that starts at that time."""
        if self.trace is None or key not in self.trace.columns:
            values: Array = getattr(self, key)[clients]
            return values
        assert time is not None, "speeds that follow a trace need the job's start"
        return self.trace.read(key, clients, time)

    def is_ever_set(self, key: str) -> bool:
        """Return whether any client's value of that key is ever above 0."""
        traced = self.trace.columns if self.trace else {}
        return bool(traced.get(key, getattr(self, key)).any())

    def changes(self, clients: Array) -> tuple[Array, Array]:
        """Return clients and times at which to `read`, so as to see every value that those clients ever have."""
        return self.trace.changes(clients) if self.trace else (clients, np.zeros(len(clients)))

    def without_latency(self) -> "Speeds":
        """Return the speeds of clients that have no transfer to wait for."""
        trace = self.trace
        if trace is not None:
            others = {key: values for key, values in trace.columns.items() if key != "latency_seconds"}
            trace = replace(trace, columns=others)
        return replace(self, latency_seconds=np.zeros(len(self.latency_seconds)), trace=trace)

    def download_seconds(self, clients: Array, size: Array | float, time: StartTime = None) -> Array:
        """Return how long each client takes to receive `size` bytes."""
        latency = self.read("latency_seconds", clients, time)
        return np.asarray(latency + MEGABITS_A_BYTE * size / self.read("downlink_mbps", clients, time))

    def upload_seconds(self, clients: Array, size: Array | float, time: StartTime = None) -> Array:
        """Return how long each client takes to send `size` bytes."""
        latency = self.read("latency_seconds", clients, time)
        return np.asarray(latency + MEGABITS_A_BYTE * size / self.read("uplink_mbps", clients, time))

    def joules(self, jobs: Array) -> Array:
        """Return the energy that each job really spent."""
        clients = jobs["client"]
        computing = self.read("compute_watts", clients, jobs["start_time"]) * jobs["compute_seconds"]
        link_seconds = jobs["download_seconds"] + jobs["upload_seconds"]
        return np.asarray(computing + self.read("radio_watts", clients, jobs["start_time"]) * link_seconds)


SPEED_KEYS = [field.name for field in fields(Speeds) if field.name != "trace"]
