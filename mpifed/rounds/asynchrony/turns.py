"""The order of one client's jobs, where clients keep state.

A used job starts from the state that its client's previous used job has left, also if one round uses both. A job that
is late or drops out leaves the state as it was.
"""

from typing import NamedTuple

import numpy as np

from mpifed import ragged
from mpifed.errors import BadInput
from mpifed.ragged import Array
from mpifed.schedule.jobs import USED, RoundPlan


class Turns(NamedTuple):
    """Where each of some jobs stands among those of its client."""

    numbers: Array
    """How many of the client's jobs start before it."""
    firsts: Array
    """The row of the client's first job."""

    @classmethod
    def of(cls, jobs: Array) -> "Turns":
        order = np.lexsort((jobs["start_time"], jobs["started"], jobs["client"]))
        _, starts, counts = np.unique(jobs["client"][order], return_index=True, return_counts=True)
        turns = cls(np.zeros(len(jobs), np.int64), np.zeros(len(jobs), np.int64))
        turns.numbers[order] = ragged.positions(counts)
        turns.firsts[order] = np.repeat(order[starts], counts)
        return turns


def refuse_overtaking(plan: RoundPlan) -> None:
    """Refuse a round that uses a job before an earlier one of the same client, whose state it would need."""
    in_flight = plan.end.in_flight
    firsts = np.searchsorted(in_flight["client"], plan.used["client"], "left")
    counts = np.searchsorted(in_flight["client"], plan.used["client"], "right") - firsts
    waiting = in_flight.take(np.repeat(firsts, counts) + ragged.positions(counts))
    is_overtaken = (waiting["status"] == USED) & (waiting["start_time"] < np.repeat(plan.used["start_time"], counts))
    if is_overtaken.any():
        raise BadInput(
            f"In round {plan.end.round}, the cohort uses an update of client {waiting['client'][is_overtaken][0]} "
            "while it holds back an earlier one. The later starts from the state that the earlier leaves on the "
            "client, so use each client's updates in the order of their starts."
        )
