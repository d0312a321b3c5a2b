"""Rounds through which jobs may go on, so that their updates are stale when they are used."""

from typing import NamedTuple

import numpy as np

from mpifed.errors import BadInput
from mpifed.experiment.staleness import StalenessSettings
from mpifed.experiment.traits import Trait
from mpifed.ragged import Array
from mpifed.schedule.jobs import LATE, USED, ClockState, History, RoundPlan
from mpifed.schedule.policy import Policy

_MAX_DROPS_IN_A_ROW = 5_000
_ROW_BITS = 32
_FEW_RUNS = 100


class AsynchronousPolicy(Policy):
    """Multiplies the coefficient of an update that is k rounds stale by a factor f(k).

    f(k) is (1 + k)^-staleness_power, or 1 / (1 + slope max(0, k - after)) under `hinge`.

    Xie, Koyejo and Gupta, 2019, "Asynchronous Federated Optimization".
    """

    settings: StalenessSettings

    def factors(self, plan: RoundPlan) -> Array | float:
        if Trait.NO_STALENESS_FACTOR in self.causes:
            return 1.0
        staleness = plan.end.round - plan.used["started"]
        if hinge := self.settings.hinge:
            return np.asarray(1 / (1 + hinge.slope * np.maximum(staleness - hinge.after, 0)))
        return np.asarray((1.0 + staleness) ** -self.settings.staleness_power)


class RoundJobs(NamedTuple):
    """The jobs that were in flight during a round. A client's rows are in the order of its starts."""

    jobs: Array
    ended: Array
    """The rows of the jobs that are the round's."""
    going_on: Array
    """The rows of those that stay in flight."""
    idle_seconds: Array | None = None
    """For each row, how long its client waits for the server's step."""


def closed_round(
    policy: Policy, after: ClockState, time: float, round_jobs: RoundJobs, history: History | None = None
) -> RoundPlan:
    """Return the plan of the round that follows `after` and closes at `time`."""
    number = after.round + 1
    jobs = round_jobs.jobs
    rows = _by_client(jobs, round_jobs.ended)
    ended = jobs.take(rows)
    in_flight = jobs.take(_by_client(jobs, round_jobs.going_on))

    settings = policy.settings
    if isinstance(settings, StalenessSettings) and settings.max_staleness is not None:
        will_be_too_stale = number + 1 - in_flight["started"] > settings.max_staleness
        in_flight["status"][will_be_too_stale & (in_flight["status"] == USED)] = LATE

    end = ClockState(number, time, in_flight, after.resting_after(ended, settings.min_separation))
    waits = np.zeros(len(ended)) if round_jobs.idle_seconds is None else round_jobs.idle_seconds[rows]
    return RoundPlan(ended, waits, end, history or {})


def check_drops(drops_in_a_row: int, concurrency: int, round_number: int) -> None:
    """Refuse a round in which job after job drops out. As many as work at once may well leave together."""
    if drops_in_a_row > _MAX_DROPS_IN_A_ROW + concurrency:
        raise BadInput(
            f"In round {round_number}, {drops_in_a_row:,} clients in a row dropped out, so the round never fills. "
            "Shorten the work, lower clock.dropout or lengthen clock.availability."
        )


def _by_client(jobs: Array, rows: Array) -> Array:
    """Sort rows by their clients. Sorting is several times as fast as argsort, so each rides along in the low bits."""
    entries = (jobs["client"][rows] << _ROW_BITS) | rows
    is_nearly_sorted = np.count_nonzero(entries[1:] < entries[:-1]) < _FEW_RUNS
    entries.sort(kind="stable" if is_nearly_sorted else "quicksort")  # the first merges runs that are sorted already
    return np.asarray(entries & (2**_ROW_BITS - 1))
