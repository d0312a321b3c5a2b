"""When clients are online: intervals [start, end), each of which may repeat with a period."""

import numpy as np

from mpifed import ragged
from mpifed.errors import BadInput
from mpifed.formats.sheet import Sheet
from mpifed.ragged import Array, Groups
from mpifed.schedule.unread import name_unread_columns

SAME_INSTANT = 1e-12
"""Times that differ by less than this share are equal, so that 3 x 0.1 s is 0.3 s."""


class AlwaysOnline:
    can_run_out = False

    def online(self, clients: Array, time: float) -> Array:
        return np.ones(len(clients), bool)

    def leaves_at(self, clients: Array, time: float, finish: Array) -> Array:
        """When each client goes offline, or infinity if it stays from `time` to its `finish`."""
        return np.full(len(clients), np.inf)

    def next_changes(self, clients: Array, time: float) -> tuple[Array, Array]:
        """Whether each client is online, and until when it stays so at least. If it is not, when it comes."""
        return np.ones(len(clients), bool), np.full(len(clients), np.inf)

    def next_online(self, clients: Array, time: float) -> float:
        """The first moment from `time` on at which one of `clients` is online, or infinity."""
        is_online, changes = self.next_changes(clients, time)
        return time if is_online.any() else float(changes.min(initial=np.inf))


class Availability(AlwaysOnline):
    def __init__(self, path: str, clients: int) -> None:
        client, self.start, self.end, self.period = _read_intervals(path, clients)
        self.can_run_out = not self.period.any()
        self.end[(self.period > 0) & (self.end - self.start >= self.period)] = np.inf
        self._intervals = Groups.by_owner(np.arange(len(client)), client.astype(np.int64), clients)

    def online(self, clients: Array, time: float) -> Array:
        return self._covered_until(clients, np.full(len(clients), time)) > time

    def next_changes(self, clients: Array, time: float) -> tuple[Array, Array]:
        until, starts = self._covered_until(clients, np.full(len(clients), time)), np.full(len(clients), np.inf)
        rows = self._intervals.rows_of(clients)
        start, _ = self._latest(rows, np.full(len(rows), time))
        start = np.where(start > time, start, start + self.period[rows])
        np.minimum.at(starts, ragged.owners(self._intervals.sizes[clients])[start > time], start[start > time])
        return until > time, np.where(until > time, until, starts)

    def leaves_at(self, clients: Array, time: float, finish: Array) -> Array:
        needed = finish * (1 - SAME_INSTANT)
        until = np.full(len(clients), time)
        open_rows = np.arange(len(clients))
        while len(open_rows):  # intervals that touch or overlap are one stay
            reached = self._covered_until(clients[open_rows], until[open_rows])
            going_on = (reached > until[open_rows]) & (reached < needed[open_rows])
            until[open_rows] = reached
            open_rows = open_rows[going_on]
        return np.where(until < needed, until, np.inf)

    def _latest(self, rows: Array, time: Array) -> tuple[Array, Array]:
        """Each interval's last repetition that has begun by `time`, or its first."""
        start, period = self.start[rows], self.period[rows]
        cycles = np.floor((time * (1 + SAME_INSTANT) - start) / np.where(period > 0, period, np.inf))
        shift = np.maximum(cycles, 0) * period
        return start + shift, self.end[rows] + shift

    def _covered_until(self, clients: Array, time: Array) -> Array:
        """The furthest end of the intervals that hold each client's `time`, or that time itself."""
        owner = ragged.owners(self._intervals.sizes[clients])
        start, end = self._latest(self._intervals.rows_of(clients), time[owner])
        instant = time[owner] * (1 + SAME_INSTANT)
        covering = (start <= instant) & (instant < end)
        until = time.copy()
        np.maximum.at(until, owner[covering], end[covering])
        return until


def _read_intervals(path: str, clients: int) -> tuple[Array, Array, Array, Array]:
    sheet = Sheet(path, required=["client", "start", "end"])
    name_unread_columns(sheet, ["client", "start", "end", "period"])
    names = ["client", "start", "end", *(["period"] if "period" in sheet else [])]
    cells = sheet.read(names, optional=["period"])
    client, start, end = cells.numbers.T[:3]
    period = cells.numbers[:, 3] if "period" in sheet else np.full(len(client), np.nan)
    for wrong, problem in (
        ((client % 1 != 0) | (client < 0) | (client >= clients), f"client should be one of 0 to {clients - 1}"),
        (start < 0, "start should not be negative"),
        (end < start, "end should not be before start"),
        (period <= 0, "period should be positive, or empty for an interval that does not repeat"),
    ):
        if wrong.any():
            raise sheet.error(cells.lines[wrong.argmax()], f"{problem}.")
    lasting = end > start
    if not lasting.any():
        raise BadInput(f"In {path} nobody is ever online. Give some interval an end after its start.")
    return client[lasting], start[lasting], end[lasting], np.nan_to_num(period[lasting])
