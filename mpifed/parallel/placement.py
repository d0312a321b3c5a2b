"""Which rank trains which client. Every rank works it out alike, and it has no bearing on the results.

Loads are evened by the rule "longest processing time first" (Graham, 1969): the longest job that is left goes to the
least loaded rank.
"""

import heapq

import numpy as np

from mpifed import ragged
from mpifed.ragged import Array

_FEWEST_RANKS_FOR_PASSES = 64
_GUESTS_A_RESIDENT = 0.125
_NEARLY_AS_GOOD = 0.98


def place(clients: Array, costs: Array, population: int, ranks: int) -> Array:
    """Return the rank of each job. If there is a rank for each client of the population, it is the client's own."""
    if ranks >= population:
        return np.asarray(clients % ranks)
    if not len(costs) or costs.min() == costs.max():
        return np.arange(len(costs)) % ranks
    return _longest_first(costs, loads=np.zeros(ranks, np.int64))


def place_near_home(clients: Array, costs: Array, population: int, ranks: int) -> Array:
    """Return the rank of each job, for clients whose state lives on their home rank, `client % ranks`.

    A job leaves home only if it overloads that rank. And a rank takes few guests for the number of its own clients,
    since it must hold their state too.
    """
    homes: Array = clients % ranks
    if ranks >= population or not len(costs):
        return homes

    guests = _surplus(homes, costs, ranks)
    loads = _loads(homes, costs, ranks) - _loads(homes[guests], costs[guests], ranks)
    hosts = _longest_first(costs[guests], loads)

    most_guests = max(int(_GUESTS_A_RESIDENT * population / ranks), 1)
    by_host = np.lexsort((-costs[guests], hosts))
    welcome = by_host[ragged.positions(np.bincount(hosts)) < most_guests]
    homes[guests[welcome]] = hosts[welcome]
    return homes


def balance(job_ranks: Array, costs: Array, ranks: int) -> float:
    """Return the ranks' mean load over the largest."""
    largest = np.bincount(job_ranks, costs).max(initial=0)
    return float(costs.sum() / ranks / largest) if largest else 1.0


def levelled(job_ranks: Array, costs: Array, needed: int) -> Array:
    """Return the jobs to train now: the first `needed`, and those others with which the ranks finish together.

    Each rank takes its jobs in their order, up to a load that is the same for all. That load is the one at which the
    ranks are the least idle, and the highest of several that are nearly as good.
    """
    by_rank = np.argsort(job_ranks, kind="stable")
    counts = np.bincount(job_ranks)
    load_of_earlier_ranks = np.repeat(ragged.starts(_loads(job_ranks, costs, len(counts))), counts)
    finishes = np.zeros(len(costs), np.int64)
    finishes[by_rank] = costs[by_rank].cumsum() - load_of_earlier_ranks

    order = np.argsort(finishes, kind="stable")
    levels = finishes[order]
    busy_ranks = costs[order].cumsum() / np.maximum(levels, 1)
    busy_ranks[levels < finishes[:needed].max()] = 0
    level = levels[busy_ranks >= _NEARLY_AS_GOOD * busy_ranks.max()][-1]
    return np.flatnonzero(finishes <= level)


def _loads(job_ranks: Array, costs: Array, ranks: int) -> Array:
    return np.bincount(job_ranks, costs, ranks).astype(np.int64)


def _surplus(homes: Array, costs: Array, ranks: int) -> Array:
    """Return the jobs that take their home past the mean load, if it takes the longest first. It always keeps one."""
    by_home = np.lexsort((-costs, homes))
    counts = np.bincount(homes, minlength=ranks)
    load_of_earlier_homes = np.repeat(ragged.starts(_loads(homes, costs, ranks)), counts)
    load_so_far = costs[by_home].cumsum() - load_of_earlier_homes
    is_surplus = (load_so_far > costs.sum() / ranks) & (ragged.positions(counts) > 0)
    return np.asarray(by_home[is_surplus])


def _longest_first(costs: Array, loads: Array) -> Array:
    """Return the rank of each job, given the loads that the ranks already have."""
    assign = _one_by_one if len(loads) < _FEWEST_RANKS_FOR_PASSES else _in_passes
    order = np.argsort(-costs, kind="stable")
    job_ranks = np.zeros(len(costs), np.int64)
    job_ranks[order] = assign(costs[order], loads.copy())
    return job_ranks


def _one_by_one(costs: Array, loads: Array) -> Array:
    """Give each job in turn to the least loaded rank."""
    heap = sorted((load, rank) for rank, load in enumerate(loads.tolist()))
    job_ranks = []
    for cost in costs.tolist():
        load, rank = heap[0]
        heapq.heapreplace(heap, (load + cost, rank))
        job_ranks.append(rank)
    return np.array(job_ranks, np.int64)


def _in_passes(costs: Array, loads: Array) -> Array:
    """Even the loads as `_one_by_one` does, but more quickly for many ranks.

    In a pass, the ranks take one job each, the least loaded first. The pass ends before a rank that has more load than
    an earlier one has with its new job.
    """
    job_ranks = np.zeros(len(costs), np.int64)
    costly = int(np.count_nonzero(costs))
    done = 0
    while done < costly:
        takers = np.argsort(loads, kind="stable")[: costly - done]
        new_loads = loads[takers] + costs[done : done + len(takers)]
        count = int(np.count_nonzero(loads[takers] <= np.minimum.accumulate(new_loads)))
        job_ranks[done : done + count] = takers[:count]
        loads[takers[:count]] = new_loads[:count]
        done += count
    job_ranks[done:] = np.arange(len(costs) - done) % len(loads)  # these cost nothing
    return job_ranks
