"""Holding a user's selector or policy to the same answers on all ranks."""

import hashlib

import numpy as np

from mpifed.errors import BadInput
from mpifed.parallel.failures import DeferredFailure
from mpifed.parallel.world import Meanwhile, World
from mpifed.schedule.jobs import ClockState, RoundPlan
from mpifed.schedule.policy import Knowledge, Policy

_DIGEST_BYTES = 7


def agreed_round(
    policy: Policy, after: ClockState, knowledge: Knowledge, world: World, meanwhile: Meanwhile
) -> RoundPlan:
    """Plan the next round. All ranks call this together.

    Ranks with different plans would wait for each other for ever, or add up updates that do not belong together. So
    where a user's code decides, one small Allreduce compares their plans and carries their failures.
    """
    if world.size == 1 or policy.users_name is None:
        return policy.next_round(after, knowledge)

    failure = DeferredFailure()
    digest = 0
    with failure.deferring():
        plan = policy.next_round(after, knowledge)
        digest = _digest(policy, plan)
    largest = np.array([failure.has_happened, digest, -digest], np.int64)
    world.allreduce(largest, "MAX", meanwhile)
    failure.count[0] = largest[0]
    failure.raise_on_all(world.allgather)
    if largest[1] != -largest[2]:
        raise BadInput(
            f"In round {after.round + 1}, {policy.users_name} gives different answers on different ranks. Let it go by "
            "its arguments and their `random` alone, and not by the real time, the process or a set of strings."
        )
    return plan


def _digest(policy: Policy, plan: RoundPlan) -> int:
    decisions = [plan.jobs, plan.end.in_flight, plan.end.time, policy.shares(plan), policy.factors(plan)]
    memory = [plan.history[name] for name in sorted(plan.history)]
    digest = hashlib.blake2b(digest_size=_DIGEST_BYTES)
    for values in decisions + memory:
        digest.update(np.asarray(values).tobytes())
    return int.from_bytes(digest.digest())
