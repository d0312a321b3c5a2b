"""Who is online as the clock moves on."""

import numpy as np

from mpifed.ragged import Array
from mpifed.schedule.devices.availability import Availability

_GROUP = 256
_MARGIN = 1e-9
"""A change that is this close ahead, as a share of the time, is looked at too. It may be the same instant."""


class Presence:
    """A cache of an `Availability`, which looks again only at the clients whose status may have changed.

    Its answers depend on the time alone, so it needs no checkpoint.
    """

    def __init__(self, availability: Availability, members: Array, clients: int) -> None:
        self._availability = availability
        self._members = members
        self._time = np.inf
        self._is_online = np.zeros(clients, bool)
        self._departures = _Timetable(clients)
        self._returns = _Timetable(clients)

    def is_online(self, time: float) -> Array:
        """Return a flag for each client. The next call overwrites the array."""
        self._move_to(time)
        return self._is_online

    def next_online(self, time: float, is_busy: Array) -> float:
        """Return when the next client comes online that is not busy, or infinity."""
        self._move_to(time)
        passed_over = {}
        client, comes_at = self._returns.first()
        while comes_at < np.inf and is_busy[client]:
            passed_over[client] = comes_at
            self._returns.set(np.array([client]), np.inf)
            client, comes_at = self._returns.first()
        if passed_over:
            self._returns.set(np.array(list(passed_over)), np.array(list(passed_over.values())))
        return comes_at

    def _move_to(self, time: float) -> None:
        if time == self._time:
            return
        if time < self._time:
            clients = self._members
        else:
            soon = time * (1 + _MARGIN)
            clients = np.concatenate([self._departures.due_by(soon), self._returns.due_by(soon)])
        if len(clients):
            is_online, changes = self._availability.next_changes(clients, time)
            self._is_online[clients] = is_online
            self._departures.set(clients, np.where(is_online, changes, np.inf))
            self._returns.set(clients, np.where(is_online, np.inf, changes))
        self._time = time


class _Timetable:
    """A time for each client. It keeps the earliest of each group of clients, so a search skips most groups."""

    def __init__(self, clients: int) -> None:
        groups = clients // _GROUP + 1
        self._times = np.full((groups, _GROUP), np.inf)
        self._earliest = np.full(groups, np.inf)

    def set(self, clients: Array, times: Array | float) -> None:
        self._times.flat[clients] = times
        groups = np.unique(clients // _GROUP)
        self._earliest[groups] = self._times[groups].min(axis=1)

    def due_by(self, time: float) -> Array:
        """Return the clients whose time is no later than that."""
        groups = np.flatnonzero(self._earliest <= time)
        rows, places = np.nonzero(self._times[groups] <= time)
        return np.asarray(groups[rows] * _GROUP + places)

    def first(self) -> tuple[int, float]:
        """Return the client with the earliest time, and that time."""
        group = int(self._earliest.argmin())
        client = group * _GROUP + int(self._times[group].argmin())
        return client, float(self._earliest[group])
