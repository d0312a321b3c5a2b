"""Which of the jobs in flight are worth training ahead. A wrong guess costs time, and changes no result."""

import numpy as np

from mpifed.experiment.schema import Experiment
from mpifed.experiment.staleness import StalenessSettings
from mpifed.ragged import Array
from mpifed.rounds.asynchrony.turns import Turns
from mpifed.schedule.jobs import USED, RoundPlan, durations

_CAUTION = 1.5
"""Rounds may come this much faster than so far. A job that would then be too stale waits for a later batch."""


def next_arrivals(plan: RoundPlan, experiment: Experiment, has_client_state: bool, most: int) -> Array:
    """Return the first jobs that later rounds are likely to use, in the order of their arrival."""
    jobs = plan.end.in_flight
    jobs = jobs.compress(jobs["status"] == USED)
    if has_client_state:
        # Any other job starts from a state that is not known yet.
        is_next_of_its_client = (Turns.of(jobs).numbers == 0) & ~np.isin(jobs["client"], plan.used["client"])
        jobs = jobs.compress(is_next_of_its_client)

    ends = jobs["start_time"] + durations(jobs)
    rows = np.flatnonzero(_seems_in_time(jobs, ends, plan, experiment))
    updates_left = (experiment.rounds - plan.end.round) * len(plan.used)
    soonest = np.argsort(ends[rows], kind="stable")[: min(most, updates_left)]
    return jobs.take(rows[soonest])


def _seems_in_time(jobs: Array, ends: Array, plan: RoundPlan, experiment: Experiment) -> Array:
    """Flag the jobs that arrive before the run ends, and not too stale, if rounds keep their pace so far."""
    clock = plan.end
    rounds_a_second = clock.round / clock.time if clock.time else 0.0
    rounds_to_go = np.maximum((ends - clock.time) * rounds_a_second, 1)
    is_in_time = clock.round + rounds_to_go <= experiment.rounds
    if experiment.stop.sim_seconds:
        is_in_time &= ends <= experiment.stop.sim_seconds
    cohort = experiment.cohort
    if isinstance(cohort, StalenessSettings) and cohort.max_staleness is not None:
        is_in_time &= clock.round + _CAUTION * rounds_to_go - jobs["started"] <= cohort.max_staleness
    return np.asarray(is_in_time)
