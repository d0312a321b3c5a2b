"""Asynchronous rounds (FedBuff): a round is one filled buffer of arrivals."""

import heapq
from collections import Counter
from collections.abc import Iterator
from itertools import count, islice

import numpy as np

from mpifed.errors import BadInput
from mpifed.experiment.timing import Buffered
from mpifed.ragged import Array
from mpifed.randomness import Purpose, derive
from mpifed.schedule.availability import SAME_INSTANT, Availability
from mpifed.schedule.jobs import DROPPED, JOB, USED, ClockState, RoundPlan, cut_short, durations
from mpifed.schedule.population import Moment, Population, ran_out
from mpifed.schedule.selectors import Knowledge, StalenessDiscount
from mpifed.schedule.work import Workload

_CANDIDATES_AT_ONCE = 128
_MISSES_BEFORE_SEARCH = 16
_MAX_DROPS_IN_A_ROW = 5_000

# A job as a tuple in JOB's order: the event loop runs several times faster on these than on records.
_Job = tuple[float, ...]
_CLIENT, _STATUS, _START = (JOB.names.index(name) for name in ("client", "status", "start_time"))  # type: ignore[union-attr]


class BufferedSchedule:
    def __init__(self, cohort: Buffered, seed: int, population: Population, workload: Workload) -> None:
        self.cohort, self.seed, self.population, self.workload = cohort, seed, population, workload
        population.check_size("cohort.concurrency", cohort.concurrency)
        self.selector = StalenessDiscount(population, cohort.staleness_power)

    def next_round(self, after: ClockState, knowledge: Knowledge) -> RoundPlan:
        return _Round(self, after).fill_buffer()


class _Round:
    def __init__(self, schedule: BufferedSchedule, after: ClockState) -> None:
        self._cohort, self._population, self._workload = (schedule.cohort, schedule.population, schedule.workload)
        self._number, self._now = after.round + 1, after.time
        self._key = derive(schedule.seed, Purpose.COHORT, self._number)
        self._running: dict[int, _Job] = {job[_CLIENT]: job for job in after.in_flight.tolist()}
        self._endings = sorted((_ending(job), client) for client, job in self._running.items())
        self._after, self._resting = after, set(after.resting[:, 0].tolist())
        self._starts: Counter[int] = Counter()
        self._candidates = self._draw_candidates()

    def fill_buffer(self) -> RoundPlan:
        ended: list[_Job] = []
        arrived = drops_in_a_row = 0
        while arrived < self._cohort.buffer:
            if not (due := self._due()):
                self._fill_places_and_wait()
            for client in due:
                ended.append(self._running.pop(client))
                used = ended[-1][_STATUS] == USED
                if used and self._cohort.min_separation:
                    self._resting.add(client)
                arrived, drops_in_a_row = arrived + used, 0 if used else drops_in_a_row + 1
                if arrived == self._cohort.buffer:
                    break
            if drops_in_a_row > _MAX_DROPS_IN_A_ROW + self._cohort.concurrency:
                raise BadInput(
                    f"In round {self._number}, {drops_in_a_row:,} clients in a row dropped out, so the buffer "
                    "never fills. Shorten the work, lower clock.dropout or lengthen clock.availability."
                )
        jobs = np.array(sorted(ended, key=lambda job: job[_CLIENT]), JOB)
        in_flight = np.array(sorted(self._running.values()), JOB)
        resting = self._after.resting_after(jobs, self._cohort.min_separation)
        return RoundPlan(jobs, np.zeros(len(jobs)), ClockState(self._number, self._now, in_flight, resting))

    def _due(self) -> list[int]:
        due = []
        while self._endings and self._endings[0][0] <= self._now * (1 + SAME_INSTANT):
            due.append(heapq.heappop(self._endings)[1])
        return sorted(due)

    def _fill_places_and_wait(self) -> None:
        """Start idle clients, then move the clock to the next event."""
        for job in islice(self._startable(), self._cohort.concurrency - len(self._running)):
            self._start(job)
        next_event = self._endings[0][0] if self._endings else np.inf
        if len(self._running) < self._cohort.concurrency:
            idle = self._idle(self._population.members)
            next_event = min(next_event, self._population.availability.next_online(idle, self._now))
        if next_event == np.inf:
            raise ran_out(self._number, self._now)
        self._now = next_event

    def _draw_candidates(self) -> Iterator[_Job]:
        for chunk in count():
            clients = self._population.draw_any(derive(self._key, 0, chunk, np.arange(_CANDIDATES_AT_ONCE)))
            yield from self._workload.assign(self._number, clients).tolist()

    def _startable(self) -> Iterator[_Job]:
        """Idle, online clients in uniformly random order: by rejection while that works."""
        availability, misses = self._population.availability, 0
        always_online = not isinstance(availability, Availability)
        while misses < _MISSES_BEFORE_SEARCH:
            job = next(self._candidates)
            client = job[_CLIENT]
            is_idle = client not in self._running and client not in self._resting
            if not is_idle or not (always_online or availability.online(np.array([client]), self._now)[0]):
                misses += 1
            else:
                misses = 0
                yield job
        idle = self._idle(self._population.online(Moment(self._number, self._now, np.zeros(0))))
        order = np.argsort(derive(self._key, 1, self._starts.total(), idle))
        yield from self._workload.assign(self._number, idle[order[: self._cohort.concurrency]]).tolist()

    def _start(self, job: _Job) -> None:
        client = int(job[_CLIENT])
        if self._starts[client]:
            (job,) = self._workload.assign(self._number, np.array([client]), self._starts[client]).tolist()
        job = (*job[:_START], self._now, *job[_START + 1 :])
        if isinstance(availability := self._population.availability, Availability):
            jobs = np.array([job], JOB)
            leaves = availability.leaves_at(jobs["client"], self._now, self._now + durations(jobs))
            cut_short(jobs, leaves - self._now, DROPPED)
            (job,) = jobs.tolist()
        self._starts[client] += 1
        self._running[client] = job
        heapq.heappush(self._endings, (_ending(job), client))

    def _idle(self, clients: Array) -> Array:
        return clients[~np.isin(clients, [*self._running, *self._resting])]


def _ending(job: _Job) -> float:
    start, download, compute, upload = job[_START:]
    return start + (download + compute + upload)
