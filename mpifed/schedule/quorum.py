"""`cohort.quorum`: waiting until enough clients are online."""

import numpy as np

from mpifed.errors import BadInput
from mpifed.experiment.cohort import CohortSettings
from mpifed.schedule.population import Moment, Population

_MOST_WAITS = 10_000
"""Intervals that repeat may never overlap, and so the search has to give up."""


def check_quorum(cohort: CohortSettings, population: Population) -> None:
    """Refuse a quorum that no round could reach."""
    if not cohort.quorum:
        return
    population.check_size("cohort.quorum", cohort.quorum)
    updates = cohort.updates_a_round(len(population.members))
    if cohort.sampling_rate is None and cohort.quorum > updates:
        raise BadInput(f"cohort.quorum is {cohort.quorum}, but a round uses at most {updates:g} updates. Lower it.")


def first_with_quorum(population: Population, moment: Moment, quorum: int) -> float | None:
    """Return the first time from that moment on at which `quorum` clients may be drawn.

    None stands for a quorum that needs some of those who rest, and so has to wait for a later round.
    """
    availability = population.availability
    rested = population.members
    if len(moment.resting):
        rested = np.setdiff1d(rested, moment.resting, assume_unique=True)
    time = moment.time
    waits = 0
    while len(rested) >= quorum and time < np.inf and (waits < _MOST_WAITS or availability.can_run_out):
        is_online, changes = availability.next_changes(rested, time)
        missing = quorum - int(is_online.sum())
        if missing <= 0:
            return time
        # There is no quorum before that many have come, though others may have left by then.
        time = float(np.partition(changes[~is_online], missing - 1)[missing - 1])
        waits += 1

    if len(moment.resting):
        return None
    horizon = "ever again" if time == np.inf else f"by {time:g} s"
    raise BadInput(
        f"In round {moment.round}, from {moment.time:g} s on, no {quorum} clients are online together {horizon}. "
        "Lower cohort.quorum or rounds, or lengthen the intervals in clock.availability."
    )
