"""Planning a large asynchronous round thousands of events at a time. Every rank repeats it, so its cost limits them."""

import numpy as np

from mpifed.ragged import Array
from mpifed.schedule.asynchronous import RoundJobs, closed_round
from mpifed.schedule.jobs import SAME_INSTANT, USED, ClockState, RoundPlan, durations, joined
from mpifed.schedule.policy import Policy
from mpifed.schedule.pool_rules import PoolRules
from mpifed.schedule.recruiter import MISSES_BEFORE_SEARCH, Lottery

_WITH_TIES = 1 + SAME_INSTANT
_FIRST_STRETCH = 2048
_LEAST_MEAN_STRETCH = 32
"""Events taken one at a time are quicker than shorter stretches."""
_STRETCHES_ON_TRUST = 4


class BulkPool:
    """Gives the plan that a `Recruiter` on a `Timeline` gives, where all clients are online and none rests.

    Each end of a job is then a vacancy that is filled at once. A stretch of the known vacancies is filled in one go,
    as if none of the new jobs ended meanwhile. What comes before the first that does is right, and is kept.
    """

    def __init__(self, policy: Policy, after: ClockState, rules: PoolRules) -> None:
        self._policy = policy
        self._after = after
        self._rules = rules
        self._lottery = Lottery(policy, after.round + 1)
        self._candidates = np.zeros(0, np.int64)
        self._now = after.time
        self._jobs = [after.in_flight]
        self._ends = [after.ends]
        self._jobs_started = 0

        clients = len(policy.population.shares)
        self._starts = np.zeros(clients, np.int64)
        self._first_places = np.empty(clients, np.int64)
        self._busy_until = np.zeros(clients)
        self._vacancies = np.zeros(rules.concurrency - len(after.ends))
        """The times at which places fall free that are not yet filled, in order."""
        self._arrivals = np.zeros(0)
        self._horizon = rules.deadline
        self._note(after.in_flight, after.ends)

    def plan(self) -> RoundPlan | None:
        """Return the round's plan, or None if its events must be taken one at a time."""
        size = _FIRST_STRETCH
        stretches = 0
        while _LEAST_MEAN_STRETCH * (stretches - _STRETCHES_ON_TRUST) <= self._jobs_started <= self._rules.most_jobs:
            times = _instants(self._vacancies, self._now)
            if times is None:
                return None
            before_closing = times[: np.searchsorted(times * _WITH_TIES, self._horizon)]
            if not len(before_closing):
                return self._closed(times)
            filled = self._fill(before_closing, size)
            if not filled:
                return None
            size = 2 * size if filled == size else filled + filled // 4 + _LEAST_MEAN_STRETCH
            stretches += 1
        return None

    def _fill(self, times: Array, size: int) -> int:
        """Fill up to `size` of those vacancies. Return how many, or 0 if a job ends at the instant of its start."""
        clients, draws = self._recruit(times[:size] * _WITH_TIES)
        if not len(clients):
            clients = self._search(times[0], places=int(np.count_nonzero(times == times[0])))
            draws = np.full(len(clients), MISSES_BEFORE_SEARCH)
        times = times[: len(clients)]
        jobs = self._policy.workload.assign(self._after.round + 1, clients, self._starts[clients])
        jobs["start_time"] = times
        ends = times + durations(jobs)
        if (ends <= times * _WITH_TIES).any():
            return 0

        kept = int(np.count_nonzero(np.minimum.accumulate(ends) > times * _WITH_TIES))
        self._now = float(times[kept - 1])
        self._candidates = self._candidates[draws[kept - 1] :]
        self._vacancies = self._vacancies[kept:]
        self._starts[clients[:kept]] += 1
        self._jobs_started += kept
        self._jobs.append(jobs[:kept])
        self._ends.append(ends[:kept])
        self._note(jobs[:kept], ends[:kept])
        return kept

    def _recruit(self, instants: Array) -> tuple[Array, Array]:
        """Return the clients who take the first vacancies, up to a search, and how many candidates each has used up."""
        idle_share = 1 - self._rules.concurrency / len(self._policy.population.members)
        wanted = int(len(instants) / max(idle_share, 1 / 4)) + 4 * MISSES_BEFORE_SEARCH
        if len(self._candidates) < wanted:
            drawn = self._lottery.candidates(wanted - len(self._candidates))
            self._candidates = np.concatenate([self._candidates, drawn])
        candidates = self._candidates[:wanted]

        draws = 1 + np.flatnonzero(self._are_taken(candidates, instants))[: len(instants)]
        follows_search = np.diff(draws, prepend=0) > MISSES_BEFORE_SEARCH
        if follows_search.any():
            draws = draws[: follows_search.argmax()]
        return candidates[draws - 1], draws

    def _are_taken(self, candidates: Array, instants: Array) -> Array:
        """Return whether each candidate is idle at its turn, which is at the instant of the first vacancy left."""
        places = np.arange(len(candidates))
        self._first_places[candidates[::-1]] = places[::-1]  # the last assignment is the one that stays
        busy_until = self._busy_until[candidates]
        is_idle = busy_until <= instants[0]
        is_taken: Array = is_idle & (self._first_places[candidates] == places)

        # Only for a client whose job ends within the stretch does it matter when its turn comes.
        doubtful = np.flatnonzero(~is_idle & (busy_until <= instants[-1]))
        sure_ones_before = np.cumsum(is_taken)[doubtful]
        vacancies_too_early = np.searchsorted(instants, busy_until[doubtful]) - sure_ones_before
        columns = (doubtful, candidates[doubtful], vacancies_too_early)
        place_by_client: dict[int, int] = {}
        for place, client, too_early in zip(*(column.tolist() for column in columns), strict=True):
            if len(place_by_client) >= too_early:
                place_by_client.setdefault(client, place)
        is_taken[list(place_by_client.values())] = True
        return is_taken

    def _search(self, time: float, places: int) -> Array:
        members = self._policy.population.members
        idle = members[self._busy_until[members] <= time * _WITH_TIES]
        return self._lottery.search(idle, places, self._jobs_started)

    def _note(self, jobs: Array, ends: Array) -> None:
        """Take in the ends of some jobs in flight. Those that come after the round can close are left out."""
        self._busy_until[jobs["client"]] = ends
        arrives_in_time = (jobs["status"] == USED) & (ends <= self._horizon)
        self._arrivals = np.concatenate([self._arrivals, ends[arrives_in_time]])
        self._horizon = self._rules.horizon(self._arrivals)
        vacancies = np.concatenate([self._vacancies, ends])
        self._vacancies = np.sort(vacancies[vacancies <= self._horizon * (1 + 4 * SAME_INSTANT)])

    def _closed(self, times: Array) -> RoundPlan:
        """Close the round. `times` are those of the vacancies that are left."""
        buffer = self._rules.buffer
        time = self._rules.deadline if buffer is None else float(times[0])
        jobs = joined(self._jobs)
        ends = np.concatenate(self._ends)
        has_ended = ends <= time * _WITH_TIES
        if buffer is not None:
            # At the last instant low clients come first. Whatever follows the update that fills the buffer must wait.
            tied = np.flatnonzero(has_ended & (ends >= self._vacancies[0]))
            tied = tied[np.argsort(jobs["client"][tied])]
            is_update = jobs["status"] == USED
            surplus = np.count_nonzero(has_ended & is_update) - buffer
            filling = np.flatnonzero(is_update[tied])[-1 - surplus]
            has_ended[tied[filling + 1 :]] = False
        round_jobs = RoundJobs(jobs, np.flatnonzero(has_ended), np.flatnonzero(~has_ended))
        return closed_round(self._policy, self._after, time, round_jobs)


def _instants(events: Array, now: float) -> Array | None:
    """Return the time that the clock shows at each event, which is that of the first event of the same instant.

    Return None if events follow one another so closely that it takes a walk through them to tell the instants apart.
    """
    events = np.concatenate([[now], np.maximum(events, now)])
    begins_instant = events[1:] > events[:-1] * _WITH_TIES
    times: Array = np.maximum.accumulate(np.where(begins_instant, events[1:], now))
    return times if (events[1:] <= times * _WITH_TIES).all() else None
