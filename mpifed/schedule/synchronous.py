"""Rounds in which a cohort starts together from the current model."""

import numpy as np

from mpifed.experiment.schema import Experiment
from mpifed.experiment.timing import TimedWork, UniformCohort, WeightedCohort
from mpifed.ragged import Array
from mpifed.randomness import Purpose, derive
from mpifed.schedule.jobs import DROPPED, LATE, USED, Moment, RoundPlan, cut_short, durations
from mpifed.schedule.population import Population, ran_out
from mpifed.schedule.work import Workload


class SynchronousSchedule:
    def __init__(self, experiment: Experiment, population: Population, workload: Workload) -> None:
        self.population, self.workload = population, workload
        self._cohort, self._work, self._seed = experiment.cohort, experiment.work, experiment.seed
        if isinstance(self._cohort, UniformCohort):
            population.check_size("cohort.size", self._cohort.size)

    def next_round(self, after: Moment) -> RoundPlan:
        number, start = after.round + 1, after.time
        availability = self.population.availability
        if not len(drawn := self._draw(number, start)):
            start = availability.next_online(self.population.members, start)
            if start == np.inf:
                raise ran_out(number, after.time)
            drawn = self._draw(number, start)
        clients, draws = np.unique(drawn, return_counts=True)
        jobs = self.workload.assign(number, clients)
        jobs["draws"], jobs["start_time"] = draws, start
        cut_short(jobs, availability.leaves_at(clients, start, start + durations(jobs)) - start, DROPPED)
        length = self._close(jobs)
        idle = np.where(jobs["status"] == DROPPED, 0, np.maximum(length - durations(jobs), 0))
        return RoundPlan(jobs, idle, Moment(number, start + length))

    def _draw(self, number: int, time: float) -> Array:
        key = derive(self._seed, Purpose.COHORT, number)
        if isinstance(self._cohort, UniformCohort):
            return self.population.draw_uniform(key, self._cohort.size, time)
        if isinstance(self._cohort, WeightedCohort):
            return self.population.draw_weighted(key, self._cohort.size, time)
        return self.population.online(time)

    def _close(self, jobs: Array) -> float:
        """Mark who comes too late, and return the round's length."""
        spent = durations(jobs)
        arrivals = np.flatnonzero(jobs["status"] == USED)
        surplus = np.zeros(len(jobs), bool)
        if isinstance(self._cohort, UniformCohort) and self._cohort.keep:
            arrivals = arrivals[np.argsort(spent[arrivals].round(9), kind="stable")]
            surplus[arrivals[self._cohort.keep :]] = True
            arrivals = arrivals[: self._cohort.keep]
        if isinstance(self._work, TimedWork):
            length = self._work.seconds
        else:
            length = float(spent[arrivals].max() if len(arrivals) else spent.max())
        # Whoever is still at work when the round ends gives up, and is free for the next.
        cut_short(jobs, np.where(surplus, length, np.inf), LATE)
        cut_short(jobs, np.where((jobs["status"] == DROPPED) & (spent > length), length, np.inf), DROPPED)
        return length
