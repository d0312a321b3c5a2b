"""Rounds in which a cohort starts together from the current model."""

import numpy as np

from mpifed.experiment.schema import Experiment
from mpifed.experiment.work import TimedWork
from mpifed.ragged import Array
from mpifed.randomness import Purpose, derive
from mpifed.schedule.jobs import DROPPED, LATE, USED, ClockState, RoundPlan, cut_short, durations
from mpifed.schedule.population import Moment, ran_out
from mpifed.schedule.selectors import Knowledge, Selector
from mpifed.schedule.work import Workload

_DIGITS = 9
"""Durations that agree to this many decimals are equal."""


class SynchronousSchedule:
    def __init__(self, experiment: Experiment, selector: Selector, workload: Workload) -> None:
        self.selector, self.population, self.workload = selector, selector.population, workload
        self._work, self._seed, self._separation = experiment.work, experiment.seed, experiment.cohort.min_separation

    def next_round(self, after: ClockState, knowledge: Knowledge) -> RoundPlan:
        number, start, resting = after.round + 1, after.time, after.resting[:, 0]
        availability, key = self.population.availability, derive(self._seed, Purpose.COHORT, number)
        drawn = self.selector.draw(key, Moment(number, start, resting), knowledge)
        if not len(drawn) and len(rested := np.setdiff1d(self.population.members, resting, assume_unique=True)):
            start = availability.next_online(rested, start)
            if start == np.inf and not len(resting):
                raise ran_out(number, after.time)
            start = after.time if start == np.inf else start  # an empty round, while those who can come rest
            if start > after.time:
                drawn = self.selector.draw(key, Moment(number, start, resting), knowledge)
        clients, draws = np.unique(drawn, return_counts=True)
        jobs = self.workload.assign(number, clients)
        jobs["draws"], jobs["start_time"] = draws, start
        cut_short(jobs, availability.leaves_at(clients, start, start + durations(jobs)) - start, DROPPED)
        length = self._close(jobs)
        idle = np.where(jobs["status"] == DROPPED, 0, np.maximum(length - durations(jobs), 0))
        return RoundPlan(
            jobs, idle, ClockState(number, start + length, resting=after.resting_after(jobs, self._separation))
        )

    def _close(self, jobs: Array) -> float:
        """Mark who comes too late, and return the round's length.

        The server cannot tell a slow client from one that will vanish. So it waits until each job has
        arrived or vanished, or until `keep` have arrived.
        """
        spent = durations(jobs)
        arrivals = np.flatnonzero(jobs["status"] == USED)
        is_late = np.zeros(len(jobs), bool)
        length = float(spent.max(initial=0))
        keep = self.selector.keep
        if keep and len(arrivals) >= keep:
            arrivals = arrivals[np.argsort(spent[arrivals].round(_DIGITS), kind="stable")]
            is_late[arrivals[keep:]] = True
            length = float(spent[arrivals[:keep]].max())
        if isinstance(self._work, TimedWork):
            length = self._work.seconds
        # Whoever is still at work when the round ends is late, even if it would have vanished afterwards.
        is_late |= (jobs["status"] == DROPPED) & (spent.round(_DIGITS) > np.round(length, _DIGITS))
        cut_short(jobs, np.where(is_late, length, np.inf), LATE)
        return length
