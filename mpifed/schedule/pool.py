"""Planning an asynchronous round in which a fixed number of places are kept filled with clients."""

import numpy as np

from mpifed.errors import BadInput
from mpifed.schedule.asynchronous import check_drops
from mpifed.schedule.bulk_pool import BulkPool
from mpifed.schedule.jobs import SAME_INSTANT, USED, ClockState, RoundPlan
from mpifed.schedule.policy import Policy
from mpifed.schedule.pool_rules import PoolRules
from mpifed.schedule.population import ran_out
from mpifed.schedule.recruiter import Recruiter
from mpifed.schedule.timeline import Timeline, depends_on_time

_LEAST_JOBS_IN_BULK = 200


def pool_round(policy: Policy, after: ClockState, rules: PoolRules) -> RoundPlan:
    """Plan the round that follows `after`. A large one is planned in bulk where it can be, to the same bits."""
    horizon = rules.horizon(after.ends[after.in_flight["status"] == USED])
    places_to_fill = rules.concurrency - np.count_nonzero(after.ends > horizon)

    is_regular = not (depends_on_time(policy) or policy.settings.min_separation)
    if is_regular and places_to_fill >= _LEAST_JOBS_IN_BULK:
        plan = BulkPool(policy, after, rules).plan()
        if plan is not None:
            return plan
    return _event_by_event(policy, after, rules, horizon)


def _event_by_event(policy: Policy, after: ClockState, rules: PoolRules, horizon: float) -> RoundPlan:
    timeline = Timeline(policy, after, horizon)
    recruiter = Recruiter(policy, timeline)
    arrivals = 0
    drops_in_a_row = 0
    while arrivals != rules.buffer:
        ended = timeline.collect()
        if ended is None:
            if timeline.now >= rules.deadline:
                break
            check_drops(drops_in_a_row, rules.concurrency, timeline.round)
            _fill_and_wait(timeline, recruiter, rules, after)
        elif ended.has_arrived:
            arrivals += 1
            drops_in_a_row = 0
        else:
            drops_in_a_row += 1
    return timeline.close()


def _fill_and_wait(timeline: Timeline, recruiter: Recruiter, rules: PoolRules, after: ClockState) -> None:
    """Fill the free places, and move the clock to the next event."""
    # A place that falls free just at the deadline is filled in the next round, from the new model.
    if timeline.now * (1 + SAME_INSTANT) < rules.deadline:
        recruiter.fill_places(rules.concurrency)
    if rules.buffer is None and timeline.jobs_started > rules.most_jobs:
        raise BadInput(
            f"Round {timeline.round} has started over {rules.most_jobs:,} jobs by {timeline.now:g} s, and would go on "
            f"until {rules.deadline:g} s. Lower cohort.seconds, or give each job more work."
        )

    next_online = timeline.next_online() if timeline.jobs_in_flight < rules.concurrency else np.inf
    if next_online == np.inf and not (timeline.jobs_started or len(after.in_flight) or len(after.resting)):
        raise ran_out(timeline.round, timeline.now)
    timeline.wait(until=min(next_online, rules.deadline))
