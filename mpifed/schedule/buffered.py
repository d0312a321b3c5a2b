"""Asynchronous rounds (FedBuff): a round is one filled buffer of arrivals."""

import heapq
from collections import Counter

import numpy as np

from mpifed.errors import BadInput
from mpifed.experiment.cohort import Buffered
from mpifed.ragged import Array
from mpifed.randomness import Purpose, derive
from mpifed.schedule.availability import SAME_INSTANT, Availability
from mpifed.schedule.jobs import DROPPED, USED, ClockState, RoundPlan, cut_short, durations, joined
from mpifed.schedule.population import Population, ran_out
from mpifed.schedule.presence import Presence
from mpifed.schedule.selectors import Knowledge, StalenessDiscount
from mpifed.schedule.work import Workload

_CANDIDATES_A_KEY = 128
_MISSES_BEFORE_SEARCH = 16
_MAX_DROPS_IN_A_ROW = 5_000


class BufferedSchedule:
    def __init__(self, cohort: Buffered, seed: int, population: Population, workload: Workload) -> None:
        self.cohort, self.seed, self.population, self.workload = cohort, seed, population, workload
        population.check_size("cohort.concurrency", cohort.concurrency)
        self.selector = StalenessDiscount(population, cohort.staleness_power)
        self.presence = Presence(population.availability, population.members, len(population.shares))

    def next_round(self, after: ClockState, knowledge: Knowledge) -> RoundPlan:
        return _Round(self, after).fill_buffer()


class _Ledger:
    """Every job that a round has looked at, by number. The event loop is far faster on lists than on records."""

    def __init__(self, in_flight: Array) -> None:
        self._pieces, self._first = [in_flight], len(in_flight)
        self.count = len(in_flight)
        self.start_times: dict[int, float] = {}

    def enter(self, jobs: Array) -> list[tuple[int, int, float, bool]]:
        """Each one's client, number and duration, and whether its update arrives."""
        self._pieces.append(jobs)
        numbers, self.count = range(self.count, self.count + len(jobs)), self.count + len(jobs)
        arrives = (jobs["status"] == USED).tolist()
        return list(zip(jobs["client"].tolist(), numbers, durations(jobs).tolist(), arrives, strict=True))

    def ended_and_in_flight(self, ended: list[int]) -> list[Array]:
        """Both by client."""
        jobs, started = joined(self._pieces), np.fromiter(self.start_times, np.int64)
        jobs["start_time"][started] = list(self.start_times.values())
        goes_on = np.arange(len(jobs)) < self._first
        goes_on[started], goes_on[ended] = True, False
        chosen = (np.array(ended), np.flatnonzero(goes_on))
        return [jobs.take(numbers[np.argsort(jobs["client"][numbers], kind="stable")]) for numbers in chosen]


