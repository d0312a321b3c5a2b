"""Filling the free places of an asynchronous round with idle clients, drawn uniformly."""

import numpy as np

from mpifed.randomness import Purpose, derive
from mpifed.schedule.policy import Policy
from mpifed.schedule.timeline import PreparedJob, Timeline

_CANDIDATES_A_KEY = 128
_MISSES_BEFORE_SEARCH = 16
_CANDIDATES = 0
_SEARCH = 1


class Recruiter:
    """Starts idle clients during one round.

    It draws any client, and passes over one that is busy or offline. That costs the same however many clients there
    are. After too many misses in a row few can be idle, and it searches them all.
    """

    def __init__(self, policy: Policy, timeline: Timeline) -> None:
        self._population = policy.population
        self._timeline = timeline
        self._key = derive(policy.seed, Purpose.COHORT, timeline.round)
        self._keys_used = 0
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
        while timeline.jobs_in_flight < concurrency and misses < _MISSES_BEFORE_SEARCH:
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
        batches = max(self._keys_used // 4, 1)
        numbers = self._keys_used + np.arange(batches)
        self._keys_used += batches
        keys = derive(self._key, _CANDIDATES, numbers[:, None], np.arange(_CANDIDATES_A_KEY))
        clients = self._population.draw_any(keys.ravel())
        self._candidates = self._timeline.prepare(clients)[::-1]

    def _look_up_next_candidates(self) -> list[bool]:
        """Return whether each of the next few candidates is online now. One look-up serves them all."""
        clients = np.array([job[0] for job in self._candidates[-_MISSES_BEFORE_SEARCH:]])
        are_online: list[bool] = self._population.availability.is_online(clients, self._timeline.now).tolist()
        return are_online

    def _start_by_search(self, concurrency: int) -> None:
        timeline = self._timeline
        idle = timeline.idle_clients()
        if not len(idle):
            return
        count = min(concurrency - timeline.jobs_in_flight, len(idle))
        lots = derive(self._key, _SEARCH, timeline.jobs_started, idle)
        winners = np.argpartition(lots, count - 1)[:count]
        for job in timeline.prepare(idle[winners]):
            timeline.start_prepared(job)
