"""When clients are online."""

from abc import ABC, abstractmethod

import numpy as np

from mpifed import ragged
from mpifed.ragged import Array, Groups
from mpifed.schedule.jobs import DROPPED, SAME_INSTANT, cut_short, durations


class Availability(ABC):
    """Says who is online at any simulated time."""

    is_always_online = False
    can_run_out = False
    """Whether there comes a time after which nobody is online."""

    @abstractmethod
    def is_online(self, clients: Array, time: float) -> Array:
        """Return a flag for each of the clients."""

    @abstractmethod
    def next_changes(self, clients: Array, time: float) -> tuple[Array, Array]:
        """Return whether each client is online, and the earliest time at which that may change."""

    @abstractmethod
    def drop_leavers(self, jobs: Array, time: float) -> None:
        """Drop each job that starts at `time` if its client goes offline before it ends, at that moment."""

    def next_online(self, clients: Array, time: float) -> float:
        """Return the first moment from `time` on at which one of the clients is online, or infinity."""
        is_online, changes = self.next_changes(clients, time)
        return time if is_online.any() else float(changes.min(initial=np.inf))


class AlwaysOnline(Availability):
    """Without `clock.availability`, nobody ever leaves."""

    is_always_online = True

    def is_online(self, clients: Array, time: float) -> Array:
        return np.ones(len(clients), bool)

    def next_changes(self, clients: Array, time: float) -> tuple[Array, Array]:
        return np.ones(len(clients), bool), np.full(len(clients), np.inf)

    def drop_leavers(self, jobs: Array, time: float) -> None:
        pass


class OnlineIntervals(Availability):
    """A client is online within its intervals [start, end). One with a period above 0 repeats for ever."""

    def __init__(self, owners: Array, start: Array, end: Array, period: Array, clients: int) -> None:
        has_no_gaps = (period > 0) & (end - start >= period)
        self.start = start
        self.end = np.where(has_no_gaps, np.inf, end)
        self.period = period
        self.can_run_out = not period.any()
        self._intervals = Groups.by_owner(np.arange(len(owners)), owners, clients)

    def is_online(self, clients: Array, time: float) -> Array:
        return self._covered_until(clients, np.full(len(clients), time)) > time

    def next_changes(self, clients: Array, time: float) -> tuple[Array, Array]:
        online_until = self._covered_until(clients, np.full(len(clients), time))
        is_online = online_until > time
        return is_online, np.where(is_online, online_until, self._next_starts(clients, time))

    def drop_leavers(self, jobs: Array, time: float) -> None:
        leaves_at = self._leaves_at(jobs["client"], time, time + durations(jobs))
        cut_short(jobs, leaves_at - time, DROPPED)

    def _next_starts(self, clients: Array, time: float) -> Array:
        """Return when the next interval of each client begins, or infinity."""
        rows = self._intervals.rows_of(clients)
        owners = ragged.owners(self._intervals.sizes[clients])
        latest, _ = self._latest_repetition(rows, np.full(len(rows), time))
        starts = np.where(latest > time, latest, latest + self.period[rows])
        is_ahead = starts > time
        earliest = np.full(len(clients), np.inf)
        np.minimum.at(earliest, owners[is_ahead], starts[is_ahead])
        return earliest

    def _leaves_at(self, clients: Array, time: float, finish: Array) -> Array:
        """Return when each client goes offline, or infinity if it stays from `time` to its `finish`."""
        needed = finish * (1 - SAME_INSTANT)
        until = np.full(len(clients), time)
        undecided = np.arange(len(clients))
        while len(undecided):  # intervals that touch or overlap are one stay
            reached = self._covered_until(clients[undecided], until[undecided])
            may_go_on = (reached > until[undecided]) & (reached < needed[undecided])
            until[undecided] = reached
            undecided = undecided[may_go_on]
        return np.where(until < needed, until, np.inf)

    def _covered_until(self, clients: Array, times: Array) -> Array:
        """Return the furthest end of the intervals that hold each client's time, or else that time itself."""
        owners = ragged.owners(self._intervals.sizes[clients])
        start, end = self._latest_repetition(self._intervals.rows_of(clients), times[owners])
        instant = times[owners] * (1 + SAME_INSTANT)
        covers = (start <= instant) & (instant < end)
        until = times.copy()
        np.maximum.at(until, owners[covers], end[covers])
        return until

    def _latest_repetition(self, rows: Array, times: Array) -> tuple[Array, Array]:
        """Return the start and the end of each interval's last repetition that has begun, or else of its first."""
        start = self.start[rows]
        period = self.period[rows]
        elapsed = times * (1 + SAME_INSTANT) - start
        cycles = np.floor(elapsed / np.where(period > 0, period, np.inf))
        shift = np.maximum(cycles, 0) * period
        return start + shift, self.end[rows] + shift
