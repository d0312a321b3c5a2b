"""Each client's speed, links, power and reliability, fixed for the whole run."""

from dataclasses import dataclass, fields

import numpy as np

from mpifed.ragged import Array

_MEGABITS_A_BYTE = 8e-6


@dataclass(frozen=True)
class Speeds:
    """Each field is a key of `[clock]` with a value for each client, and may be a column of `clock.devices`."""

    step_seconds: Array
    uplink_mbps: Array
    downlink_mbps: Array
    latency_seconds: Array
    jitter: Array
    dropout: Array
    compute_watts: Array
    radio_watts: Array
    """The two powers are NaN if neither is given."""

    def download_seconds(self, clients: Array, size: Array | float) -> Array:
        """Return how long each client takes to receive `size` bytes."""
        return np.asarray(self.latency_seconds[clients] + _MEGABITS_A_BYTE * size / self.downlink_mbps[clients])

    def upload_seconds(self, clients: Array, size: Array | float) -> Array:
        """Return how long each client takes to send `size` bytes."""
        return np.asarray(self.latency_seconds[clients] + _MEGABITS_A_BYTE * size / self.uplink_mbps[clients])

    def joules(self, jobs: Array) -> Array:
        """Return the energy that each job really spent."""
        computing = self.compute_watts[jobs["client"]] * jobs["compute_seconds"]
        transferring = self.radio_watts[jobs["client"]] * (jobs["download_seconds"] + jobs["upload_seconds"])
        return np.asarray(computing + transferring)


SPEED_KEYS = [field.name for field in fields(Speeds)]
