"""What the jobs in flight have cost by a round's end. Their rows in /updates come only with a later round."""

import numpy as np

from mpifed.experiment.staleness import StalenessSettings
from mpifed.rounds.setup import Setup
from mpifed.schedule.jobs import SAME_INSTANT, USED, ClockState, cut_short
from mpifed.storage.columns import Column

IN_FLIGHT_COLUMNS = {
    "bytes_in_flight": Column("Traffic so far of the jobs whose rows of /updates are still to come", "bytes"),
    "joules_in_flight": Column("Energy so far of those jobs, if `[clock]` gives watts", "J"),
}


def in_flight_row(setup: Setup, clock: ClockState) -> dict[str, float]:
    """Count as /updates does: each download that has begun, all energy spent, and each upload that is used.

    An upload counts from its arrival. But under `max_staleness` it may yet be dropped, and counts only with its round.
    """
    jobs = clock.in_flight.copy()
    has_begun = jobs["start_time"] < clock.time * (1 - SAME_INSTANT)
    has_arrived = (jobs["status"] == USED) & (clock.ends <= clock.time * (1 + SAME_INSTANT))
    cohort = setup.experiment.cohort
    may_be_dropped = isinstance(cohort, StalenessSettings) and cohort.max_staleness is not None
    downloads = (jobs["bytes_down"] * has_begun).sum()
    uploads = 0 if may_be_dropped else (jobs["bytes_up"] * has_arrived).sum()

    cut_short(jobs, np.maximum(clock.time - jobs["start_time"], 0), USED)
    joules = setup.policy.workload.speeds.joules(jobs).sum()
    return {"bytes_in_flight": float(downloads + uploads), "joules_in_flight": float(joules)}
