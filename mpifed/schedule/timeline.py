"""The events of one asynchronous round, for a policy to step through."""

import heapq
from typing import NamedTuple

import numpy as np

from mpifed.ragged import Array
from mpifed.schedule.jobs import SAME_INSTANT, USED, ClockState, History, RoundPlan, durations, joined
from mpifed.schedule.policy import Policy
from mpifed.schedule.population import ran_out

PreparedJob = tuple[int, int, float, bool]
"""A job's client, its row in the ledger, its seconds, and whether its update arrives.

A round handles its jobs one at a time, which is far faster on plain tuples than on NumPy's records.
"""


class JobEnd(NamedTuple):
    """What the server learns when a job ends."""

    client: int
    has_arrived: bool
    """False if the client dropped out."""


class Timeline:
    """One round on the simulated clock, with the jobs that earlier rounds left in flight.

    A policy `start`s jobs, `wait`s, `collect`s the jobs that have ended, and at last `close`s the round. The jobs
    that it has collected are the round's. All others stay in flight.

    A policy that closes the round by its `most_arrivals`th update may say so, and saves the sorting of later events.
    """

    def __init__(self, policy: Policy, after: ClockState, most_arrivals: int | None = None) -> None:
        self.round = after.round + 1
        self.now = after.time
        self.jobs_in_flight = len(after.in_flight)
        self.jobs_started = 0
        self.is_busy = bytearray(len(policy.population.shares))
        """Whether each client is working or resting. Bytes are quicker than an array to read one at a time."""

        self._after = after
        self._workload = policy.workload
        self._population = policy.population
        self._separation = policy.settings.min_separation
        self._busy_flags = np.frombuffer(self.is_busy, bool)
        self._busy_flags[after.in_flight["client"]] = True
        self._busy_flags[after.resting_clients] = True
        self._ledger = _Ledger(after.in_flight)
        self._starts_by_client: dict[int, int] = {}
        self._events = _first_events(after.in_flight, most_arrivals)
        self._due: list[tuple[int, int, bool]] = []
        """The events that are due now, without their times. The next one is the last."""

    def idle_clients(self) -> Array:
        """Return the clients who may start now: those online, and neither working nor resting."""
        is_online = self._population.presence.is_online(self.now)
        return np.flatnonzero(is_online > self._busy_flags)

    def next_online(self) -> float:
        """Return when the next client comes online who could then start, or infinity."""
        return self._population.presence.next_online(self.now, self._busy_flags)

    def start(self, client: int, steps: int | None = None) -> None:
        """Start an idle client now, from the current model. Without `steps`, it takes those that `[work]` gives."""
        earlier_starts = self._starts_by_client.get(client, 0)
        jobs = self._workload.assign(self.round, np.array([client]), earlier_starts, steps)
        self._population.availability.drop_leavers(jobs, self.now)
        (job,) = self._ledger.enter(jobs)
        self._launch(job)

    def prepare(self, clients: Array) -> list[PreparedJob]:
        """Make jobs for `start_prepared`, which need not all be started. Making many at once is far faster."""
        return self._ledger.enter(self._workload.assign(self.round, clients))

    def start_prepared(self, job: PreparedJob) -> None:
        """Do what `start` does for that job's client."""
        client = job[0]
        # It was prepared as the client's first job of the round, and as if the client stayed online.
        if client in self._starts_by_client or not self._population.availability.is_always_online:
            self.start(client)
        else:
            self._launch(job)

    def wait(self, until: float = np.inf) -> None:
        """Move the clock to the next end of a job, or to `until` if that comes first."""
        if self._due:
            return
        next_end = self._events[0][0] if self._events else np.inf
        next_event = min(next_end, until)
        if next_event == np.inf:
            raise ran_out(self.round, self.now)
        self.now = max(self.now, next_event)

    def collect(self) -> JobEnd | None:
        """Take the next job that has ended into this round, or return None. At one instant, low clients come first."""
        if not self._due:
            instant = self.now * (1 + SAME_INSTANT)
            while self._events and self._events[0][0] <= instant:
                self._due.append(heapq.heappop(self._events)[1:])
            if not self._due:
                return None
            self._due.sort(reverse=True)
        client, row, has_arrived = self._due.pop()
        self._ledger.collected.append(row)
        self.jobs_in_flight -= 1
        self.is_busy[client] = has_arrived and self._separation is not None
        return JobEnd(client, has_arrived)

    def close(self, history: History | None = None) -> RoundPlan:
        """End the round now. The policy gets that history back in the next one."""
        jobs, in_flight = self._ledger.collected_and_in_flight()
        resting = self._after.resting_after(jobs, self._separation)
        end = ClockState(self.round, self.now, in_flight, resting)
        return RoundPlan(jobs, np.zeros(len(jobs)), end, history or {})

    def _launch(self, job: PreparedJob) -> None:
        client, row, seconds, arrives = job
        self._ledger.start_times[row] = self.now
        self._starts_by_client[client] = self._starts_by_client.get(client, 0) + 1
        self.is_busy[client] = True
        self.jobs_in_flight += 1
        self.jobs_started += 1
        heapq.heappush(self._events, (self.now + seconds, client, row, arrives))


class _Ledger:
    """Numbers the jobs that a round has inherited or prepared, and notes which were started and collected."""

    def __init__(self, in_flight: Array) -> None:
        self.start_times: dict[int, float] = {}
        self.collected: list[int] = []
        self._pieces = [in_flight]
        self._inherited = len(in_flight)
        self._rows = len(in_flight)

    def enter(self, jobs: Array) -> list[PreparedJob]:
        rows = range(self._rows, self._rows + len(jobs))
        self._rows += len(jobs)
        self._pieces.append(jobs)
        arrives = jobs["status"] == USED
        return list(zip(jobs["client"].tolist(), rows, durations(jobs).tolist(), arrives.tolist(), strict=True))

    def collected_and_in_flight(self) -> tuple[Array, Array]:
        """Return the collected jobs and those that go on, each sorted by client."""
        jobs = joined(self._pieces)
        started = np.fromiter(self.start_times, np.int64)
        collected = np.array(self.collected, np.int64)
        jobs["start_time"][started] = list(self.start_times.values())

        goes_on = np.arange(len(jobs)) < self._inherited
        goes_on[started] = True
        goes_on[collected] = False
        return _by_client(jobs, collected), _by_client(jobs, np.flatnonzero(goes_on))


def _by_client(jobs: Array, rows: Array) -> Array:
    order = np.argsort(jobs["client"][rows], kind="stable")
    return jobs.take(rows[order])


def _first_events(jobs: Array, most_arrivals: int | None) -> list[tuple[float, int, int, bool]]:
    """Return the ends of the jobs as a heap of (time, client, row, arrives), up to the last that the round can see."""
    ends = jobs["start_time"] + durations(jobs)
    arrives = jobs["status"] == USED
    last = np.inf
    if most_arrivals and arrives.sum() >= most_arrivals:
        last = np.partition(ends[arrives], most_arrivals - 1)[most_arrivals - 1]
    rows = np.flatnonzero(ends <= last * (1 + 4 * SAME_INSTANT))
    rows = rows[np.argsort(ends[rows], kind="stable")]
    columns = (ends[rows], jobs["client"][rows], rows, arrives[rows])
    return list(zip(*(column.tolist() for column in columns), strict=True))
