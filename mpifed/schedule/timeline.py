"""The events of one asynchronous round, for a policy to step through."""

import heapq
from bisect import bisect_right
from typing import NamedTuple

import numpy as np

from mpifed.ragged import Array
from mpifed.schedule.asynchronous import RoundJobs, closed_round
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
    """False if the client dropped out, or if its update is too stale."""
    row: int


class Timeline:
    """One round on the simulated clock, with the jobs that earlier rounds left in flight.

    A policy `start`s jobs, `wait`s, `collect`s the jobs that have ended, and at last `close`s the round. The jobs
    that it has collected are the round's. All others stay in flight.

    A policy that closes the round by a time may give that `horizon`, and saves the sorting of later events.
    """

    def __init__(self, policy: Policy, after: ClockState, horizon: float = np.inf) -> None:
        self.round = after.round + 1
        self.now = after.time
        self.jobs_in_flight = len(after.in_flight)
        self.jobs_started = 0
        self.is_busy = bytearray(len(policy.population.shares))
        """Whether each client is working or resting. Bytes are quicker than an array to read one at a time."""

        self._after = after
        self._policy = policy
        self._workload = policy.workload
        self._population = policy.population
        self._depends_on_time = depends_on_time(policy)
        self._separation = policy.settings.min_separation
        self._busy_flags = np.frombuffer(self.is_busy, bool)
        self._busy_flags[after.in_flight["client"]] = True
        self._busy_flags[after.resting_clients] = True
        self._ledger = _Ledger(after.in_flight)
        self._starts_by_client: dict[int, int] = {}
        self._events = _first_events(after, horizon)
        self._due: list[tuple[int, int, bool]] = []
        """The events that are due now, without their times. The next one is the last."""

    def idle_clients(self) -> Array:
        """Return the clients who may start now: those online, and neither working nor resting."""
        is_online = self._population.presence.is_online(self.now)
        return np.flatnonzero(is_online > self._busy_flags)

    def next_online(self) -> float:
        """Return when the next client comes online who could then start, or infinity."""
        return self._population.presence.next_online(self.now, self._busy_flags)

    def start(self, clients: Array | int, steps: Array | int | None = None) -> None:
        """Start idle clients now, from the current model. Without `steps`, they take those that `[work]` gives."""
        clients = np.atleast_1d(clients)
        counts = [self._starts_by_client.get(client, 0) for client in clients.tolist()]
        earlier_starts = counts[0] if len(counts) == 1 else np.array(counts, np.int64)  # a number is quicker
        jobs = self._workload.assign(self.round, clients, earlier_starts, steps, self.now)
        self._population.availability.drop_leavers(jobs, self.now)
        for job in self._ledger.enter(jobs):
            self._launch(job)

    def prepare(self, clients: Array) -> list[PreparedJob]:
        """Make jobs for `start_prepared`, which need not all be started. Making many at once is far faster."""
        return self._ledger.enter(self._workload.assign(self.round, clients, time=self.now))

    def start_prepared(self, job: PreparedJob) -> None:
        """Do what `start` does for that job's client."""
        client = job[0]
        # It was prepared as the client's first job of the round, and with no regard to the time.
        if client in self._starts_by_client or self._depends_on_time:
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
        return JobEnd(client, has_arrived, row)

    def close(self, history: History | None = None) -> RoundPlan:
        """End the round now. The policy gets that history back in the next one."""
        return closed_round(self._policy, self._after, self.now, self.round_jobs(), history)

    def job(self, row: int) -> Array:
        """Return the record of a job that has ended, as an array of one."""
        return self._ledger.job(row)

    def round_jobs(self) -> RoundJobs:
        """Return the round's jobs so far, for a policy that keeps some of those collected for a later round."""
        return self._ledger.round_jobs()

    def _launch(self, job: PreparedJob) -> None:
        client, row, seconds, arrives = job
        self._ledger.start_times[row] = self.now
        self._starts_by_client[client] = self._starts_by_client.get(client, 0) + 1
        self.is_busy[client] = True
        self.jobs_in_flight += 1
        self.jobs_started += 1
        heapq.heappush(self._events, (self.now + seconds, client, row, arrives))


def depends_on_time(policy: Policy) -> bool:
    """Return whether a job can be made only once its start is known."""
    return policy.workload.depends_on_time or not policy.population.availability.is_always_online


class _Ledger:
    """Numbers the jobs that a round has inherited or prepared, and notes which were started and collected."""

    def __init__(self, in_flight: Array) -> None:
        self.start_times: dict[int, float] = {}
        self.collected: list[int] = []
        self._pieces = [in_flight]
        self._first_rows = [0]
        self._inherited = len(in_flight)
        self._rows = len(in_flight)

    def enter(self, jobs: Array) -> list[PreparedJob]:
        rows = range(self._rows, self._rows + len(jobs))
        self._rows += len(jobs)
        self._pieces.append(jobs)
        self._first_rows.append(rows.start)
        arrives = jobs["status"] == USED
        return list(zip(jobs["client"].tolist(), rows, durations(jobs).tolist(), arrives.tolist(), strict=True))

    def job(self, row: int) -> Array:
        piece = bisect_right(self._first_rows, row) - 1
        job = self._pieces[piece].take([row - self._first_rows[piece]])
        if row in self.start_times:
            job["start_time"] = self.start_times[row]
        return job

    def round_jobs(self) -> RoundJobs:
        jobs = joined(self._pieces)
        started = np.fromiter(self.start_times, np.int64)
        collected = np.array(self.collected, np.int64)
        jobs["start_time"][started] = list(self.start_times.values())

        goes_on = np.arange(len(jobs)) < self._inherited
        goes_on[started] = True
        goes_on[collected] = False
        return RoundJobs(jobs, collected, np.flatnonzero(goes_on))


def _first_events(after: ClockState, horizon: float) -> list[tuple[float, int, int, bool]]:
    """Return the ends of the jobs as a heap of (time, client, row, arrives), up to the last that the round can see."""
    jobs = after.in_flight
    ends = after.ends
    rows = np.flatnonzero(ends <= horizon * (1 + 4 * SAME_INSTANT))
    rows = rows[np.argsort(ends[rows], kind="stable")]
    columns = (ends[rows], jobs["client"][rows], rows, jobs["status"][rows] == USED)
    return list(zip(*(column.tolist() for column in columns), strict=True))
