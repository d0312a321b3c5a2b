"""Who is online as the clock moves on. It looks again only at the clients whose status may have changed."""

import numpy as np

from mpifed.ragged import Array
from mpifed.schedule.availability import AlwaysOnline

_GROUP, _MARGIN = 256, 1e-9


class Presence:
    """Only a cache: its answers depend on the time alone."""

    def __init__(self, availability: AlwaysOnline, members: Array, clients: int) -> None:
        self._availability, self._members, self._time = availability, members, np.inf
        self._is_online, self._leaves, self._comes = np.zeros(clients, bool), _Times(clients), _Times(clients)

    def is_online(self, time: float) -> Array:
        """A flag for each client. It is good until the next call."""
        if time != self._time:
            soon = time * (1 + _MARGIN)
            due = np.concatenate([self._leaves.up_to(soon), self._comes.up_to(soon)])
            if len(clients := self._members if time < self._time else due):
                online, changes = self._availability.next_changes(clients, time)
                self._is_online[clients] = online
                self._leaves.set(clients, np.where(online, changes, np.inf))
                self._comes.set(clients, np.where(online, np.inf, changes))
            self._time = time
        return self._is_online

    def next_arrival(self, time: float, is_busy: Array) -> float:
        """When the next client comes online that is not flagged, or infinity."""
        self.is_online(time)
        passed_over = {}
        while (first := self._comes.first())[1] < np.inf and is_busy[first[0]]:
            passed_over[first[0]] = first[1]
            self._comes.set(np.array([first[0]]), np.inf)
        if passed_over:
            self._comes.set(np.array(list(passed_over)), np.array(list(passed_over.values())))
        return first[1]


class _Times:
    """One for each client, with the earliest of each group of them."""

    def __init__(self, clients: int) -> None:
        self._times = np.full((clients // _GROUP + 1, _GROUP), np.inf)
        self._earliest = self._times[:, 0].copy()

    def set(self, clients: Array, times: Array | float) -> None:
        self._times.flat[clients] = times
        groups = np.unique(clients // _GROUP)
        self._earliest[groups] = self._times[groups].min(axis=1)

    def up_to(self, time: float) -> Array:
        groups = np.flatnonzero(self._earliest <= time)
        rows, places = np.nonzero(self._times[groups] <= time)
        return np.asarray(groups[rows] * _GROUP + places)

    def first(self) -> tuple[int, float]:
        group = int(self._earliest.argmin())
        return group * _GROUP + int(self._times[group].argmin()), float(self._earliest[group])
