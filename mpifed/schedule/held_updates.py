"""Updates that have arrived, and wait at the server until a policy uses them."""

from dataclasses import dataclass, replace

import numpy as np

from mpifed.ragged import Array
from mpifed.schedule.asynchronous import RoundJobs, closed_round
from mpifed.schedule.jobs import DROPPED, LATE, ClockState, History, RoundPlan, durations, joined
from mpifed.schedule.policy import Policy
from mpifed.schedule.timeline import Timeline

# The entries of the history. Both are in order of arrival.
_PLACES = "held.places"
_RESTARTS = "held.restarts"


@dataclass(frozen=True, eq=False)
class EndedJob:
    """What the server learns when a job ends. `Dispatcher.wait` returns one, and `Dispatcher.held` lists them.

    Attributes:
        client: The client's number.
        steps: The local steps that it was given.
        start_time: When its download began.
        seconds: How long it took, with both transfers, or until the client dropped out.
        staleness: The rounds that have closed since it started.
        has_arrived: False if the client dropped out.
        is_too_stale: Whether its update is past `cohort.max_staleness`, and so is marked late and not held.

    Examples:
        >>> def seconds_a_step(job: mpifed.EndedJob) -> float:
        ...     return job.seconds / job.steps
    """

    client: int
    steps: int
    start_time: float
    seconds: float
    staleness: int
    has_arrived: bool
    is_too_stale: bool


class HeldUpdates:
    """The held updates during one round.

    Between rounds their jobs stay in flight, so that their models are kept, and the history says which they are.
    A job's row is its place among the inherited held ones, or follows those by its row on the timeline.
    """

    def __init__(self, after: ClockState, history: History) -> None:
        places = history.get(_PLACES, np.zeros(0, np.int64))
        self._after = after
        self._inherited = after.in_flight.take(places)
        self.clock_without_them = replace(after, in_flight=np.delete(after.in_flight, places))
        self._restarts = dict(enumerate(history.get(_RESTARTS, np.zeros(0)).tolist()))
        """When the client of each row was next started, or infinity."""
        self._waiting_rows: dict[int, int] = {}
        """The row of each client that has not been started since."""
        self._rows: dict[EndedJob, int] = {}
        for row, job in enumerate(_described(self._inherited, after.round + 1)):
            self._hold(job, row)

    def updates(self) -> list[EndedJob]:
        return list(self._rows)

    def take_in(self, record: Array, timeline_row: int, round_number: int) -> EndedJob:
        """Describe a job that has just ended, and hold its update if that can be used."""
        (job,) = _described(record, round_number)
        row = len(self._inherited) + timeline_row
        self._restarts[row] = np.inf
        self._hold(job, row)
        return job

    def note_starts(self, clients: Array, time: float) -> None:
        """Note that those clients wait no longer."""
        for client in clients.tolist():
            if client in self._waiting_rows:
                self._restarts[self._waiting_rows.pop(client)] = time

    def overtaken_client(self, used: list[EndedJob]) -> int | None:
        """Return a client with an update that would stay held while a later one is used, if there is any."""
        chosen = set(used)
        passed_over = set()
        for job in self._rows:
            if job not in chosen:
                passed_over.add(job.client)
            elif job.client in passed_over:
                return job.client
        return None

    def closed_round(self, policy: Policy, timeline: Timeline, used: list[EndedJob], history: History) -> RoundPlan:
        """Return the plan of the round that closes now with those updates."""
        on_timeline = timeline.round_jobs()
        jobs = joined([self._inherited, on_timeline.jobs])
        offset = len(self._inherited)
        chosen = set(used)
        kept = np.array([row for job, row in self._rows.items() if job not in chosen], np.int64)
        seen = np.concatenate([np.arange(offset), offset + on_timeline.ended])

        idle_seconds = np.zeros(len(jobs))
        rows = np.array([self._rows[job] for job in used], np.int64)
        waits_end = np.minimum([self._restarts[row] for row in rows.tolist()], timeline.now)
        idle_seconds[rows] = np.maximum(waits_end - (jobs["start_time"][rows] + durations(jobs.take(rows))), 0)

        going_on = np.concatenate([kept, offset + on_timeline.going_on])
        round_jobs = RoundJobs(jobs, np.setdiff1d(seen, kept, assume_unique=True), going_on, idle_seconds)
        plan = closed_round(policy, self._after, timeline.now, round_jobs)
        keys = plan.end.in_flight["key"]
        by_key = np.argsort(keys)
        held = {
            _PLACES: by_key[np.searchsorted(keys, jobs["key"][kept], sorter=by_key)],
            _RESTARTS: np.array([self._restarts[row] for row in kept.tolist()]),
        }
        return replace(plan, history={**history, **held})

    def _hold(self, job: EndedJob, row: int) -> None:
        if job.has_arrived and not job.is_too_stale:
            self._rows[job] = row
            if self._restarts[row] == np.inf:
                self._waiting_rows[job.client] = row


def _described(jobs: Array, round_number: int) -> list[EndedJob]:
    columns = (
        jobs["client"],
        jobs["steps"],
        jobs["start_time"],
        durations(jobs),
        round_number - jobs["started"],
        jobs["status"] != DROPPED,
        jobs["status"] == LATE,
    )
    return [EndedJob(*values) for values in zip(*(column.tolist() for column in columns), strict=True)]
