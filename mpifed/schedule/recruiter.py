"""Filling the free places of an asynchronous round with idle clients, drawn uniformly."""

import math

import numpy as np

from mpifed.ragged import Array
from mpifed.randomness import Purpose, derive
from mpifed.schedule.policy import Policy
from mpifed.schedule.timeline import PreparedJob, Timeline

MISSES_BEFORE_SEARCH = 16
_CANDIDATES_A_KEY = 128
_CANDIDATES = 0
_SEARCH = 1


class Lottery:
    """The random draws that fill one round's places.

    A candidate is any client, and one that is busy or offline is passed over. That costs the same however many clients
    there are. After `MISSES_BEFORE_SEARCH` misses in a row few can be idle, and a search looks at them all.
    """

    def __init__(self, policy: Policy, round_number: int) -> None:
        self._population = policy.population
        self._key = derive(policy.seed, Purpose.COHORT, round_number)
        self._keys_used = 0

    @property
    def candidates_drawn(self) -> int:
        return self._keys_used * _CANDIDATES_A_KEY

    def candidates(self, at_least: int) -> Array:
        """Return the next candidates. Their sequence is the same however it is cut into batches."""
        count = max(math.ceil(at_least / _CANDIDATES_A_KEY), 1)
        numbers = self._keys_used + np.arange(count)
        self._keys_used += count
        keys = derive(self._key, _CANDIDATES, numbers[:, None], np.arange(_CANDIDATES_A_KEY))
        return self._population.draw_any(keys.ravel())

    def search(self, idle: Array, places: int, jobs_started: int) -> Array:
        """Draw one of the idle clients for each place, or return them all if they are too few."""
        if len(idle) <= places:
            return idle
        lots = derive(self._key, _SEARCH, jobs_started, idle)
        return np.asarray(idle[np.argpartition(lots, places - 1)[:places]])


class Recruiter:
    """Starts the clients that the `Lottery` draws on a timeline, one at a time."""

    def __init__(self, policy: Policy, timeline: Timeline) -> None:
        self._population = policy.population
        self._timeline = timeline
        self._lottery = Lottery(policy, timeline.round)
        self._candidates: list[PreparedJob] = []
        """The next one is the last."""

    def fill_places(self, concurrency: int) -> None:
        """Start clients until `concurrency` jobs are in flight, or nobody is idle."""
        self._start_by_rejection(concurrency)
        if self._timeline.jobs_in_flight < concurrency:
            self._start_by_search(concurrency)

    def _start_by_rejection(self, concurrency: int) -> None:
        timeline = self._timeline
        may_be_offline = not self._population.availability.is_always_online
        next_are_online: list[bool] = []
        misses = 0
        while timeline.jobs_in_flight < concurrency and misses < MISSES_BEFORE_SEARCH:
            if not self._candidates:
                self._draw_candidates()
            is_online = True
            if may_be_offline:
                next_are_online = next_are_online or self._look_up_next_candidates()
                is_online = next_are_online.pop()
            job = self._candidates.pop()
            if is_online and not timeline.is_busy[job[0]]:
                timeline.start_prepared(job)
                misses = 0
            else:
                misses += 1

    def _draw_candidates(self) -> None:
        """Draw a batch that grows with the number drawn so far, so that a long round needs few batches."""
        clients = self._lottery.candidates(self._lottery.candidates_drawn // 4)
        self._candidates = self._timeline.prepare(clients)[::-1]

    def _look_up_next_candidates(self) -> list[bool]:
        """Return whether each of the next few candidates is online now. One look-up serves them all."""
        clients = np.array([job[0] for job in self._candidates[-MISSES_BEFORE_SEARCH:]])
        are_online: list[bool] = self._population.availability.is_online(clients, self._timeline.now).tolist()
        return are_online

    def _start_by_search(self, concurrency: int) -> None:
        timeline = self._timeline
        idle = timeline.idle_clients()
        if len(idle):
            timeline.start(self._lottery.search(idle, concurrency - timeline.jobs_in_flight, timeline.jobs_started))
