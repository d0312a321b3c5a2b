"""Speeds that change with the simulated time."""

import heapq
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mpifed.ragged import Array, Groups
from mpifed.schedule.jobs import SAME_INSTANT


@dataclass(frozen=True)
class SpeedTrace:
    """The rows of `clock.devices`, sorted by device and time. Each holds from its time until its device's next.

    Devices count from 0, and each has a row at time 0. Clients take the devices in order, round and round.
    """

    devices: Array
    times: Array
    columns: dict[str, Array]

    def read(self, key: str, clients: Array, time: Array | float) -> Array:
        """Return each client's value at its time."""
        wanted = self._devices_of(clients) * len(self._moments) + self._moment_at(time)
        rows = np.searchsorted(self._sort_keys, wanted, side="right") - 1
        return np.asarray(self.columns[key][rows])

    def changes(self, clients: Array) -> tuple[Array, Array]:
        """Return the client and the time of each row of each of the clients."""
        rows = Groups.by_owner(np.arange(len(self.devices)), self.devices, self.devices[-1] + 1)
        devices = self._devices_of(clients)
        return np.repeat(clients, rows.sizes[devices]), self.times[rows.rows_of(devices)]

    def least(self, key: str, clients: Array) -> "SpeedTrace":
        """Return the trace of one device, whose value is at every time the least of the clients'."""
        ends = np.append(np.where(np.diff(self.devices), np.inf, self.times[1:]), np.inf)
        rows = np.flatnonzero(np.isin(self.devices, self._devices_of(clients)))
        rows = rows[np.argsort(self.times[rows], kind="stable")]
        holding: list[tuple[float, float]] = []
        least_from: dict[float, float] = {}
        columns = (self.times[rows], ends[rows], self.columns[key][rows])
        for time, end, value in zip(*(column.tolist() for column in columns), strict=True):
            heapq.heappush(holding, (value, end))
            while holding[0][1] <= time:
                heapq.heappop(holding)
            least_from[time] = holding[0][0]
        times = np.array(list(least_from))
        return SpeedTrace(np.zeros(len(times), np.int64), times, {key: np.array(list(least_from.values()))})

    @cached_property
    def _moments(self) -> Array:
        return np.unique(self.times)

    @cached_property
    def _sort_keys(self) -> Array:
        """A whole number for each row, which rises with the device and then with the time."""
        return np.asarray(self.devices * len(self._moments) + np.searchsorted(self._moments, self.times))

    def _moment_at(self, time: Array | float) -> Array:
        return np.asarray(np.searchsorted(self._moments, time * (1 + SAME_INSTANT), side="right") - 1)

    def _devices_of(self, clients: Array) -> Array:
        return np.asarray(clients % (self.devices[-1] + 1))