class _Round:
    def __init__(self, schedule: BufferedSchedule, after: ClockState) -> None:
        self._cohort, self._population, self._workload = (schedule.cohort, schedule.population, schedule.workload)
        self._after, self._number, self._now, self._presence = after, after.round + 1, after.time, schedule.presence
        self._key, self._keys_used = derive(schedule.seed, Purpose.COHORT, self._number), 0
        self._is_always_online = not isinstance(self._population.availability, Availability)
        self._ledger, self._endings = _Ledger(after.in_flight), _first_endings(after.in_flight, self._cohort.buffer)
        self._free_places = self._cohort.concurrency - len(after.in_flight)
        self._busy = bytearray(len(self._population.shares))
        """Whether each client is working or resting."""
        self._is_busy = np.frombuffer(self._busy, bool)
        self._is_busy[after.in_flight["client"]] = self._is_busy[after.resting[:, 0]] = True
        self._starts: Counter[int] = Counter()
        self._candidates: list[tuple[int, int, float, bool]] = []
        """The next is the last."""

    def fill_buffer(self) -> RoundPlan:
        ended, endings, buffer, rests = [], self._endings, self._cohort.buffer, bool(self._cohort.min_separation)
        arrived = drops_in_a_row = 0
        while arrived < buffer:
            due, instant = [], self._now * (1 + SAME_INSTANT)
            while endings and endings[0][0] <= instant:
                due.append(heapq.heappop(endings)[1:])
            if not due:
                self._fill_places_and_wait()
            for client, number, arrives in sorted(due):
                ended.append(number)
                self._free_places += 1
                self._busy[client] = arrives and rests
                arrived, drops_in_a_row = arrived + arrives, 0 if arrives else drops_in_a_row + 1
                if arrived == buffer:
                    break
            if drops_in_a_row > _MAX_DROPS_IN_A_ROW + self._cohort.concurrency:
                raise BadInput(
                    f"In round {self._number}, {drops_in_a_row:,} clients in a row dropped out, so the buffer "
                    "never fills. Shorten the work, lower clock.dropout or lengthen clock.availability."
                )
        jobs, in_flight = self._ledger.ended_and_in_flight(ended)
        resting = self._after.resting_after(jobs, self._cohort.min_separation)
        return RoundPlan(jobs, np.zeros(len(jobs)), ClockState(self._number, self._now, in_flight, resting))

    def _fill_places_and_wait(self) -> None:
        """Start idle, online clients in uniformly random order, then move the clock to the next event."""
        self._start_by_rejection()
        if self._free_places:
            self._start_by_search()
        next_event = self._endings[0][0] if self._endings else np.inf
        if self._free_places:
            next_event = min(next_event, self._presence.next_arrival(self._now, self._is_busy))
        if next_event == np.inf:
            raise ran_out(self._number, self._now)
        self._now = next_event

    def _start_by_rejection(self) -> None:
        misses, are_online = 0, list[bool]()
        while self._free_places and misses < _MISSES_BEFORE_SEARCH:
            if not self._candidates:
                self._draw_candidates()
            if not (self._is_always_online or are_online):
                clients = [candidate[0] for candidate in self._candidates[-_MISSES_BEFORE_SEARCH:]]
                are_online = self._population.availability.online(np.array(clients), self._now).tolist()
            candidate = self._candidates.pop()
            if (self._is_always_online or are_online.pop()) and not self._busy[candidate[0]]:
                self._start(*candidate)
                misses = 0
            else:
                misses += 1

    def _draw_candidates(self) -> None:
        keys = self._keys_used + np.arange(max(self._keys_used // 4, 1))[:, None]
        self._keys_used += len(keys)
        clients = self._population.draw_any(derive(self._key, 0, keys, np.arange(_CANDIDATES_A_KEY)).ravel())
        self._candidates = self._ledger.enter(self._workload.assign(self._number, clients))[::-1]

    def _start_by_search(self) -> None:
        if len(idle := np.flatnonzero(self._presence.is_online(self._now) > self._is_busy)):
            keys, wanted = derive(self._key, 1, len(self._ledger.start_times), idle), min(self._free_places, len(idle))
            first = np.argpartition(keys, wanted - 1)[:wanted]
            for candidate in self._ledger.enter(self._workload.assign(self._number, idle[first])):
                self._start(*candidate)

    def _start(self, client: int, number: int, seconds: float, arrives: bool) -> None:
        if (earlier := self._starts[client]) or not self._is_always_online:
            jobs = self._workload.assign(self._number, np.array([client]), earlier)
            leaves = self._population.availability.leaves_at(jobs["client"], self._now, self._now + durations(jobs))
            cut_short(jobs, leaves - self._now, DROPPED)
            ((_, number, seconds, arrives),) = self._ledger.enter(jobs)
        self._starts[client], self._busy[client], self._ledger.start_times[number] = earlier + 1, True, self._now
        self._free_places -= 1
        heapq.heappush(self._endings, (self._now + seconds, client, number, arrives))


def _first_endings(jobs: Array, buffer: int) -> list[tuple[float, int, int, bool]]:
    """As a heap. The round is over once `buffer` of these have arrived, so the later ones play no part in it."""
    endings, arrives = jobs["start_time"] + durations(jobs), jobs["status"] == USED
    last = np.partition(endings[arrives], buffer - 1)[buffer - 1] if arrives.sum() >= buffer else np.inf
    numbers = np.flatnonzero(endings <= last * (1 + 4 * SAME_INSTANT))
    numbers = numbers[np.argsort(endings[numbers], kind="stable")]
    columns = (endings[numbers], jobs["client"][numbers], numbers, arrives[numbers])
    return list(zip(*(column.tolist() for column in columns), strict=True))
