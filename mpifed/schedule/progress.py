"""Refusing an asynchronous schedule whose rounds would all be empty."""

import numpy as np

from mpifed.errors import BadInput
from mpifed.schedule.factory import planned_rounds
from mpifed.schedule.jobs import DROPPED, LATE, USED
from mpifed.schedule.policy import Policy

_MOST_ROUNDS_SEARCHED = 10_000


def check_progress(policy: Policy, rounds: int) -> None:
    """Plan up to the first update that is used. If there is none, say why, unless the run only ends too soon for it."""
    rounds = min(rounds, _MOST_ROUNDS_SEARCHED)
    by_status = np.zeros(3, np.int64)
    with policy.rehearsing():
        for plan in planned_rounds(policy, rounds):
            if len(plan.used):
                return
            by_status += np.bincount(plan.jobs["status"], minlength=3)
    by_status += np.bincount(plan.end.in_flight["status"], minlength=3)

    if by_status[LATE]:
        reason = f"{by_status[LATE]:,} would be too stale. Raise cohort.max_staleness, or make the rounds longer."
    elif by_status[DROPPED] > by_status[USED]:
        reason = (
            f"{by_status[DROPPED]:,} jobs would drop out. "
            "Shorten the work, lower clock.dropout or lengthen clock.availability."
        )
    elif not by_status[USED]:
        culprit = policy.users_name or "the cohort"
        reason = f"{culprit} starts no job in that time. See that it does, and that someone is online."
    else:
        return
    raise BadInput(f"No update would be used in {rounds:,} rounds, which last {plan.end.time:g} s: {reason}")
