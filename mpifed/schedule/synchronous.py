"""Rounds in which a cohort starts together from the current model."""

import numpy as np

from mpifed.experiment.schema import Experiment
from mpifed.experiment.timing import TimedWork
from mpifed.ragged import Array
from mpifed.randomness import Purpose, derive
from mpifed.schedule.jobs import DROPPED, LATE, USED, ClockState, RoundPlan, cut_short, durations
from mpifed.schedule.population import Moment, ran_out
from mpifed.schedule.selectors import Knowledge, Selector
from mpifed.schedule.work import Workload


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
        """Mark who comes too late, and return the round's length."""
        spent = durations(jobs)
        arrivals = np.flatnonzero(jobs["status"] == USED)
        surplus = np.zeros(len(jobs), bool)
        if keep := self.selector.keep:
            arrivals = arrivals[np.argsort(spent[arrivals].round(9), kind="stable")]
            surplus[arrivals[keep:]] = True
            arrivals = arrivals[:keep]
        if isinstance(self._work, TimedWork):
            length = self._work.seconds
        else:
            length = float(spent[arrivals].max() if len(arrivals) else spent.max(initial=0))
        # Whoever is still at work when the round ends gives up, and is free for the next.
        cut_short(jobs, np.where(surplus, length, np.inf), LATE)
        cut_short(jobs, np.where((jobs["status"] == DROPPED) & (spent > length), length, np.inf), DROPPED)
        return length
