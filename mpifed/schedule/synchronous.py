"""Rounds in which a cohort starts together from the current model."""

from abc import abstractmethod

import numpy as np

from mpifed.ragged import Array
from mpifed.randomness import Purpose, derive
from mpifed.schedule.jobs import DROPPED, LATE, USED, ClockState, RoundPlan, cut_short, durations
from mpifed.schedule.policy import Knowledge, Policy
from mpifed.schedule.population import Moment, ran_out
from mpifed.schedule.quorum import first_with_quorum

_DIGITS = 9
"""Durations that agree to this many decimals are equal."""


class SynchronousPolicy(Policy):
    """Starts the clients that `select` gives, and closes the round with no job left in flight.

    The server cannot tell a slow client from one that will vanish. So it waits until every job has arrived or
    vanished, or until `arrivals_needed` have arrived. A rule of work may fix or limit the round's length.

    Under a quorum, the round starts once that many clients are online. If fewer updates arrive, all are late.
    """

    @abstractmethod
    def select(self, key: int, moment: Moment, knowledge: Knowledge) -> Array:
        """Return the cohort, of the clients who are online at that moment. One that is listed twice trains once.

        Random draws come from `key`, which is the same on every rank. `moment.round` counts from 1.
        """

    def arrivals_needed(self, round_number: int) -> int | None:
        """Return how many first arrivals the round uses, or None for all of them."""
        return None

    def next_round(self, after: ClockState, knowledge: Knowledge) -> RoundPlan:
        number = after.round + 1
        start, cohort = self._gather_cohort(after, knowledge)
        clients, draws = _with_draws(cohort)
        jobs = self.workload.assign(number, clients, time=start)
        jobs["draws"] = draws
        self.population.availability.drop_leavers(jobs, start)

        length = self._close(jobs, self.arrivals_needed(number))
        self.workload.drop_absent_receivers(jobs, self.population.availability)
        if self.settings.quorum and np.count_nonzero(jobs["status"] == USED) < self.settings.quorum:
            jobs["status"][jobs["status"] == USED] = LATE
        waits = np.maximum(length - durations(jobs), 0)
        idle_seconds = np.where(jobs["status"] == DROPPED, 0, waits)
        resting = after.resting_after(jobs, self.settings.min_separation)
        return RoundPlan(jobs, idle_seconds, ClockState(number, start + length, resting=resting))

    def _gather_cohort(self, after: ClockState, knowledge: Knowledge) -> tuple[float, Array]:
        """Return the round's start and its cohort. If nobody is online, the clock jumps ahead until someone is."""
        key = derive(self.seed, Purpose.COHORT, after.round + 1)
        moment = Moment(after.round + 1, after.time, after.resting_clients)
        if self.settings.quorum:
            quorate_at = first_with_quorum(self.population, moment, self.settings.quorum)
            if quorate_at is None:
                return moment.time, np.zeros(0, np.int64)
            moment = moment._replace(time=quorate_at)
        cohort = self.select(key, moment, knowledge)
        if len(cohort):
            return moment.time, cohort

        start = self.population.next_online(moment)
        if start == np.inf and not len(moment.resting):
            raise ran_out(moment.round, moment.time)
        if moment.time < start < np.inf:
            return start, self.select(key, moment._replace(time=start), knowledge)
        # The round is empty: nobody was chosen, or all who could still come are resting.
        return moment.time, cohort

    def _close(self, jobs: Array, arrivals_needed: int | None) -> float:
        """Mark the jobs that come too late, and return the round's length."""
        seconds = durations(jobs)
        length = float(seconds.max(initial=0))
        is_late = np.zeros(len(jobs), bool)
        arrivals = np.flatnonzero(jobs["status"] == USED)
        if arrivals_needed and len(arrivals) >= arrivals_needed:
            in_order = arrivals[np.argsort(seconds[arrivals].round(_DIGITS), kind="stable")]
            is_late[in_order[arrivals_needed:]] = True
            length = float(seconds[in_order[:arrivals_needed]].max())
        length = self.workload.rule.round_seconds or length
        timeout = self.workload.rule.timeout
        if timeout and length > timeout:
            length = timeout
            is_late |= seconds.round(_DIGITS) > np.round(timeout, _DIGITS)

        # Whoever is still at work when the round ends is late, even if it would have vanished afterwards.
        if len(arrivals) < len(jobs):
            is_at_work = seconds.round(_DIGITS) > np.round(length, _DIGITS)
            is_late |= is_at_work & (jobs["status"] == DROPPED)
        if is_late.any():
            cut_short(jobs, np.where(is_late, length, np.inf), LATE)
        return length


def _with_draws(cohort: Array) -> tuple[Array, Array | int]:
    """Return the cohort's clients in order, and how often each was drawn. Most cohorts are in order already."""
    if (cohort[1:] > cohort[:-1]).all():
        return cohort, 1
    return np.unique(cohort, return_counts=True)
